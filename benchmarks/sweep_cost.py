"""A sweep's wall time against the original's recipe: a fresh process per variant, and 300 steps."""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from paradnn.runner.environment import plan_launch
from paradnn.spec.order import sampled
from paradnn.spec.sweep import read_sweep
from paradnn.store.reader import read_folder

VARIANTS, STEPS = 24, 300


def baseline(variant, steps):
    """Seconds for the recipe. With fewer `steps`, the rest are taken to last as long as those."""
    request = {"family": variant.family, "batch_size": variant["batch_size"], **variant.own_axes}
    script = Path(__file__).with_name("plain_loop.py")
    command = [sys.executable, script, "--plain", json.dumps([request | {"steps": steps}])]
    start = time.perf_counter()
    (step,) = json.loads(subprocess.check_output(command, env=plan_launch("cpu").variables))
    return time.perf_counter() - start + (STEPS - steps) * step


def main(sweep, steps):
    with tempfile.TemporaryDirectory() as folder:
        flags = ["--sample", str(VARIANTS), "--device", "cpu", "--no-report", "--quiet"]
        start = time.perf_counter()
        subprocess.run(
            [sys.executable, "-m", "paradnn", "run", sweep, "--out", folder, *flags], check=True
        )
        ours = time.perf_counter() - start
        (file,) = read_folder(Path(folder), [])
    records = [record for record in file.records if record.role == "variant"]
    parts = {
        part: sum(getattr(r, f"{part}_seconds") for r in records)
        for part in ("trace", "compile", "stepping")
    }
    print(
        f"paradnn: {ours:.0f} s, of which",
        ", ".join(f"{p} {s:.0f} s" for p, s in parts.items()),
        flush=True,
    )
    theirs = sum(baseline(variant, steps) for variant in sampled(read_sweep(sweep), VARIANTS))
    print(
        f"the recipe: {theirs:.0f} s{' (extrapolated)' * (steps < STEPS)}; "
        f"ratio {ours / theirs:.3f}"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sweep", default="quick")
    parser.add_argument("--steps", type=int, default=STEPS, help="run this many, and extrapolate")
    options = parser.parse_args()
    main(options.sweep, options.steps)
