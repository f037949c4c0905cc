"""Steps that are held ready, and then run beside others through one window of time."""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from paradnn.engine.failures import as_failure
from paradnn.engine.step.compiler import Compiler
from paradnn.engine.step.compiling import Report
from paradnn.engine.timing.measure import load
from paradnn.engine.timing.timer import Stepper
from paradnn.protocol import Failure, Hold, Measurement, Pace, Progress, RunHeld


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

    def run(self, task: RunHeld) -> list[Pace | Failure | None]:
        self._report(Progress("stepping"))
        steppers = [self._steppers[slot] for slot in task.slots]
        if not task.in_threads:
            return [_pace(stepper, task) for stepper in steppers]
        # glibc keeps large buffers only for the main thread, which makes a job faster there. So
        # none runs on it, not even when it is timed alone.
        with ThreadPoolExecutor(len(steppers)) as threads:
            return list(threads.map(lambda stepper: _pace(stepper, task), steppers))


def _pace(stepper: Stepper, task: RunHeld) -> Pace | Failure | None:
    """A failure is returned, so that it is not taken for that of the other threads' jobs too."""
    try:
        finishes = _finishes(stepper, task.stop)
    except Exception as error:
        return as_failure(error)
    return pace_within(finishes, task.opens, task.closes)


def _finishes(stepper: Stepper, stop: float) -> list[float]:
    """When it began, and when each step ended. Every step is waited for, so that it has a time."""
    times = [time.monotonic()]
    while times[-1] < stop:
        stepper(1)
        times.append(time.monotonic())
    return times


def pace_within(finishes: list[float], opens: float, closes: float) -> Pace | None:
    """A step that lies partly in the window counts for that part. None if the job began late."""
    if finishes[0] > opens:
        return None
    times = np.array(finishes)
    before, after = np.interp([opens, closes], times, np.arange(len(times)))
    lengths = np.diff(times)[(times[1:] > opens) & (times[:-1] < closes)]
    slowest = np.quantile(lengths, 0.99, method="higher")
    return Pace(float((closes - opens) / (after - before)), float(slowest), len(lengths))
