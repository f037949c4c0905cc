"""How long a step's work takes at a platform's ceilings, and what therefore bounds it."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from paradnn.costs.totals import WorkGroup

UNEXPLAINED = "unexplained"
BOUNDS = ("compute", "memory", "overhead", UNEXPLAINED)
# The parts explain a step if they add up to its time within this factor, either way.
EXPLAINED_WITHIN = 3.0
# A call that lasts under this many times what it costs the host is bound by the host.
HOST_BOUND_CALLS = 2
# A step that is modelled at under this many may turn out so, since the model is rough.
SHORT_STEP_CALLS = 5


class Speeds(NamedTuple):
    """Of all the devices used. The overheads are None where they were not measured."""

    flops_per_second: float
    bytes_per_second: float
    call_seconds: float | None = None
    launch_seconds: float | None = None
    # What each array among a call's arguments adds to it.
    array_seconds: float | None = None

    def seconds_to_call(self, arrays: int) -> float:
        return (self.call_seconds or 0) + arrays * (self.array_seconds or 0)

    def device_seconds(self, work: Sequence[WorkGroup]) -> float:
        """A step's modelled time, without its call."""
        return sum(self.seconds(flops, moved, launches) for _, flops, moved, launches in work)

    def seconds(self, flops: float, moved: float, launches: int) -> float:
        busy = max(flops / self.flops_per_second, moved / self.bytes_per_second)
        return busy + launches * (self.launch_seconds or 0)


class Parts(NamedTuple):
    compute: float
    memory: float
    overhead: float | None

    @property
    def total(self) -> float:
        return self.compute + self.memory + (self.overhead or 0)

    @property
    def largest(self) -> str:
        parts = {"compute": self.compute, "memory": self.memory, "overhead": self.overhead or 0}
        return max(parts, key=parts.__getitem__)

    def bound(self, step_seconds: float) -> str:
        is_explained = 1 / EXPLAINED_WITHIN <= self.total / step_seconds <= EXPLAINED_WITHIN
        return self.largest if is_explained else UNEXPLAINED


def step_parts(work: Sequence[WorkGroup], speeds: Speeds) -> Parts:
    """Each operation takes the longer of its FLOPs and its bytes, and counts as that part."""
    compute = memory = 0.0
    for _, flops, moved, _ in work:
        computing, moving = flops / speeds.flops_per_second, moved / speeds.bytes_per_second
        if computing >= moving:
            compute += computing
        else:
            memory += moving
    if speeds.call_seconds is None:
        return Parts(compute, memory, None)
    launches = sum(group[3] for group in work)
    return Parts(compute, memory, speeds.call_seconds + launches * (speeds.launch_seconds or 0))


def largest_kind(work: Sequence[WorkGroup], bound: str) -> tuple[str, float] | None:
    """The kind of operation with the most of the FLOPs, bytes or launches, and its share."""
    if bound == UNEXPLAINED:
        return None
    amounts: Counter[str] = Counter()
    for kind, flops, moved, launches in work:
        amounts[str(kind)] += {"compute": flops, "memory": moved, "overhead": launches}[bound]
    if not amounts.total():
        return None
    ((kind_name, amount),) = amounts.most_common(1)
    return kind_name, amount / amounts.total()
