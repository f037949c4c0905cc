"""Steps that are held ready, and then run beside others through one window of time."""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from paradnn.engine.step.compiler import Compiler
from paradnn.engine.step.compiling import Report
from paradnn.engine.timing.measure import load
from paradnn.engine.timing.timer import Stepper
from paradnn.protocol import Hold, Measurement, Pace, Progress, RunHeld


class HeldSteps:
    def __init__(self, compiler: Compiler, report: Report) -> None:
        self._compiler, self._report = compiler, report
        self._steppers: dict[int, Stepper] = {}

    def hold(self, task: Hold) -> Measurement:
        """Its one sample is a step after the warm-up, for sizing the windows."""
        program = self._compiler.program(task.job)
        self._steppers[task.slot] = stepper = load(program, task.job, self._report)
        self._report(Progress("stepping"))
        stepper(1)
        start = time.monotonic()
        stepper(1)
        return Measurement(program.info, [time.monotonic() - start])

    def run(self, task: RunHeld) -> list[Pace]:
        self._report(Progress("stepping"))
        first, *others = (self._steppers[slot] for slot in task.slots)
        # A lone job stays on the main thread, as in a plain run.
        with ThreadPoolExecutor(len(task.slots)) as threads:
            beside = [threads.submit(_finishes, stepper, task.stop) for stepper in others]
            finishes = [_finishes(first, task.stop), *(each.result() for each in beside)]
        return [pace_within(each, task.opens, task.closes) for each in finishes]


def _finishes(stepper: Stepper, stop: float) -> list[float]:
    """When it began, and when each step ended. Every step is waited for, so that it has a time."""
    times = [time.monotonic()]
    while times[-1] < stop:
        stepper(1)
        times.append(time.monotonic())
    return times


def pace_within(finishes: list[float], opens: float, closes: float) -> Pace:
    """A step that lies partly in the window counts for that part."""
    times = np.array(finishes)
    opens = max(opens, finishes[0])
    before, after = np.interp([opens, closes], times, np.arange(len(times)))
    lengths = np.diff(times)[(times[1:] > opens) & (times[:-1] < closes)]
    slowest = np.quantile(lengths, 0.99, method="higher")
    return Pace(float((closes - opens) / (after - before)), float(slowest), len(lengths))
