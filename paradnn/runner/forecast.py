"""What the run has shown so far about variants that it has not started."""

import math
from collections.abc import Iterable

from paradnn.protocol import HOST_SHORTAGE
from paradnn.runner.bench import Bench
from paradnn.spec.closed_forms import closed_form
from paradnn.spec.validity import is_at_least
from paradnn.spec.variant import Variant
from paradnn.stats import FEWEST_STEPS, estimate
from paradnn.store.records import Record

# A variant is given up on only if it would be too slow even at this multiple of the best rate seen.
OPTIMISM = 1.25
# Steps this long are bound by the device, so their rate says something about larger ones.
TELLING_STEP_SECONDS = 0.25
TELLING_STEPS = 2
# A time-out tells of the device's speed only if the ceiling explains this share of its limit.
TELLING_SHARE = 0.1


def _kind(variant: Variant) -> tuple[object, ...]:
    return variant.family, variant["mode"], variant["dtype"], variant["devices"]


class Forecast:
    def __init__(self, bench: Bench, earlier: Iterable[Record]) -> None:
        self._bench = bench
        self._best_rate: dict[tuple[object, ...], float] = {}
        self._telling: dict[tuple[object, ...], int] = {}
        self._rate_bound: dict[tuple[object, ...], float] = {}
        self._misfits: list[Variant] = []
        for record in earlier:
            self.learn(record)

    def learn(self, record: Record) -> None:
        if self._is_misfit(record) and not self.smaller_misfit(record.variant):
            self._misfits.append(record.variant)
        if record.status == "timeout" and record.compile_seconds is not None:
            self._learn_bound(record)
        if record.status == "ok" and record.flops:
            kind, seconds = _kind(record.variant), estimate(record.samples).median
            self._best_rate[kind] = max(self._best_rate.get(kind, 0), record.flops / seconds)
            self._telling[kind] = self._telling.get(kind, 0) + (seconds >= TELLING_STEP_SECONDS)

    def _is_misfit(self, record: Record) -> bool:
        """The host running short says nothing of a step, unless that was running on the host."""
        on_host = self._bench.header.device.backend == "cpu" and record.compile_seconds is not None
        return record.status == "oom" and (on_host or HOST_SHORTAGE not in str(record.detail))

    def _learn_bound(self, record: Record) -> None:
        """Its steps ran out of time, so they were slower than the rate that would have sufficed."""
        limit, kind = record.limit_seconds or 0, _kind(record.variant)
        work = FEWEST_STEPS * (record.flops or 0)
        if limit and work / self.best_rate(record.variant) > TELLING_SHARE * limit:
            self._rate_bound[kind] = min(self._rate_bound.get(kind, math.inf), work / limit)

    def smaller_misfit(self, variant: Variant) -> Variant | None:
        """A variant that ran out of memory although it is no larger on any axis."""
        return next((misfit for misfit in self._misfits if is_at_least(variant, misfit)), None)

    def best_rate(self, variant: Variant) -> float:
        """A bound on the FLOP/s, from the device's ceiling."""
        return OPTIMISM * self._bench.ceiling(variant["dtype"]) * int(variant["devices"])

    def hopeful_step_seconds(self, variant: Variant) -> float:
        """The step time at somewhat more than the best rate of its kind, once that is known."""
        kind = _kind(variant)
        known = self._telling.get(kind, 0) >= TELLING_STEPS
        rate = min(self.best_rate(variant), self._rate_bound.get(kind, math.inf) / OPTIMISM)
        rate = OPTIMISM * self._best_rate[kind] if known else rate
        return (closed_form(variant).flops or 0) / rate
