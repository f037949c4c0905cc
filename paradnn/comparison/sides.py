"""One side of a comparison, and which of its rows stand for the same work as another side's."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import pandas as pd

from paradnn.arrays import Flags, Floats, Indices, Words
from paradnn.comparison import score
from paradnn.errors import InputError
from paradnn.spec.axes import COMMON_AXES, PLATFORM_AXES
from paradnn.store.platforms import Platform
from paradnn.table.axes import as_text, axes_of, numbers
from paradnn.table.encoding import plain_rows
from paradnn.table.warnings import SHARED_DEVICE, WarningName, warned

SIDES = ("baseline", "other")


@dataclass(frozen=True, eq=False)
class Side:
    """Some rows of one platform. `platform` is None if they were given as a table."""

    name: str
    table: pd.DataFrame
    # The same variants in every dtype and device count, if `table` has only some.
    in_any_setup: pd.DataFrame | None = None
    platform: Platform | None = None

    @cached_property
    def best_rungs(self) -> pd.DataFrame:
        return score.best_rungs(self.table)

    @cached_property
    def has_mixed_rungs(self) -> bool:
        """Whether it has run `core` in several dtypes or device counts."""
        return bool(self.ids[self.ids.isin(score.rung_ids())].has_duplicates)

    @cached_property
    def timings(self) -> "Timings":
        return Timings.of(self.table)

    @cached_property
    def ids(self) -> pd.Index:
        return pd.Index(self.table["variant_id"], dtype=object)

    @cached_property
    def mixed_families(self) -> dict[str, set[str]]:
        """For dtype and for devices, the families that it has in several."""
        counts = self.table.groupby("family")[list(PLATFORM_AXES)].nunique(dropna=False)
        return {axis: set(counts.index[counts[axis] > 1]) for axis in PLATFORM_AXES}


@dataclass(frozen=True)
class Timings:
    """The columns that a verdict reads, as arrays, since a report judges hundreds of pairs."""

    seconds: Floats
    noise_floors: Floats
    chips: Floats
    dtypes: Words
    # Whether the device was shared, or the host was timed in its place.
    is_disturbed: Flags

    @classmethod
    def of(cls, table: pd.DataFrame) -> Self:
        disturbed = warned(table["warnings"], *SHARED_DEVICE, WarningName.HOST_BOUND)
        return cls(
            seconds=numbers(table["step_seconds"]),
            noise_floors=numbers(table["noise_floor"]),
            chips=numbers(table["chips"]),
            dtypes=as_text(table["dtype"], "unknown").to_numpy(dtype=str),
            is_disturbed=disturbed.to_numpy(dtype=bool),
        )

    def take(self, rows: Indices | Flags) -> "Timings":
        return Timings(**{name: column[rows] for name, column in vars(self).items()})


def pairing_keys(baseline: Side, other: Side, ignore: Sequence[str] = ()) -> list[pd.Index]:
    """For each side, a key per row. Rows with equal keys are the same work.

    That is the workload, and the dtype or devices in a family that a side has in several.
    """
    sides = baseline, other
    keys = [side.ids for side in sides]
    if set(ignore) - set(PLATFORM_AXES):
        keys = [workload_keys(side.table, sides, ignore) for side in sides]
    for axis in PLATFORM_AXES:
        mixed = baseline.mixed_families[axis] | other.mixed_families[axis]
        for n, side in enumerate(sides if mixed and axis not in ignore else ()):
            marks = as_text(side.table[axis]).where(side.table["family"].isin(mixed), "")
            keys[n] = keys[n] + " " + pd.Index(marks, dtype=object)
    for name, side, own in zip(SIDES, sides, keys, strict=True):
        if not own.is_unique:
            alike = side.table[own == own[own.duplicated()][0]]
            differing = [axis for axis in ("family", *axes_of(alike)) if alike[axis].nunique() > 1]
            example = f" {differing[0]}={alike[differing[0]].iloc[0]}" if differing else ""
            raise InputError(
                f"The {name} has several rows that would be one variant"
                + (f" without {', '.join(ignore)}" if ignore else "")
                + f". Keep one of each with --where{example}."
            )
    return keys


def paired_axes(sides: Sequence[Side], ignore: Sequence[str]) -> list[str]:
    """Those in which a pair agrees. Of two families, they are the axes that both have."""
    here, there = (axes_of(side.table) for side in sides)
    axes = [axis for axis in here if axis in there] if "family" in ignore else [*here, *there]
    own_first = sorted(dict.fromkeys(["family", *axes]), key=COMMON_AXES.__contains__)
    return [axis for axis in own_first if axis not in (*ignore, *PLATFORM_AXES)]


def workload_keys(table: pd.DataFrame, sides: Sequence[Side], ignore: Sequence[str]) -> pd.Index:
    """What stands for `variant_id` when some axes are ignored."""
    rows = plain_rows(table.reindex(columns=paired_axes(sides, ignore)))
    # A spreadsheet, or a column with gaps, holds 64 as 64.0.
    texts = (
        [f"{v:.15g}" if isinstance(v, float) else str(v) for v in row.values()] for row in rows
    )
    return pd.Index(["\t".join(values) for values in texts] or [""] * len(table), dtype=object)
