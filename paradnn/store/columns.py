"""The columns of a results table that are not axes, with their pandas types."""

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
}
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
    *("scaling", "efficiency", "line", "winner", "lead", "clear", "variants", "predicted"),
    *("finished", "failed", "out_of_memory", "too_large", "memory_saved", "time_added"),
)
# No axis may have one of these names. A released plug-in may have any other, so a name that is
# added later must be one that no Python field can have, such as `gpu.clock`.
RESERVED = frozenset([*LEADING, *TRAILING, *DERIVED])

# A spreadsheet runs a cell that starts with one of these as a formula.
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def as_text_cell(value: object) -> object:
    """`value`, with the apostrophe in front that keeps a spreadsheet from running it."""
    if isinstance(value, str) and value.lstrip("'").startswith(_FORMULA_STARTS):
        return f"'{value}"
    return value


def from_text_cell(cell: str) -> str:
    """The inverse of `as_text_cell`."""
    guarded = cell.startswith("'") and cell.lstrip("'").startswith(_FORMULA_STARTS)
    return cell[1:] if guarded else cell
