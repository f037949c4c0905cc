"""Steering a campaign by what its measurements have taught so far."""

import threading
from collections.abc import Callable, Sequence
from statistics import median

from paradnn.analysis.prediction.choice import CANDIDATES, Chooser
from paradnn.analysis.prediction.step_time import FEWEST_RECORDS
from paradnn.analysis.prediction.workloads import with_costs, workload_table
from paradnn.analysis.table import to_table
from paradnn.runner.campaign import Campaign
from paradnn.spec.costs import Costs
from paradnn.spec.variant import Variant
from paradnn.store.platforms import Platform

# Each turn a family gets this many chosen variants, and one from the space-filling order. That one
# is blind to the model, so the error on such variants is an honest one.
CHOSEN_PER_TURN = 3
# A plug-in's candidates must be traced, which takes a moment each.
TRACED_CANDIDATES = 100


def _group(variant: Variant) -> tuple[object, ...]:
    return variant.family, variant["dtype"], variant["devices"]


class Steering:
    def __init__(
        self,
        campaign: Campaign,
        target_error: float | None,
        costs_of: Callable[[Sequence[Variant]], list[Costs]],
    ) -> None:
        self._campaign, self._target, self._costs_of = campaign, target_error, costs_of
        self._waiting: dict[tuple[object, ...], list[Variant]] = {}
        while campaign.pending:
            variant = campaign.pending.popleft()
            self._waiting.setdefault(_group(variant), []).append(variant)
        self._choosers = {group: Chooser() for group in self._waiting}
        self._lock = threading.Lock()
        campaign.steer = self._refill
        self._refill()

    def _refill(self) -> None:
        campaign = self._campaign
        with self._lock:
            if not campaign.pending:
                turns = [self._turn(group) for group in list(self._waiting)]
                for place in range(CHOSEN_PER_TURN + 1):
                    campaign.pending.extend(turn[place] for turn in turns if place < len(turn))

    def _turn(self, group: tuple[object, ...]) -> list[Variant]:
        campaign, waiting, chooser = self._campaign, self._waiting[group], self._choosers[group]
        records = {
            k: r for k, r in list(campaign.platform.records.items()) if _group(r.variant) == group
        }
        done = [record for record in records.values() if record.status == "ok"]
        if waiting and done:
            chooser.learn(with_costs(to_table([Platform("", [campaign.bench.header], records)])))
        judged = chooser.model and sum(not record.adaptive for record in done) >= FEWEST_RECORDS
        reached = self._target and judged and chooser.model and chooser.model.error <= self._target
        if reached or not waiting:
            del self._waiting[group]
            if reached and chooser.model:
                campaign.display.announce(
                    f"{group[0]}: the error is down to {chooser.model.error:.1%}, "
                    "which meets the target."
                )
            return []
        turn = [waiting.pop(0)]
        if chooser.model and waiting:
            pool = waiting[: TRACED_CANDIDATES if waiting[0].plugin else CANDIDATES]
            overhead = median((r.trace_seconds or 0) + (r.compile_seconds or 0) for r in done)
            table = workload_table(pool, self._costs_of(pool))
            places = chooser.choose(table, CHOSEN_PER_TURN, overhead, campaign.request.budget.limit)
            turn += [waiting[place] for place in places]
            campaign.chosen.update(variant.key for variant in turn[1:])
            self._waiting[group] = [variant for n, variant in enumerate(waiting) if n not in places]
        return turn
