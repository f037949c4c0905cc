"""A queue that puts next the variants that would teach a prediction most."""

import threading
from collections.abc import Callable, Iterable
from itertools import chain, zip_longest
from statistics import median

from paradnn.estimation.datasheet.estimate import chip_of_platform
from paradnn.estimation.recorded import like_records, recorded_passes
from paradnn.estimation.records.choice import CANDIDATES, Chooser
from paradnn.estimation.records.conformal import FEWEST_RECORDS
from paradnn.estimation.workloads import with_costs, workload_table
from paradnn.runner.queue import Queue
from paradnn.runner.request import Request
from paradnn.spec.variant import Variant
from paradnn.store.platforms import Platform
from paradnn.table.rows import to_table
from paradnn.workers.counting import costs_of

# Each turn a family gets this many chosen variants, and one from the space-filling order. That one
# is blind to the model, so the error on such variants is an honest one.
CHOSEN_PER_TURN = 3
# A plug-in's candidates must be traced, which takes a moment each.
TRACED_CANDIDATES = 100

# The family, dtype and device count: one model is learnt for each.
_Group = tuple[str, str, int]


def _group(variant: Variant) -> _Group:
    return variant.family, variant["dtype"], variant["devices"]


class AdaptiveQueue(Queue):
    def __init__(
        self,
        variants: Iterable[Variant],
        platform: Platform,
        request: Request,
        announce: Callable[[str], None],
    ) -> None:
        super().__init__([])
        self._platform, self._request, self._announce = platform, request, announce
        self._waiting: dict[_Group, list[Variant]] = {}
        for variant in variants:
            self._waiting.setdefault(_group(variant), []).append(variant)
        self._choosers = {group: Chooser() for group in self._waiting}
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return super().__len__() + sum(map(len, list(self._waiting.values())))

    def refill(self) -> None:
        with self._lock:
            if not self._ready:
                turns = [self._next_turn(group) for group in list(self._waiting)]
                self._ready.extend(filter(None, chain.from_iterable(zip_longest(*turns))))

    def _next_turn(self, group: _Group) -> list[Variant]:
        waiting, chooser = self._waiting[group], self._choosers[group]
        records = self._platform.records.copy()
        own = self._platform.only(key for key in records if _group(records[key].variant) == group)
        done = [record for record in own.records.values() if record.status == "ok"]
        known, passes = to_table([own]), recorded_passes([own])
        if waiting and done:
            chooser.learn(with_costs(known, passes))
        model, target = chooser.model, self._request.target_error
        has_fair_test = sum(not record.adaptive for record in done) >= FEWEST_RECORDS
        if model and target and has_fair_test and model.error <= target:
            self._announce(
                f"{group[0]}: the error is down to {model.error:.1%}, which meets the target."
            )
            waiting.clear()
        if not waiting:
            del self._waiting[group]
            return []
        turn = [waiting.pop(0)]
        if model and waiting:
            candidates = waiting[: TRACED_CANDIDATES if waiting[0].plugin else CANDIDATES]
            overhead = median((r.trace_seconds or 0) + (r.compile_seconds or 0) for r in done)
            costs = costs_of(candidates, self._announce)
            table = workload_table(
                candidates, like_records(candidates, costs, known, passes), chip_of_platform(known)
            )
            places = chooser.choose(table, CHOSEN_PER_TURN, overhead, self._request.budget.limit)
            turn += [waiting[place] for place in places]
            self.chosen.update(variant.key for variant in turn[1:])
            self._waiting[group] = [variant for n, variant in enumerate(waiting) if n not in places]
        return turn
