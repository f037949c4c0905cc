"""What takes most of a step: by its profile, by that of a similar variant, or by the model."""

import math
from collections import defaultdict
from collections.abc import Mapping
from enum import StrEnum
from statistics import median
from typing import NamedTuple

from paradnn.costs.operations import Kind
from paradnn.costs.seconds import EXPLAINED_WITHIN, UNEXPLAINED, Parts, Speeds, step_parts
from paradnn.store.records import Record

# The kinds of a profile that the cost model has no operations for.
DATA_MOVEMENT, IDLE = "data movement", "idle"
# A profile tells fewer kinds apart than the cost model does.
PROFILED_KINDS = {
    Kind.MATMUL: "products",
    Kind.ATTENTION: "products",
    Kind.CONVOLUTION: "convolutions",
    Kind.GATHER: DATA_MOVEMENT,
    Kind.ELEMENTWISE: "element-wise",
    Kind.REDUCTION: "element-wise",
    Kind.OPTIMIZER: "optimizer",
    Kind.COLLECTIVE: "collectives",
}
# The table has the cost model's names for them.
_IN_THE_TABLE = {"products": "matmul", "convolutions": "convolution", "collectives": "collective"}
_NO_BATCH = {"batch_size": None}


class Source(StrEnum):
    PROFILE = "profile"
    SIMILAR_PROFILE = "similar profile"
    MODEL = "model"


class Explanation(NamedTuple):
    """Its fields are columns of the table. Shares are of the measured step."""

    bound: str | None
    slowest_kind: str | None
    slowest_kind_share: float | None
    cause_source: str
    unexplained_share: float


class Profiled(NamedTuple):
    """A finished variant, with each kind's share of its step."""

    record: Record
    shares: Mapping[str, float]


def by_model(record: Record, step_seconds: float, speeds: Speeds, parts: Parts) -> Explanation:
    seconds: dict[str, float] = defaultdict(float)
    for kind, flops, moved, launches in record.work:
        seconds[str(kind)] += speeds.seconds(flops, moved, launches)
    bound = parts.bound(step_seconds)
    # A model that is so far off says nothing of where the time goes.
    found = _explanation(
        {} if bound == UNEXPLAINED else seconds, parts.total, step_seconds, Source.MODEL
    )
    return found._replace(bound=bound)


def by_profile(profiled: Profiled, speeds: Speeds | None) -> Explanation:
    record, shares = profiled
    found = _explanation(shares, 1, 1, Source.PROFILE)
    seconds = {kind: share * median(record.samples) for kind, share in shares.items()}
    return found._replace(bound=_bound_of_largest(seconds, record, speeds))


def by_similar_profile(
    record: Record, step_seconds: float, speeds: Speeds, similar: list[Profiled]
) -> Explanation:
    """Each kind is taken to fall as far short of the model as in the nearest profiled variant."""

    def distance(profiled: Profiled) -> tuple[bool, float]:
        is_same_model = profiled.record.axes | _NO_BATCH == record.axes | _NO_BATCH
        return not is_same_model, abs(math.log(median(profiled.record.samples) / step_seconds))

    other, shares = min(similar, key=distance)
    other_step = median(other.samples)
    here, there = _modelled(record, speeds), _modelled(other, speeds)
    overall = sum(here.values()) / sum(there.values())
    # What the model lacks, such as a copy between two layouts, grows with the whole step.
    seconds = {
        kind: share * other_step * (here.get(kind, 0) / there[kind] if kind in there else overall)
        for kind, share in shares.items()
    }
    seconds |= {kind: own for kind, own in here.items() if kind not in there}
    total = sum(seconds.values())
    found = _explanation(seconds, total, step_seconds, Source.SIMILAR_PROFILE)
    is_near = total * EXPLAINED_WITHIN >= step_seconds
    return found._replace(
        bound=_bound_of_largest(seconds, record, speeds) if is_near else UNEXPLAINED
    )


def _modelled(record: Record, speeds: Speeds) -> dict[str, float]:
    """By a profile's kinds. Gathers are too small a part of its data movement to stand for it."""
    seconds: dict[str, float] = defaultdict(float)
    for kind, flops, moved, launches in record.work:
        if kind != Kind.GATHER:
            seconds[PROFILED_KINDS[kind]] += speeds.seconds(flops, moved, launches)
    return seconds


def _explanation(
    seconds: Mapping[str, float], total: float, step_seconds: float, source: Source
) -> Explanation:
    unexplained = max(1 - total / step_seconds, 0)
    if not seconds:
        return Explanation(None, None, None, source.value, unexplained)
    kind = max(seconds, key=seconds.__getitem__)
    share = seconds[kind] / max(total, step_seconds)
    return Explanation(None, _IN_THE_TABLE.get(kind, kind), share, source.value, unexplained)


def _bound_of_largest(
    seconds: Mapping[str, float], record: Record, speeds: Speeds | None
) -> str | None:
    """What limits the kind that takes the most time."""
    largest = max(seconds, key=seconds.__getitem__)
    if largest == IDLE:
        return "overhead"
    if speeds is None or not record.work:
        return None
    work = [group for group in record.work if PROFILED_KINDS[group[0]] == largest]
    parts = step_parts(work, speeds._replace(call_seconds=0))
    # Matmuls that are slow are still spent on arithmetic. Anything else must show its bandwidth.
    is_shown = parts.largest == "compute" or parts.total * EXPLAINED_WITHIN >= seconds[largest]
    return parts.largest if work and is_shown else UNEXPLAINED
