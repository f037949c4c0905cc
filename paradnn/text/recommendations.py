"""What `recommend` prints."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from paradnn.comparison.recommendation import GOALS
from paradnn.spec.one_model import axis_values
from paradnn.spec.open_models import SHAPE_AXES, open_model_name
from paradnn.spec.variant import Variant
from paradnn.table.encoding import plain_rows
from paradnn.text.wording import table_of
from paradnn.units import duration, si

MOST_NAMED = 4


def recommendation_summary(table: pd.DataFrame, goal: str) -> str:
    return "\n\n".join(
        "\n".join(_ranking_lines(model, rows, goal))
        for model, rows in table.groupby("model", sort=False)
    )


def _ranking_lines(model: str, rows: pd.DataFrame, goal: str) -> Iterator[str]:
    rate = GOALS[goal]
    yield f"{_heading(model)}, by {goal}:"
    yield table_of([_ranking_cells(row, rate) for row in plain_rows(rows)])
    ranked = plain_rows(rows[rows["rank"].notna()])
    if ranked and ranked[0]["tied_with"]:
        rivals = ranked[0]["tied_with"].split("; ")
        named = ", ".join(rivals[:MOST_NAMED])
        if len(rivals) > MOST_NAMED:
            named += f" and {len(rivals) - MOST_NAMED} more"
        yield f"The intervals cannot separate {ranked[0]['platform']} from {named}."


def _heading(model: str) -> str:
    """An open model's name stands for the axes of its shape."""
    axes = dict(word.split("=", 1) for word in model.split() if "=" in word)
    values = {axis: axis_values(text.lower())[0] for axis, text in axes.items()}
    if not (
        model.startswith("llm ") and (name := open_model_name(Variant.of("llm", **values).axes))
    ):
        return model
    return " ".join([name, *(f"{a}={text}" for a, text in axes.items() if a not in SHAPE_AXES)])


def _ranking_cells(row: dict[str, Any], rate: str) -> dict[str, Any]:
    def figure(name: str) -> str:
        return si(row[name]) if row[name] else ""

    cells = {name: row[name] for name in ("platform", "rank", "basis", "dtype", "devices")}
    if row["emulated"]:
        cells["dtype"] += " (emulated)"
    cells[rate.replace("_per_", "/")] = figure(rate)
    cells["90% interval"] = row[rate] and f"{figure(f'{rate}_low')} to {figure(f'{rate}_high')}"
    cells |= {"tokens/s": figure("tokens_per_second")}
    cells.setdefault("examples/dollar", figure("examples_per_dollar"))
    largest = f"≥{row['largest_batch']}" if row["larger_may_fit"] else row["largest_batch"]
    return cells | {
        "step": row["step_seconds"] and duration(row["step_seconds"]),
        "bound": row["bound"],
        "at batch": row["batch_size"],
        "90% from": row["efficient_batch"],
        "largest that fits": largest,
        "": row["detail"] or ("extrapolated" if row["extrapolated"] else ""),
    }
