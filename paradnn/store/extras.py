"""What a run may hold besides records: profiles, probes and colocations, each one JSON file."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Self

from pydantic import BaseModel, model_validator

from paradnn.store.records import FORMAT_VERSION, Header, Positive, Record

KINDS = (
    "products",
    "convolutions",
    "element-wise",
    "optimizer",
    "data movement",
    "collectives",
    "other",
    "idle",
)


class OperationTime(BaseModel):
    """One instruction of the compiled step. All amounts are per step."""

    name: str
    kind: str
    layer: str
    seconds: float
    flops: float | None = None
    bytes: float | None = None


def kind_shares(operations: Iterable[OperationTime], untraced_seconds: float) -> dict[str, float]:
    """Each kind's share of the time, as a record holds it."""
    seconds: dict[str, float] = defaultdict(float)
    for operation in operations:
        seconds[operation.kind] += operation.seconds
    # The profiler slows the host, so the gaps count only as far as the step has them without it.
    idle = seconds.pop("idle", 0)
    seconds["idle"] = max(min(idle, untraced_seconds - sum(seconds.values())), 0)
    return {kind: round(own / sum(seconds.values()), 4) for kind, own in seconds.items() if own}


class ModelledTime(BaseModel):
    """What the cost model gives one kind of operation in one layer, per step."""

    kind: str
    layer: str
    seconds: float


class Profile(BaseModel):
    """`record` names the variant, and holds its step time without the profiler."""

    format_version: int = FORMAT_VERSION
    header: Header
    record: Record
    steps: int
    step_seconds: Positive
    operations: list[OperationTime]
    modelled: list[ModelledTime] = []


class ProbePoint(BaseModel):
    """`size` is bytes or a matrix dimension, and `rate` bytes or FLOPs per second."""

    probe: str
    size: int
    seconds: Positive
    rate: Positive


class Probe(BaseModel):
    format_version: int = FORMAT_VERSION
    header: Header
    dtype: str
    points: list[ProbePoint]


class SharedJob(BaseModel):
    """The samples of `record` are its step times alone, before and after it shared the device.

    The other fields are empty if it or a job beside it failed.
    """

    record: Record
    step_seconds: Positive | None = None
    p99_seconds: Positive | None = None
    steps: int | None = None
    solo_p99_seconds: Positive | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.step_seconds and len(self.record.samples) != 2:
            raise ValueError("a timed job needs its two solo timings")
        return self


class Colocation(BaseModel):
    """Jobs that ran on one device at once. `mps` and `mig` are known only for an NVIDIA GPU."""

    format_version: int = FORMAT_VERSION
    header: Header
    in_threads: bool
    pinned: bool
    # As asked for. The window may have grown to hold enough steps.
    window_seconds: float = 0
    mps: bool | None = None
    mig: bool | None = None
    jobs: list[SharedJob]
