"""What an importer finds in a file."""

from dataclasses import dataclass, field
from typing import Any

from paradnn.errors import InputError
from paradnn.spec.axes import Axis, Value
from paradnn.store.records import Status


@dataclass
class Entry:
    """One variant. `place` locates it in the file; `facts` are other columns of the export."""

    place: str
    family: str
    axes: dict[str, Value | None]
    status: Status
    facts: dict[str, Any] = field(default_factory=dict)


def parse_axis(axis: Axis, value: object, place: str) -> Value:
    try:
        return axis.parse(value)
    except InputError as error:
        raise InputError(f"{place}: {error}") from None
