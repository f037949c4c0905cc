"""What reading a worker's own telemetry between blocks does to its step time.

Blocks with and without a reading before them take turns, so that drift cancels.
"""

import argparse
import os
import time

import numpy as np

from paradnn.engine.step.compiling import compile_program, trace
from paradnn.engine.timing.measure import load
from paradnn.hardware.telemetry import ProcessReader
from paradnn.protocol import Job
from paradnn.spec.variant import Variant

BLOCK_SECONDS = 0.02


def main(pairs):
    reader = ProcessReader(os.getpid(), with_children=False)
    for family in ("fc", "cnn", "rnn"):
        job = Job(Variant.example(family).having(dtype="float32"))
        stepper = load(compile_program(trace(job)), job, lambda progress: None)

        def block(steps, with_reading, stepper=stepper):
            if with_reading:
                reader.readings()
            start = time.perf_counter()
            stepper(steps)
            return time.perf_counter() - start

        block(5, False)
        steps = max(round(BLOCK_SECONDS / block(5, False) * 5), 1)
        logs = []
        for pair in range(pairs):
            order = (pair % 2 == 0, pair % 2 == 1)
            seconds = {with_reading: block(steps, with_reading) for with_reading in order}
            logs.append(np.log(seconds[True] / seconds[False]))
        low, high = np.expm1(np.quantile(logs, 0.5 + np.array([-1, 1]) / np.sqrt(pairs)))
        print(
            f"{family}: a reading moves the next block by {np.expm1(np.median(logs)):+.2%} "
            f"(95% interval {low:+.2%} to {high:+.2%})"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=300)
    main(parser.parse_args().pairs)
