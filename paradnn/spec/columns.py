"""The columns of a results table, and what happens when a plug-in's field has the name of one.

Users see the field under its own name, and our column or common axis as `paradnn.NAME`. Inside the
package it is the other way round, so that no analysis has to know: ours keeps its name, and the
field is `NAME (axis)`.
"""

from collections.abc import Collection, Mapping
from typing import TypeVar

from paradnn.spec.axes import ADDED_AXES, COMMON_AXES

_T = TypeVar("_T")

_ADDED_IN_0_2 = {
    "masked_flops": "Int64",
    "bandwidth_utilization": "float64",
    "compute_seconds": "float64",
    "memory_seconds": "float64",
    "overhead_seconds": "float64",
    "largest_kind": "object",
    "largest_kind_share": "float64",
    "tokens_per_second": "float64",
    "time_to_first_token": "float64",
    "time_per_output_token": "float64",
}
_ADDED_IN_0_3 = {
    "ends_climb": "bool",
    "run": "object",
    "measured_at": "object",
    "machine": "object",
    "jax": "object",
    "own_axes": "object",
    "slowest_kind": "object",
    "slowest_kind_share": "float64",
    "cause_source": "object",
    "unexplained_share": "float64",
}
# The columns before and after the axes, with their pandas types.
LEADING = {"platform": "object", "variant_id": "object", "family": "object"}
TRAILING = {
    "status": "object",
    "params": "Int64",
    "flops": "Int64",
    "bytes": "Int64",
    "step_seconds": "float64",
    "step_seconds_low": "float64",
    "step_seconds_high": "float64",
    "examples_per_second": "float64",
    "flops_per_second": "float64",
    "peak_flops_per_second": "float64",
    "utilization": "float64",
    "compile_seconds": "float64",
    "warnings": "object",
    "detail": "object",
    "inferred": "bool",
    "imported": "bool",
    "adaptive": "bool",
    "hardware": "object",
    "chips": "float64",
    "arithmetic": "object",
    "emulated": "boolean",
    "peak_source": "object",
    "ceiling_flops_per_second": "float64",
    "peak_bytes_per_second": "float64",
    "ceiling_bytes_per_second": "float64",
    "memory_bytes": "Int64",
    "device_memory_bytes": "Int64",
    "products": "Int64",
    "activations": "Int64",
    "mean_watts": "float64",
    "joules_per_example": "float64",
    "feed_loss": "float64",
    "formulations": "object",
    "steps_per_call": "Int64",
    "rounds": "Int64",
    "samples": "Int64",
    "outliers": "Int64",
    "noise_floor": "float64",
    "bound": "object",
    **_ADDED_IN_0_2,
    **_ADDED_IN_0_3,
}
# The columns and the common axes that a table saved with an earlier version may lack.
ADDED = (*_ADDED_IN_0_2, *ADDED_AXES, *_ADDED_IN_0_3)
# Columns that analyses add to the table.
DERIVED = (
    "series",
    "intensity",
    "speedup",
    "verdict",
    "fits",
    "fit_probability",
    "extrapolated",
    "cv_error",
    *("basis", "examples_per_dollar", "estimated_seconds"),
    *("scaling", "efficiency", "line", "winner", "lead", "clear", "variants", "predicted"),
    *("finished", "failed", "out_of_memory", "too_large", "memory_saved", "time_added"),
    *("stack", "hours", "dollars", "dollars_per_million_tokens", "meets_limits", "command"),
)
NOT_AXES = frozenset([*LEADING, *TRAILING, *DERIVED])
OUR_NAMES = NOT_AXES.union(COMMON_AXES)
OUR_PREFIX = "paradnn."
FIELD_SUFFIX = " (axis)"


def axis_of_field(field: str) -> str:
    """The name that a plug-in's field has inside the package."""
    return field + FIELD_SUFFIX if field in OUR_NAMES else field


def fields_with_our_names(columns: Collection[str]) -> set[str]:
    """For a table without `own_axes`: the columns that cannot be ours, despite their names."""
    names = {*DERIVED, *_ADDED_IN_0_3}
    if "noise_floor" in columns:
        names.update(name for name, version in ADDED_AXES.items() if version >= 3)
    if "noise_floor" in columns and not _ADDED_IN_0_2.keys() <= set(columns):
        names.update(ADDED)
    return names.intersection(columns)


def public_names(axes: Mapping[str, _T]) -> dict[str, _T]:
    """`axes` under the names that users, ids and files have for them."""
    return {
        OUR_PREFIX + name if name + FIELD_SUFFIX in axes else name.removesuffix(FIELD_SUFFIX): value
        for name, value in axes.items()
    }


def internal_names(axes: Mapping[str, _T]) -> dict[str, _T]:
    """The inverse of `public_names`, for all the axes of one variant."""
    return {
        name + FIELD_SUFFIX
        if name in NOT_AXES or OUR_PREFIX + name in axes
        else name.removeprefix(OUR_PREFIX): value
        for name, value in axes.items()
    }
