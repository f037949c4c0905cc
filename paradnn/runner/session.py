"""Measuring a list of variants on one worker, within a budget."""

import time
from collections.abc import Callable, Iterable

from paradnn.protocol import FEWEST_STEPS, Failure, Job, brief
from paradnn.runner.bench import Bench
from paradnn.runner.budget import Budget
from paradnn.runner.forecast import Forecast
from paradnn.runner.progress import Display
from paradnn.runner.worker import Worker
from paradnn.spec.closed_forms import closed_form
from paradnn.spec.costs import state_bytes
from paradnn.spec.variant import Variant
from paradnn.store.records import Record
from paradnn.units import duration, si

REFERENCE = Variant.of("fc", layers=4, nodes=256, input_size=1024, output_size=256, batch_size=256)
REFERENCE_EVERY_SECONDS = 30
# No variant is compiled and timed in less.
SHORTEST_VARIANT_SECONDS = 1.0


class Session:
    def __init__(
        self,
        worker: Worker,
        bench: Bench,
        budget: Budget,
        forecast: Forecast,
        display: Display,
        keep: Callable[[Record], None],
    ) -> None:
        self._worker, self._bench, self._budget = worker, bench, budget
        self._forecast, self._display, self._keep = forecast, display, keep
        self._reference_due = 0.0

    def run(self, variants: Iterable[Variant]) -> None:
        closing = False
        for variant in variants:
            left = self._budget.left()
            if left < SHORTEST_VARIANT_SECONDS:
                break
            record = self._ruled_out(variant)
            if record is None:
                if self._forecast.hopeful_step_seconds(variant) * FEWEST_STEPS > left:
                    closing = True
                    continue
                self._time_reference()
                record = self._measure(variant)
            elif closing:
                # The search for something short enough would otherwise judge the whole sweep.
                continue
            if record is not None:
                self._keep(record)
                self._forecast.learn(record)
                self._display.finished(record)

    def _ruled_out(self, variant: Variant) -> Record | None:
        """The record of a variant that need not be started to know its end."""
        if variant["devices"] > 1:
            detail = "only one device at a time is supported. Set devices = 1"
            return self._bench.record(variant, "invalid", detail=detail)
        needed = state_bytes(variant, closed_form(variant).params or 0)
        memory = self._bench.header.device.memory_bytes
        if memory is not None and needed > memory:
            detail = f"the weights and optimizer state take {si(needed, 'B')} of {si(memory, 'B')}"
            return self._bench.record(variant, "oom", detail=f"{detail}; not run")
        step, limit = self._forecast.hopeful_step_seconds(variant), self._budget.limit
        if self._budget.total is not None and step * FEWEST_STEPS > limit:
            detail = (
                f"a step would take over {duration(step)}, and the budget allows a variant "
                f"{duration(limit)}; not run"
            )
            return self._bench.record(
                variant, "timeout", detail=detail, inferred=True, limit_seconds=limit
            )
        return None

    def _measure(self, variant: Variant, task: str = "measure") -> Record | None:
        """The variant's record, or None if the end of the budget cut it short."""
        self._display.working_on(variant)
        memory = self._worker.free_bytes()
        seconds = min(self._budget.limit, self._budget.left())
        job = Job(variant, seconds, memory, self._forecast.least_step_seconds(variant))
        try:
            return self._bench.record(
                variant, "ok", **self._worker.call(task, job, seconds=seconds)
            )
        except Failure as failure:
            timed_out = failure.status == "timeout"
            if timed_out and seconds < self._budget.limit:
                return None
            return self._bench.record(
                variant,
                failure.status,
                detail=brief(failure.detail),
                limit_seconds=seconds if timed_out else None,
                **self._worker.progress.fields,
            )

    def _time_reference(self) -> None:
        if time.monotonic() >= self._reference_due:
            record = self._measure(self._bench.resolve(REFERENCE), "reference")
            if record is not None and record.status == "ok":
                self._keep(record.having(role="reference"))
            self._reference_due = time.monotonic() + REFERENCE_EVERY_SECONDS
