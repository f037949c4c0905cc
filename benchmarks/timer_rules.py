"""Replays the timer over recorded steps under several rules: what does more time buy?

Each variant's steps are recorded once. A rule's error is how far its answer, from a given start,
lies from the median of the whole recording.
"""

import argparse
import bisect
import itertools
import os
import sys
import time
from statistics import mean, median, quantiles

from paradnn.spec.order import sampled
from paradnn.spec.sweep import read_sweep
from paradnn.workers.launch import plan_launch

STARTS = 20
RULES = [
    {"spread": 0.05, "least_seconds": 0.2, "most_seconds": 1},
    {"spread": 0.02, "least_seconds": 0.5, "most_seconds": 3},
    {"spread": 0.02, "least_seconds": 0.5, "most_seconds": 3, "block_seconds": 0.1},
    {"spread": 0.01, "least_seconds": 0.5, "most_seconds": 5},
    {"spread": 0.01, "least_seconds": 3, "most_seconds": 5},
]


class Replay:
    """A clock, and steps that take as long as the recorded ones did."""

    def __init__(self, steps, start):
        self.steps, self.index, self.now = steps, start, 0.0

    def __call__(self):
        return self.now

    def run(self, count):
        for _ in range(count):
            self.now += self.steps[self.index % len(self.steps)]
            self.index += 1


def main(seconds):
    from paradnn.engine.step.compiling import compile_program, trace
    from paradnn.engine.timing.measure import load
    from paradnn.engine.timing.timer import Rules, time_steps
    from paradnn.protocol import Job

    recordings = []
    for variant in sampled(read_sweep("quick"), 6):
        job = Job(variant.having(dtype="float32"))
        run = load(compile_program(trace(job)), job, lambda _: None)
        run(2)
        marks = [time.perf_counter()]
        while marks[-1] < marks[0] + seconds:
            run(1)
            marks.append(time.perf_counter())
        recordings.append(marks)
    for rule in RULES:
        errors, costs = [], []
        for marks, start in itertools.product(recordings, range(STARTS)):
            steps = [b - a for a, b in itertools.pairwise(marks)]
            replay = Replay(steps, bisect.bisect(marks, marks[0] + seconds * start / STARTS))
            found = median(time_steps(replay.run, Rules(**rule), clock=replay).samples)
            errors.append(abs(found / median(steps) - 1))
            costs.append(replay.now)
        worst = quantiles(errors, n=10)[-1]
        print(
            f"{rule}: {mean(costs):.1f} s, error {median(errors):.1%} (90th percentile {worst:.1%})"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu", choices=["cpu", "gpu"])
    parser.add_argument("--seconds", type=float, default=10, help="to record for each variant")
    options = parser.parse_args()
    if "PARADNN_PATH" not in os.environ:
        os.execve(
            sys.executable, [sys.executable, *sys.argv], plan_launch(options.device).variables
        )
    main(options.seconds)
