"""What each option does to a sweep: its wall time, the device's busy share, and the step times.

Every arm runs the same sample in a process of its own. The first and the last are the defaults, so
their difference shows how much of any other is noise. An option may become a default once its steps
are within that.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import geometric_mean, median

import paradnn
from paradnn.store.reader import read_folder

CHECKOUT = Path(__file__).resolve().parents[1]
# Each arm's arguments, and its additions to XLA_FLAGS. An unknown flag fails that arm alone.
ARMS = {
    "overlap": (["--overlap"], ""),
    "no-autotune-cache": (["--no-autotune-cache"], ""),
    "host-loop": (["--loop", "host"], ""),
    "autotune-level-2": ([], "--xla_gpu_autotune_level=2"),
    "no-fusion-autotuner": ([], "--xla_gpu_experimental_enable_fusion_autotuner=false"),
    "one-compile-job": (["--compile-jobs", "1"], ""),
}


def run(arguments, flags, checkout, options):
    """The wall time and the finished records by variant, or None if the run failed."""
    xla_flags = f"{os.getenv('XLA_FLAGS', '')} {flags}".strip()
    variables = os.environ | {"PYTHONPATH": str(checkout), "XLA_FLAGS": xla_flags}
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-P", "-m", "paradnn", "run", options.sweep, "--out", folder]
        command += ["--sample", str(options.sample), "--device", options.device, "--no-report"]
        start = time.perf_counter()
        ended = subprocess.run(
            [*command, "--quiet", *arguments], env=variables, capture_output=True
        )
        wall = time.perf_counter() - start
        if ended.returncode:
            print(ended.stderr.decode(errors="replace")[-300:])
            return None
        records = [record for file in read_folder(Path(folder), []) for record in file.records]
        print(f"  its bandwidth ceiling: {paradnn.load(folder)['ceiling_bytes_per_second'][0]:.3g}")
    return wall, {r.key: r for r in records if r.role == "variant" and r.status == "ok"}


def describe(found, first):
    (wall, records), (first_wall, first_records) = found, first
    shares = (
        f"{part} {sum(getattr(r, f'{part}_seconds') for r in records.values()) / wall:.0%}"
        for part in ("stepping", "trace", "compile")
    )
    ratios = [
        median(record.samples) / median(first_records[key].samples)
        for key, record in records.items()
        if key in first_records
    ]
    centre = geometric_mean(ratios)
    scatter = median(abs(ratio / centre - 1) for ratio in ratios)
    return (
        f"{len(records)} variants in {wall:.0f} s ({', '.join(shares)}), {wall / first_wall:.2f} "
        f"of the first's time; steps take {centre:.3f} of the first's, scattered by {scatter:.1%}"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu", choices=["cpu", "gpu"])
    parser.add_argument("--sweep", default=str(CHECKOUT / "benchmarks/small.toml"))
    parser.add_argument("--sample", type=int, default=60)
    parser.add_argument("--arms", nargs="*", default=[], choices=list(ARMS))
    parser.add_argument("--checkout", type=Path, help="another version of paradnn, as one more arm")
    options = parser.parse_args()
    arms = {name: (*ARMS[name], CHECKOUT) for name in options.arms}
    if options.checkout:
        arms[options.checkout.name] = [], "", options.checkout.resolve()
    first = run([], "", CHECKOUT, options) or sys.exit("The run with the defaults failed.")
    print(f"defaults: {describe(first, first)}", flush=True)
    for name, arm in (arms | {"defaults again": ([], "", CHECKOUT)}).items():
        found = run(*arm, options)
        print(f"{name}: {describe(found, first) if found else 'rejected'}", flush=True)


if __name__ == "__main__":
    main()
