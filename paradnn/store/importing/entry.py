"""What an importer is told about a file, and what it finds there."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from paradnn.errors import InputError
from paradnn.hardware.catalogue import UserPeaks
from paradnn.spec.axes import Axis, Value
from paradnn.store.records import Status


@dataclass(frozen=True, kw_only=True)
class ImportOptions:
    """What the user states about a file. Each fills a gap, and only `name` overrides it."""

    name: str | None = None
    hardware: str | None = None
    chips: int | None = None
    axes: Mapping[str, str] = field(default_factory=dict)
    peaks: UserPeaks = field(default_factory=UserPeaks)
    decimal: str | None = None
    # For each of our columns, the file's column, with at most one operation.
    maps: Mapping[str, str] = field(default_factory=dict)
    skip_bad: bool = False
    credit: str | None = None
    caveat: str | None = None


@dataclass
class Entry:
    """One variant. `place` locates it in the file; `facts` are other columns of the export."""

    place: str
    family: str
    axes: dict[str, Value | None]
    status: Status
    facts: dict[str, Any] = field(default_factory=dict)


@dataclass
class Notes:
    """What the user is told of an import."""

    skip_bad: bool
    notices: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)

    @contextmanager
    def row(self) -> Iterator[None]:
        """An `InputError` in this block is one row's fault, which --skip-bad passes over."""
        try:
            yield
        except InputError as error:
            if not self.skip_bad:
                raise InputError(f"{error} To leave out such rows, add --skip-bad.") from None
            self.skipped.append(str(error))


def parse_axis(axis: Axis, value: object, place: str) -> Value:
    try:
        return axis.parse(value)
    except InputError as error:
        raise InputError(f"{place}: {error}") from None
