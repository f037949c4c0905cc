"""Which of a run's variants are profiled, within a small share of its time."""

import threading
from collections.abc import Callable
from statistics import median, quantiles

from paradnn.protocol import Failure, ProfileLast
from paradnn.runner.request import Request
from paradnn.store.platforms import Platform
from paradnn.store.records import Record
from paradnn.workers.base import Worker, WorkerLost

SHARE_OF_RUN = 0.05
PROFILED_SECONDS = 0.05
MOST_CALLS = 10
# Starting the profiler, and reading its trace and the program's text.
FIXED_SECONDS = 0.3
TIME_LIMIT = 60
# The run is taken to last at least this share of its forecast.
SURE_SHARE_OF_FORECAST = 0.6


class Profiler:
    """It profiles each ladder's best batch size so far, and otherwise a typical variant.

    A step is profiled just after it was timed, since compiling it again would take too long.
    """

    def __init__(
        self, platform: Platform, request: Request, forecast: float, announce: Callable[[str], None]
    ) -> None:
        """`forecast` is the seconds that the run expects to take."""
        self._platform, self._budget, self._announce = platform, request.budget, announce
        self._has_ladders, self._spent = request.has_ladders, 0.0
        self._least_run_seconds = SURE_SHARE_OF_FORECAST * forecast
        self._lock = threading.Lock()
        self.has_failed = False

    def shares(self, worker: Worker, record: Record) -> dict[str, float]:
        """The profile of the step that the worker still holds, or nothing. It never raises."""
        call = median(record.samples) * record.steps_per_call
        calls = min(max(int(PROFILED_SECONDS / call), 1), MOST_CALLS)
        cost = FIXED_SECONDS + call * (calls + (calls > 1))
        is_due = self._is_wanted(record) and self._can_afford(cost)
        start = self._budget.clock()
        try:
            return worker.call(ProfileLast(calls if is_due else 0, call), TIME_LIMIT + cost)
        except (Failure, WorkerLost) as failure:
            self.has_failed = True
            self._announce(f"The profiler failed, so causes will be modelled: {failure}")
            return {}
        finally:
            with self._lock:
                self._spent += self._budget.clock() - start if is_due else 0

    def _can_afford(self, seconds: float) -> bool:
        budget = self._budget
        allowed = SHARE_OF_RUN * max(budget.clock() - budget.started, self._least_run_seconds)
        return self._spent + seconds <= allowed and seconds < budget.left()

    def _is_wanted(self, record: Record) -> bool:
        alike = [
            other
            for other in list(self._platform.records.values())
            if other.status == "ok" and other.is_like(record)
        ]
        if not self._has_ladders:
            return _is_first_typical(record, alike)
        model = record.variant.having(batch_size=None)
        rungs = (other for other in alike if other.variant.having(batch_size=None) == model)
        return all(_examples_per_second(record) > _examples_per_second(rung) for rung in rungs)


def _examples_per_second(record: Record) -> float:
    return float(record.variant["batch_size"] / median(record.samples))


def _is_first_typical(record: Record, alike: list[Record]) -> bool:
    """Typical step times are the middle half of those so far."""
    if len(alike) < 3:
        return not any(other.profile for other in alike)
    low, _, high = quantiles(median(each.samples) for each in (*alike, record))
    profiled = (median(other.samples) for other in alike if other.profile)
    return low <= median(record.samples) <= high and not any(low <= s <= high for s in profiled)
