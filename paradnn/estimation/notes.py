"""What a reader of some predictions must be told. `text/estimates.py` has the words."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

from paradnn.spec.axes import Value


class Method(Enum):
    """How a platform's records gave a family's prediction."""

    OWN_RECORDS = auto()
    ALL_FAMILIES = auto()
    SHIFTED_ESTIMATE = auto()
    DECLINED = auto()


@dataclass(frozen=True)
class Learned:
    platform: str
    family: str
    method: Method
    records: int
    of_this_family: int
    # The median error on records that the model did not see.
    error: float
    asked: int
    extrapolated: int


@dataclass(frozen=True)
class OtherSetup:
    """A platform has no records in the dtype or device count that was asked for."""

    platform: str
    axis: str
    asked: Value
    used: Value | None


@dataclass(frozen=True)
class Invalid:
    platform: str
    count: int
    # Of the first of them.
    reason: str


@dataclass(frozen=True)
class NoUnits:
    """A chip emulates a number format in another, or its rate for the format is unknown."""

    chip: str
    number_format: str
    emulated_in: str | None


@dataclass(frozen=True)
class RecordsInstead:
    chip: str
    platform: str


@dataclass(frozen=True)
class CorrectedBy:
    """A platform has the chip, so its records correct that chip's plans."""

    chip: str
    platform: str


@dataclass(frozen=True)
class Estimated:
    """Some rows rest on no measurement."""

    # The chips on which some step spends most of its time between the devices.
    link_bound: tuple[str, ...]
    has_host_feed: bool


@dataclass(frozen=True)
class TunedStack:
    """The rows are plans."""

    is_serving: bool


@dataclass(frozen=True)
class Limits:
    """In seconds. One that the user did not set is infinite."""

    time_to_first_token: float
    time_per_output_token: float


@dataclass(frozen=True)
class Replaced:
    """The user gave values for axes that the goal of the plans decides."""

    axes: tuple[str, ...]


class Remedy(NamedTuple):
    """A change to some axes, and the memory that a device then needs."""

    changes: Mapping[str, Value]
    memory_bytes: float


@dataclass(frozen=True)
class NothingFits:
    """The plan that comes nearest, with its bytes on one device by part."""

    platform: str
    axes: Mapping[str, Value]
    parts: Mapping[str, float]
    capacity: float
    # The smallest, and then the smallest that takes no more devices.
    remedies: tuple[Remedy, ...]


@dataclass(frozen=True)
class BreaksLimit:
    """No plan keeps the limits, and this one comes nearest."""

    platform: str
    time_to_first_token: float
    time_per_output_token: float


Note = (
    Learned
    | OtherSetup
    | Invalid
    | NoUnits
    | RecordsInstead
    | CorrectedBy
    | Estimated
    | TunedStack
    | Limits
    | Replaced
    | NothingFits
    | BreaksLimit
)
