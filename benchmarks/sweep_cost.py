"""A sweep's wall time against the original's recipe: a fresh process per variant, and 300 steps."""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from step_speed import MODELS

import paradnn
from paradnn.protocol import Job, Measure
from paradnn.spec.families import FAMILIES
from paradnn.spec.sweep import read_sweep
from paradnn.spec.variant import Variant
from paradnn.store.reader import read_folder
from paradnn.workers.launch import plan_launch
from paradnn.workers.process import ProcessWorker

STEPS = 300
GRIDS = [
    {"family": family, **dict(zip([*FAMILIES[family].axes, "batch_size"], sizes, strict=True))}
    for family, models in MODELS.items()
    for sizes in models
]
DEEP = Variant.of(
    "fc", layers=128, nodes=256, input_size=2000, output_size=1000, batch_size=64, dtype="float32"
)
PARTS = ("trace", "compile", "stepping")


def readiness(device):
    """The seconds until a deep model's first step, and those of them spent compiling it."""
    with ProcessWorker(plan_launch(device)) as worker:
        worker.call(Measure(Job(DEEP.having(layers=4), sampling_seconds=0.01)))
        times = []
        for _ in range(3):
            start = time.perf_counter()
            found = worker.call(Measure(Job(DEEP, sampling_seconds=0.01)))
            ready = time.perf_counter() - start - found.stepping_seconds
            times.append((ready, found.step.trace_seconds, found.step.compile_seconds))
    ready, tracing, compiling = map(median, zip(*times, strict=True))
    print(
        f"128 layers: ready in {ready:.1f} s, {ready / compiling:.2f} times the {compiling:.1f} s "
        f"of compiling; tracing {tracing:.1f} s",
        flush=True,
    )


def ours(device):
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        paradnn.run(GRIDS, out=folder, device=device, report=False, quiet=True, compile_jobs=1)
        wall = time.perf_counter() - start
        (file,) = read_folder(Path(folder), [])
    variants = [record for record in file.records if record.role == "variant"]
    assert all(record.status == "ok" for record in variants)
    parts = {part: sum(getattr(r, f"{part}_seconds") for r in variants) for part in PARTS}
    print(
        f"paradnn: {wall:.0f} s for {len(variants)} variants;",
        *(f"{part} {seconds / wall:.1%}," for part, seconds in parts.items()),
        f"all else {1 - sum(parts.values()) / wall:.1%}",
        flush=True,
    )
    return wall


def recipe(variant, steps, device):
    """With fewer `steps` than the recipe's, the rest are taken to last as long as those."""
    request = {"family": variant.family, "batch_size": variant["batch_size"], **variant.own_axes}
    script = Path(__file__).with_name("plain_loop.py")
    command = [sys.executable, script, "--plain", json.dumps([request | {"steps": steps}])]
    start = time.perf_counter()
    (step,) = json.loads(subprocess.check_output(command, env=plan_launch(device).variables))
    return time.perf_counter() - start + (STEPS - steps) * step


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu", choices=["cpu", "gpu"])
    parser.add_argument("--steps", type=int, default=STEPS, help="run this many, and extrapolate")
    options = parser.parse_args()
    readiness(options.device)
    wall = ours(options.device)
    theirs = sum(recipe(variant, options.steps, options.device) for variant in read_sweep(GRIDS))
    how = f" (extrapolated from {options.steps} steps)" if options.steps < STEPS else ""
    print(f"the recipe: {theirs:.0f} s{how}; paradnn takes {wall / theirs:.3f} of that")
