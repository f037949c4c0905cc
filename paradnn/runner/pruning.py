"""Ruling out variants without starting them, by their size and by what the run has shown."""

import math
from collections import Counter
from collections.abc import Iterable
from statistics import median

from paradnn.costs.closed_forms import closed_form, least_bytes
from paradnn.error_text import cause_of
from paradnn.protocol import Failure
from paradnn.runner.budget import Budget
from paradnn.runner.calibration import Calibration
from paradnn.runner.recording import make_record
from paradnn.spec.validity import is_at_least, why_invalid
from paradnn.spec.variant import Variant
from paradnn.stats import FEWEST_STEPS
from paradnn.store.records import Cause, Record
from paradnn.units import duration, si

# A variant is given up on only if it would be too slow even at this multiple of the best rate seen.
OPTIMISM = 1.25
# Steps this long are bound by the device, so a few of them say something about larger ones.
LONG_STEP_SECONDS = 0.25
FEWEST_LONG_STEPS = 2
# A time-out bounds the device's speed only if, at the ceiling, its work takes this share of it.
LEAST_WORK_SHARE = 0.1

# A rate says something only about variants of the same family, which also share these axes.
_GROUP_AXES = ("mode", "dtype", "quantization", "devices")
_Group = tuple[object, ...]


def _group(variant: Variant) -> _Group:
    return variant.family, *(variant[axis] for axis in _GROUP_AXES)


class Pruner:
    def __init__(self, calibration: Calibration, budget: Budget, earlier: Iterable[Record]) -> None:
        self._calibration, self._budget = calibration, budget
        self._best_rates: dict[_Group, float] = {}
        self._long_steps: Counter[_Group] = Counter()
        self._rate_bounds: dict[_Group, float] = {}
        self._finished: list[Variant] = []
        self._out_of_memory: list[Variant] = []
        for record in earlier:
            self.learn(record)

    def learn(self, record: Record) -> None:
        variant, group = record.variant, _group(record.variant)
        # A variant that finished shows that no smaller one failed for its size.
        if record.status == "ok":
            self._finished.append(variant)
            self._out_of_memory = [v for v in self._out_of_memory if not is_at_least(variant, v)]
        elif self._filled_the_device(record) and not any(
            is_at_least(v, variant) for v in self._finished
        ):
            self._out_of_memory.append(variant)
        if record.status == "timeout" and record.compile_seconds is not None:
            # Its steps ran out of time, so they were slower than the rate that would have sufficed.
            limit, work = record.limit_seconds or 0, FEWEST_STEPS * (record.flops or 0)
            if limit and work / self.highest_rate(variant) > LEAST_WORK_SHARE * limit:
                self._rate_bounds[group] = min(self._rate_bounds.get(group, math.inf), work / limit)
        if record.status == "ok" and record.flops:
            seconds = median(record.samples)
            self._best_rates[group] = max(self._best_rates.get(group, 0), record.flops / seconds)
            if seconds >= LONG_STEP_SECONDS:
                self._long_steps[group] += 1

    def _filled_the_device(self, record: Record) -> bool:
        # Format 1 recorded no cause, and called a kernel's limit out of memory.
        cause = record.cause or cause_of(str(record.detail))
        if record.inferred or cause == Cause.KERNEL_LIMIT:
            return False
        if cause == Cause.HOST_MEMORY:
            # That says nothing of a step, unless the step was running on the host.
            return self._calibration.device.backend == "cpu" and record.compile_seconds is not None
        return record.status == "oom"

    def smaller_failure(self, variant: Variant) -> Variant | None:
        """A variant that ran out of memory although it is no larger on any axis."""
        return next((other for other in self._out_of_memory if is_at_least(variant, other)), None)

    def highest_rate(self, variant: Variant) -> float:
        """A bound on the FLOP/s, from the device's ceiling."""
        return OPTIMISM * self._calibration.ceiling_of(variant) * int(variant["devices"])

    def least_step_seconds(self, variant: Variant) -> float:
        """An optimistic guess, which sharpens once its group has had some long steps."""
        group = _group(variant)
        if variant["mode"] == "decode":
            # Its rate grows with the batch for as long as reading the weights bounds it.
            rate = self.highest_rate(variant)
        elif self._long_steps[group] >= FEWEST_LONG_STEPS:
            rate = OPTIMISM * self._best_rates[group]
        else:
            rate = min(
                self.highest_rate(variant), self._rate_bounds.get(group, math.inf) / OPTIMISM
            )
        costs = closed_form(variant)
        # Under a short window, attention may skip nearly all of its work.
        flops = (costs.flops or 0) - (costs.masked_flops or 0)
        return flops / max(rate, self._best_rates.get(group, 0))

    def rule_out(self, variant: Variant) -> Record | None:
        """The variant's record, if it is bound to fail."""
        device, budget = self._calibration.device, self._budget

        def failed(cause: Cause, detail: str) -> Record:
            return make_record(self._calibration, variant, Failure(cause, detail))

        if reason := why_invalid(variant, device.count or 1, device.hosts):
            return failed(Cause.INVALID, reason)
        needed = least_bytes(variant)
        if device.memory_bytes is not None and needed > device.memory_bytes:
            sizes = f"{si(needed, 'B')} of {si(device.memory_bytes, 'B')}"
            return failed(Cause.TOO_LARGE, f"the weights and their state take {sizes}; not run")
        if smaller := self.smaller_failure(variant):
            record = failed(Cause.TOO_LARGE, f"no smaller than {smaller}; not run")
            return record.having(inferred=True)
        step = self.least_step_seconds(variant)
        if budget.total is not None and step * FEWEST_STEPS > budget.limit:
            detail = (
                f"a step would take over {duration(step)}, and the budget allows a variant "
                f"{duration(budget.limit)}; not run"
            )
            return failed(Cause.TOO_SLOW, detail).having(inferred=True, limit_seconds=budget.limit)
        return None
