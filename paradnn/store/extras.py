"""What a run folder may hold besides records: profiles and probes, each one JSON file."""

from pydantic import BaseModel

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
