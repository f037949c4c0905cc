"""The time that a run may take, and the share of it that one variant may."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass

SHARE = 0.1
# A tenth of a short budget would not even cover compiling, so a variant may have this long,
# up to a third of the budget.
WORKABLE_SECONDS = 40
# No variant is compiled and timed in less.
SHORTEST_VARIANT_SECONDS = 1.0


@dataclass
class Budget:
    total: float | None
    timeout: float
    started: float
    # Kept back for the work that follows the last variant.
    reserve: float = 0.0
    # The part of the total that the current round must end within.
    part: float = 1.0
    clock: Callable[[], float] = time.monotonic

    @property
    def limit(self) -> float:
        """The most seconds for one variant."""
        if self.total is None:
            return self.timeout
        return min(self.timeout, max(SHARE * self.total, min(WORKABLE_SECONDS, self.total / 3)))

    def left(self) -> float:
        if self.total is None:
            return math.inf
        usable = self.total - min(self.reserve, self.total / 3)
        return self.started + self.part * usable - self.clock()

    def has_time(self) -> bool:
        return self.left() >= SHORTEST_VARIANT_SECONDS

    def for_next_task(self) -> float:
        return min(self.limit, self.left())
