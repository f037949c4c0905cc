"""The table that `predict` prints. Its CSV has every column."""

from typing import Any

import pandas as pd

from paradnn.spec.columns import public_names
from paradnn.spec.open_models import SHAPE_AXES
from paradnn.table.axes import varying_axes
from paradnn.table.encoding import plain_rows
from paradnn.table.names import internal_table
from paradnn.text.plans import plan_table
from paradnn.text.tokens import model_names
from paradnn.text.wording import table_of
from paradnn.units import duration, si

# The axes that a plan's own cells show.
_IN_PLANS = (
    *("batch_size", "parallelism", "tensor_devices", "quantization", "cache_dtype"),
    *("accumulation", "remat"),
)


def prediction_table(table: pd.DataFrame) -> str:
    """With the axes in which its rows differ."""
    table = internal_table(table)
    is_plan, names = "command" in table, model_names(table)
    hidden = [*(SHAPE_AXES if names.notna().all() else ()), *(_IN_PLANS if is_plan else ())]
    axes = [axis for axis in varying_axes(table) if axis not in hidden]
    models = names.fillna(table["family"])
    rows, has_several = plain_rows(table), models.nunique() > 1
    labels = [
        {"platform": row["platform"], "model": model if has_several else None}
        | public_names({axis: row[axis] for axis in axes})
        for row, model in zip(rows, models, strict=True)
    ]
    if not is_plan:
        return table_of([label | _cells(row) for row, label in zip(rows, labels, strict=True)])
    first = next((row for row in rows if row["fits"] and row.get("meets_limits", True)), None)
    measuring = f"\nTo measure the first usable plan, run:\n  {first['command']}" if first else ""
    return plan_table(rows, labels) + measuring


def _cells(row: dict[str, Any]) -> dict[str, Any]:
    seconds, rates = row["step_seconds"], ("tokens_per_second", "examples_per_dollar")
    ends = (row["step_seconds_low"], row["step_seconds_high"])
    caveats = {
        "does not fit": row["fits"] is False,
        "extrapolated": row["extrapolated"] and seconds,
    }
    return {
        "dtype": f"{row['dtype'] or ''}{' (emulated)' * bool(row['emulated'])}",
        "devices": row["devices"],
        "step": seconds and duration(seconds),
        "90% interval": seconds and " to ".join(map(duration, ends)),
        "examples/s": seconds and si(row["examples_per_second"]),
        **{
            name.replace("_per_second", "/s").replace("_per_", "/"): row[name] and si(row[name])
            for name in rates
        },
        "memory": row["memory_bytes"] and si(row["memory_bytes"], "B"),
        "bound": row["bound"],
        "basis": row["basis"],
        "": ", ".join(words for words, holds in caveats.items() if holds),
    }
