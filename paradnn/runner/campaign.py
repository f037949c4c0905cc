"""One platform's share of a run: the variants that it lacks, and what has been learnt of it."""

import math
from collections import deque
from collections.abc import Callable

from paradnn.protocol import Job
from paradnn.runner import resume
from paradnn.runner.agent import Agent
from paradnn.runner.bench import CEILING_SECONDS, Bench, describe_worker, measure_ceilings
from paradnn.runner.forecast import Forecast
from paradnn.runner.ledger import Ledger
from paradnn.runner.progress import Display
from paradnn.runner.request import Request
from paradnn.spec.closed_forms import closed_form
from paradnn.spec.costs import state_bytes
from paradnn.spec.sweep import distinct
from paradnn.spec.validity import why_invalid
from paradnn.spec.variant import Key, Variant
from paradnn.stats import FEWEST_STEPS
from paradnn.store.platforms import Platform
from paradnn.store.records import Header, Record
from paradnn.units import counted, duration, si

CEILING_BUDGET_SHARE = 0.005
MOST_STEPS_PER_CALL = 32


class Campaign:
    def __init__(
        self,
        request: Request,
        ledger: Ledger,
        worker: Agent,
        display: Display,
        header: Header | None = None,
    ) -> None:
        """Join the folder's results as the platform that `worker` is, or that `header` names."""
        self.request, self.display, self._ledger = request, display, ledger
        header = header or describe_worker(worker, request.name, request.sweep, request.settings)
        header, self.platform = resume.join(
            header, ledger.platforms, request.folder, request.allow_mixed, display.announce
        )
        for plugin in {v.family: v.plugin for v in request.variants if v.plugin}.values():
            if self.platform.headers:
                resume.require_same_model(plugin, self.platform, worker, request.folder)
        # One run has one set of ceilings, or its utilisations would not be comparable.
        ceilings = self.platform.header.ceilings if self.platform.headers else None
        if ceilings is None:
            display.working_on("measuring the ceilings")
            share = CEILING_BUDGET_SHARE * (request.budget.total or math.inf)
            ceilings = measure_ceilings(worker, min(CEILING_SECONDS, share))
        self.bench = Bench(header, worker.start(), ceilings, request.user_peaks)
        self.variants = list(distinct(map(self.bench.resolve, request.variants)))
        self.round = 1
        self.pending = deque(variant for variant in self.variants if not self._is_settled(variant))
        waiting = {variant.key for variant in self.pending}
        standing = (r for key, r in self.platform.records.items() if key not in waiting)
        self.forecast = Forecast(self.bench, (r for r in standing if r.status not in request.retry))
        # Called before the pending variants are looked at, to add to them. `chosen` are its picks.
        self.chosen: set[Key] = set()
        self.steer: Callable[[], None] = lambda: None
        self._closing = False
        self._introduce()

    def _is_settled(self, variant: Variant) -> bool:
        most = max((header.device.count or 1 for header in self.platform.headers), default=1)
        if most < variant["devices"] <= (self.bench.header.device.count or 1):
            return False
        return resume.is_settled(
            variant, self.platform, self.request.retry, self.request.budget.limit
        )

    def _introduce(self) -> None:
        device, total = self.bench.header.device, len(self.variants)
        self.display.announce(
            f"{self.request.sweep} on {self.platform.name}: {counted(total, 'variant')}, "
            f"{total - len(self.pending):,} already recorded in {self.request.folder}."
        )
        if (device.count or 1) > 1 and device.backend == "cpu":
            self.display.announce(
                "These CPU devices are virtual and share the same cores: they check that a model "
                "runs on several devices, and say nothing about scaling."
            )
        elif (device.count or 1) > 1 and all(variant["devices"] == 1 for variant in self.variants):
            each = ", or run a variant on each with --cluster local" * (device.backend == "gpu")
            self.display.announce(
                f"This sweep uses 1 of {device.count} devices. To spread each model over them, add "
                f'devices = "all" to its grids{each}.'
            )
        self.display.expect(len(self.pending), self.request.budget.left)

    def begin_round(self, number: int) -> None:
        """A later round repeats the variants that the first one finished."""
        self.round, self.steer, self._closing = number, lambda: None, False
        records, later = self.platform.records, self.platform.later_rounds
        self.pending = deque(
            variant
            for variant in self.variants
            if variant.key in records
            and records[variant.key].status == "ok"
            and number not in later.get(variant.key, ())
        )
        self.display.expect(len(self.pending), self.request.budget.left)

    def next_pending(self) -> Variant | None:
        """Several sessions may take from one campaign at once."""
        try:
            return self.pending.popleft()
        except IndexError:
            return None

    def keep(self, record: Record) -> None:
        marked = record.having(round=self.round, adaptive=record.key in self.chosen)
        self._ledger.keep(self.bench.header, self.platform, marked)
        if record.role == "variant":
            self.forecast.learn(record)

    def is_worth_starting(self, variant: Variant) -> bool:
        """False if its end is known, in which case that is recorded, or if time is too short."""
        record = self._ruled_out(variant) if self.round == 1 else None
        if record is None:
            fits = (
                self.forecast.hopeful_step_seconds(variant) * FEWEST_STEPS
                <= self.request.budget.left()
            )
            self._closing |= not fits
            return fits
        # The search for something short enough to end on would otherwise judge the whole sweep.
        if not self._closing:
            self.keep(record)
        return False

    def _ruled_out(self, variant: Variant) -> Record | None:
        device, record = self.bench.header.device, self.bench.record
        if reason := why_invalid(variant, device.count or 1, device.hosts):
            return record(variant, "invalid", detail=reason)
        needed, memory = state_bytes(variant, closed_form(variant).params or 0), device.memory_bytes
        if memory is not None and needed > memory:
            detail = f"the weights and optimizer state take {si(needed, 'B')} of {si(memory, 'B')}"
            return record(variant, "oom", detail=f"{detail}; not run")
        if misfit := self.forecast.smaller_misfit(variant):
            return record(
                variant, "oom", detail=f"no smaller than {misfit}; not run", inferred=True
            )
        step, budget = self.forecast.hopeful_step_seconds(variant), self.request.budget
        if budget.total is not None and step * FEWEST_STEPS > budget.limit:
            detail = (
                f"a step would take over {duration(step)}, and the budget allows a variant "
                f"{duration(budget.limit)}; not run"
            )
            return record(
                variant, "timeout", detail=detail, inferred=True, limit_seconds=budget.limit
            )
        return None

    def job(self, variant: Variant, seconds: float, memory: int | None) -> Job:
        looped = self.request.loop == "device" and variant["feed"] == "device"
        return Job(
            variant,
            seconds,
            memory,
            best_flops_per_second=self.forecast.best_rate(variant),
            best_bytes_per_second=self.bench.ceilings.bytes_per_second * self.bench.units(variant),
            formulations=self.request.formulations,
            steps_per_call=MOST_STEPS_PER_CALL if looped else 1,
            sampling_seconds=self.request.sampling_seconds,
        )

    def outcome(self) -> tuple[Platform, int]:
        """The sweep's records on this platform, earlier ones included, and how many it lacks."""
        held = self.platform
        records = {v.key: held.records[v.key] for v in self.variants if v.key in held.records}
        shown = Platform(
            held.name, [self.bench.header], records, held.later_rounds, held.references
        )
        return shown, len(self.variants) - len(records)
