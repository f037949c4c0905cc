"""Compile samples of the sweeps in memory/ for a T4 and an H100, and keep each step's memory.

It needs the extra `cuda-compiler`, and compiles only what the CSV files lack: all of it takes about
an hour. Delete the rows of a step that has changed. fit_memory.py reads those files.
"""

import csv
import os
import random
import sys
from dataclasses import replace
from pathlib import Path

os.environ["JAX_PLATFORMS"] = "cpu"

import jax

from paradnn.engine.step.compiling import compile_program, trace
from paradnn.hardware.arithmetic import auto_dtype_on
from paradnn.hardware.chip_names import chip_called
from paradnn.protocol import Job
from paradnn.workers.cpu_tasks import open_sweep

FOLDER = Path(__file__).with_name("memory")
PER_GRID = {"fitted": 36, "held-out": 18, "unseen": 12, "llm-forms": 8}
COLUMNS = ["chip", "variant_id", "dtype", "devices", "memory_bytes"]
# It doubles the compile time, and chooses between kernels that take the same memory.
NO_TUNING = {"xla_gpu_experimental_enable_fusion_autotuner": False}


def sample(name):
    """The grids in turn. Half of each one's variants are for a T4, and a quarter in float32."""
    choices = random.Random(0)
    grids = [list(grid) for grid in open_sweep(FOLDER / f"{name}.toml").grids]
    drawn = [choices.sample(grid, min(len(grid), PER_GRID[name])) for grid in grids]
    for number in range(PER_GRID[name]):
        chip = chip_called(("T4", "H100 SXM")[number % 2])
        for variants in drawn:
            dtype = "float32" if choices.random() < 0.25 else auto_dtype_on(chip)
            yield from ((chip, each.having(dtype=dtype)) for each in variants[number : number + 1])


def compiled_bytes(name):
    """By the chip's name and the variant's key."""
    with (FOLDER / f"{name}.csv").open() as file:
        _, *rows = csv.reader(file)
    return {(*key, int(devices)): int(size) for *key, devices, size in rows}


def compile_sample(name):
    path = FOLDER / f"{name}.csv"
    if not path.exists():
        path.write_text(",".join(COLUMNS) + "\n")
    known = compiled_bytes(name)
    with path.open("a", buffering=1) as file:
        rows = csv.writer(file, lineterminator="\n")
        for chip, variant in sample(name):
            if (chip.name, *variant.key) in known:
                continue
            # Short of memory, the compiler would recompute results to make the step fit.
            roomy = replace(chip, usable_gib=2**14)
            program = compile_program(trace(Job(variant), roomy), NO_TUNING)
            rows.writerow([chip.name, *variant.key, program.info.memory_bytes])
            jax.clear_caches()


if __name__ == "__main__":
    for name in sys.argv[1:] or PER_GRID:
        compile_sample(name)
