"""Finding the axes and the series in a table, whatever its families are."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from paradnn.arrays import Floats
from paradnn.spec.axes import COMMON_AXES, PLATFORM_AXES
from paradnn.spec.columns import axis_of_field
from paradnn.spec.families import FAMILIES
from paradnn.table.names import internal_table, stated_fields
from paradnn.table.warnings import is_virtual

_OPTIONAL = {
    name: axis.default
    for axes in (*(family.axes for family in FAMILIES.values()), COMMON_AXES)
    for name, axis in axes.items()
    if axis.is_optional
}


def numbers(column: pd.Series) -> Floats:
    """A column as a float array, with NaN for what is missing."""
    return np.asarray(column.to_numpy(dtype=float, na_value=np.nan))


def as_text(column: pd.Series, missing: str = "") -> pd.Series:
    return column.astype("string").fillna(missing).astype(object)


def finished(table: pd.DataFrame) -> pd.DataFrame:
    return table[table["status"] == "ok"]


def failed(table: pd.DataFrame) -> pd.DataFrame:
    """The failures. A batch size that ends a climb by being too large is none."""
    return table[(table["status"] != "ok") & ~table["ends_climb"].astype(bool)]


def without_skipped(table: pd.DataFrame) -> pd.DataFrame:
    """A variant that a budget left out says nothing about its platform."""
    return table[~table["inferred"] | (table["status"] == "oom")]


def usable_predictions(predicted: pd.DataFrame) -> pd.DataFrame:
    """Those that have a step time, and are not known to be too large."""
    may_fit = predicted["fits"].fillna(True).astype(bool)
    return predicted[may_fit & predicted["step_seconds"].notna()]


def axes_of(table: pd.DataFrame) -> list[str]:
    """The axes that hold any value: those that the column `own_axes` names, and the common ones."""
    named = (axis_of_field(field) for field in stated_fields(table))
    return [name for name in (*named, *COMMON_AXES) if name in table and _has_value(table[name])]


def unused_axes(table: pd.DataFrame) -> list[str]:
    """The optional axes that hold only their default, and so are not worth showing."""
    return [
        name
        for name, default in _OPTIONAL.items()
        if name in table and table[name].dropna().isin([default]).all()
    ]


def _has_value(column: pd.Series) -> bool:
    # The first row mostly settles it, and a column of words is slow to scan.
    return len(column) > 0 and (pd.notna(column.iloc[0]) or bool(column.notna().any()))


def varying_axes(table: pd.DataFrame) -> list[str]:
    """The workload's axes that take more than one value."""
    workload = (axis for axis in axes_of(table) if axis not in PLATFORM_AXES)
    return [axis for axis in workload if pd.notna(table[axis].unique()).sum() > 1]


def is_numeric(column: pd.Series) -> bool:
    return pd.api.types.infer_dtype(column) in ("integer", "floating", "mixed-integer-float")


def levels(column: pd.Series) -> list[Any]:
    """An axis's values in order."""
    return sorted(column.dropna().unique().tolist(), key=None if is_numeric(column) else str)


def commonest(column: pd.Series) -> Any:
    """The most frequent value, or None if the column has none."""
    return next(iter(column.mode()), None)


def describe_row(row: pd.Series, axes: list[str]) -> str:
    """`layers 8, nodes 512`"""
    return describe_values({axis: row[axis] for axis in axes})


def describe_values(values: Mapping[str, Any]) -> str:
    return ", ".join(f"{axis} {value}" for axis, value in values.items() if pd.notna(value))


def with_series(table: pd.DataFrame) -> pd.DataFrame:
    """Add `series`: the platform, with the dtype or device count where it holds several.

    A series has at most one row per `variant_id`, so it can be drawn or ranked as one thing.
    """
    table = internal_table(table)
    if "series" in table:
        return table
    series = table["platform"].astype(object)
    # Failures too are of virtual devices, if any measurement of their platform is.
    virtual = is_virtual(table).groupby(table["platform"]).transform("any")
    for axis in PLATFORM_AXES:
        label = as_text(table[axis], "unknown")
        several = label.groupby(table["platform"]).transform("nunique") > 1
        if axis == "devices":
            several |= virtual.astype(bool)
            noun = pd.Series(" devices", index=table.index, dtype=object).mask(
                virtual.astype(bool), " virtual devices"
            )
            label = label + noun.mask(label == "1", " device")
        series = series.where(~several, series + ", " + label)
    return table.assign(series=series)


def geometric_mean(values: ArrayLike) -> float:
    return float(np.exp(np.mean(np.log(np.asarray(values, dtype=float)))))
