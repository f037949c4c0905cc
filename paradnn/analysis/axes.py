"""Finding the axes and the series in a table, whatever its families are."""

from typing import Any

import numpy as np
import pandas as pd

from paradnn.analysis.names import internal_table
from paradnn.spec.axes import COMMON_AXES, PLATFORM_AXES
from paradnn.spec.columns import NOT_AXES


def numbers(column: pd.Series) -> Any:
    """A column as a float array, with NaN for what is missing."""
    return column.to_numpy(dtype=float, na_value=np.nan)


def as_text(column: pd.Series, missing: str = "") -> pd.Series:
    return column.astype("string").fillna(missing).astype(object)


def finished(table: pd.DataFrame) -> pd.DataFrame:
    return table[table["status"] == "ok"]


def axes_of(table: pd.DataFrame) -> list[str]:
    """The axis columns that hold any value. The common axes come last, so they mark the end."""
    names = list(table.columns)
    end = max(names.index(name) for name in COMMON_AXES if name in names) + 1
    return [name for name in names[:end] if name not in NOT_AXES and _has_value(table[name])]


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


def describe_row(row: pd.Series, axes: list[str]) -> str:
    """`layers 8, nodes 512`"""
    return ", ".join(f"{axis} {row[axis]}" for axis in axes if pd.notna(row[axis]))


def with_series(table: pd.DataFrame) -> pd.DataFrame:
    """Add `series`: the platform, with the dtype or device count where it holds several.

    A series has at most one row per `variant_id`, so it can be drawn or ranked as one thing.
    """
    table = internal_table(table)
    if "series" in table:
        return table
    series = table["platform"].astype(object)
    # Failures too are of virtual devices, if any measurement of their platform is.
    virtual = (
        table["warnings"]
        .str.contains("virtual_devices")
        .groupby(table["platform"])
        .transform("any")
    )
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
