"""A queue that climbs ladders of batch sizes, as far as each one's results call for."""

import threading
from collections.abc import Callable, Iterable
from statistics import median

from paradnn.runner.queue import Queue
from paradnn.spec.ladder import Outcome, climb
from paradnn.spec.validity import why_invalid
from paradnn.spec.variant import Key, Variant
from paradnn.store.platforms import Platform
from paradnn.store.records import Record


class LadderQueue(Queue):
    """All ladders rise together, so a run that is cut short has something of each."""

    def __init__(
        self,
        variants: Iterable[Variant],
        pending: Iterable[Variant],
        platform: Platform,
        on_drop: Callable[[int], None],
    ) -> None:
        """`on_drop` is told how many rungs have just turned out not to be needed."""
        super().__init__([])
        self._platform, self._on_drop = platform, on_drop
        # The failures that are to be tried again count as untried until they are replaced.
        self._outdated: dict[Key, Record | None] = {
            variant.key: platform.records.get(variant.key) for variant in pending
        }
        ladders: dict[Key, list[Variant]] = {}
        for variant in sorted(variants, key=lambda variant: variant["batch_size"]):
            ladders.setdefault(variant.having(batch_size=None).key, []).append(variant)
        self._ladders = [self._usable(rungs) for rungs in ladders.values()]
        self._issued: set[Key] = set()
        self._expected = self.unmeasured()
        self._lock = threading.Lock()

    def _usable(self, rungs: list[Variant]) -> list[Variant]:
        """Several devices cannot share the smallest batches. With no rung left, all show why."""
        device = self._platform.header.device
        return [r for r in rungs if not why_invalid(r, device.count or 1, device.hosts)] or rungs

    def _outcome(self, rung: Variant) -> Outcome:
        record = self._platform.records.get(rung.key)
        if record is None or record is self._outdated.get(rung.key):
            return None
        if record.status != "ok":
            return record.status
        # Over all rounds, as the score will judge it.
        rounds = self._platform.rounds(rung.key)
        return median(median(each.samples) for each in rounds if each.samples)

    def _ahead(self) -> list[list[Variant]]:
        """Of each ladder whose climb has not ended, the untried rungs."""
        return [
            [rung for rung in rungs if self._outcome(rung) is None]
            for rungs in self._ladders
            if isinstance(climb(rungs, self._outcome), Variant)
        ]

    def _due(self) -> list[Variant]:
        return [rungs[0] for rungs in self._ahead() if rungs[0].key not in self._issued]

    def __len__(self) -> int:
        return super().__len__() + len(self._due())

    def unmeasured(self) -> int:
        """The most rungs that are still to be measured."""
        return sum(map(len, self._ahead()))

    def refill(self) -> None:
        with self._lock:
            due = self._due()
            self._issued.update(rung.key for rung in due)
            self._ready.extend(due)
            rungs = (rung for ladder in self._ladders for rung in ladder)
            measured = sum(r.key in self._issued and self._outcome(r) is not None for r in rungs)
            expected = measured + self.unmeasured()
            self._on_drop(self._expected - expected)
            self._expected = expected
