"""Fit the seconds that tracing and compiling take, on half of a sample, and test the other half.

With a `--chip` it needs the extra `cuda-compiler`, and no GPU.
"""

import argparse
import os
import time
from pathlib import Path

os.environ["JAX_PLATFORMS"] = "cpu"

import jax
import numpy as np
from scipy.optimize import nnls

from paradnn.costs.closed_forms import forward_pass
from paradnn.engine.step.compiling import compile_program, trace
from paradnn.estimation.datasheet.estimate import resolve_on
from paradnn.estimation.wall_time import COMPILING, Compiling
from paradnn.hardware.chip_names import find_chip
from paradnn.protocol import Job
from paradnn.spec.order import sampled
from paradnn.spec.sweep import read_sweep


def seconds_of(variant, chip):
    start = time.perf_counter()
    compile_program(trace(Job(variant), chip))
    return time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--chip")
    options = parser.parse_args()
    chip = options.chip and find_chip(options.chip, "--chip")
    jax.config.update("jax_traceback_in_locations_limit", 0)
    small = read_sweep(Path(__file__).with_name("small.toml"))
    variants = [
        *(next(iter(ladder)) for ladder in read_sweep("core").grids),
        *sampled(small, 12),
        *[variant for variant in read_sweep("paper") if variant["devices"] == 1][::6],
    ]
    variants = [resolve_on(chip, v) if chip else v.resolved("float32", 1) for v in variants]
    seconds_of(variants[1], chip)
    seconds = np.array([seconds_of(variant, chip) for variant in variants])
    counts = np.array([Compiling.of(variant, forward_pass(variant)) for variant in variants])
    # Errors count by the square root of the time, between their ratios and their sum.
    weights = seconds[::2] ** -0.5
    fitted = nnls(counts[::2] * weights[:, None], seconds[::2] * weights)[0]
    print("Fitted:", Compiling(*map(float, fitted.round(4))))
    for name, costs in (("fitted", fitted), ("shipped", COMPILING["gpu" if chip else "cpu"])):
        modelled, measured = counts[1::2] @ costs, seconds[1::2]
        print(
            f"On the other {len(measured)}, the {name} constants have a median error of "
            f"{np.median(abs(modelled / measured - 1)):.0%}, and give "
            f"{modelled.sum():.0f} s in all for {measured.sum():.0f} s."
        )


if __name__ == "__main__":
    main()
