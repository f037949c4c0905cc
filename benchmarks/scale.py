"""What planning, reporting and predicting cost on whole grids. The records here are made up."""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from page_speed import page_times

from paradnn.costs.closed_forms import closed_form
from paradnn.resources import shipped_sweeps
from paradnn.spec.order import sampled
from paradnn.spec.sweep import read_sweep
from paradnn.store.files import write_closed
from paradnn.store.records import Header, Record

PLATFORMS = 4
LEARNT_RECORDS = 2000
MANY_PLATFORMS, THEIR_VARIANTS = 30, 150


def write_sweep(path, times):
    """The paper's 14,040 variants, with `times` as many batch sizes."""
    lines = []
    for name in ("paper-fc", "paper-cnn", "paper-rnn"):
        batches = read_sweep(name).grids[0].values["batch_size"]
        text = shipped_sweeps()[name].read_text()
        lines += [line for line in text.splitlines() if not line.startswith("batch_size")]
        lines.append(f"batch_size = {[size + n for size in batches for n in range(times)]}")
    path.write_text("\n".join(lines))
    return path


def write_runs(variants, folder, numbers):
    random = np.random.default_rng(0)
    costed = [(v, closed_form(v)) for v in (v.having(dtype="bfloat16") for v in variants)]
    for number in numbers:

        def record(variant, costs, peak=1e14 * number, room=2e9 * number, fixed=1e-5 * number**2):
            fields = vars(costs) | {"peak_flops_per_second": peak, "peak_source": "user"}
            if costs.activations + costs.params > room:
                return Record.of(variant, "oom", **fields)
            samples = (2 * costs.flops / peak + fixed * costs.products) * random.lognormal(
                0, 0.02, 25
            )
            return Record.of(variant, "ok", samples=samples.round(7).tolist(), **fields)

        header = Header(platform=f"made up {number}", peak_bytes_per_second=1e12 * number)
        write_closed(folder, header, (record(*each) for each in costed))


def cost(*arguments):
    """A command's seconds and peak memory."""
    start = time.perf_counter()
    command = [sys.executable, "-m", "paradnn", *map(str, arguments)]
    _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
    assert status == 0
    return f"{time.perf_counter() - start:.1f} s, {usage.ru_maxrss / 1e3:.0f} MB"


def main(factors):
    with tempfile.TemporaryDirectory() as name:
        for runs in (["cpu-quick"], ["tpu-v2-published", "v100-published"]):
            print(f"report of {' and '.join(runs)}: {cost('report', *runs, '--out', name)}")
    with tempfile.TemporaryDirectory() as name:
        sweep = write_sweep(Path(name, "sweep.toml"), 1)
        # So large a device that every record is a step time to learn from.
        write_runs(sampled(read_sweep(sweep), LEARNT_RECORDS), Path(name), [100])
        spent = cost("predict", name, "--sweep", sweep, "--format", "csv")
        print(f"predict, from {LEARNT_RECORDS:,} records to 14,040 variants: {spent}", flush=True)
        many = Path(name, "many")
        many.mkdir()
        write_runs(sampled(read_sweep(sweep), THEIR_VARIANTS), many, range(1, MANY_PLATFORMS + 1))
        spent = cost("report", many, "--out", many / "report")
        print(f"report of {THEIR_VARIANTS} variants on {MANY_PLATFORMS} platforms: {spent}")
    for times in factors:
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            sweep = write_sweep(folder / "sweep.toml", times)
            print(
                f"{14040 * times:,} variants. plan --costs:",
                cost("plan", sweep, "--costs", "--format", "csv"),
                flush=True,
            )
            # In a process of its own, since a child's peak memory starts from its parent's.
            subprocess.run([sys.executable, __file__, "--write", name], check=True)
            spent = cost("report", folder, "--out", folder / "report")
            size = (folder / "report/index.html").stat().st_size
            print(
                f"  report of {PLATFORMS} platforms: {spent}, a page of {size / 1e6:.1f} MB",
                flush=True,
            )
            if shutil.which("chromium"):
                for sentence in page_times(folder / "report/index.html"):
                    print(f"  {sentence}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--factors", type=int, nargs="*", default=[1, 10])
    parser.add_argument("--write", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.write:
        write_runs(read_sweep(options.write / "sweep.toml"), options.write, range(1, PLATFORMS + 1))
    else:
        main(options.factors)
