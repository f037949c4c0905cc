"""Drawing a grid of cells over two axes: what heat maps and winner maps share."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.patches import Patch, Rectangle
from matplotlib.typing import ColorType

from paradnn.arrays import Flags
from paradnn.comparison.cells import Cells, Slice
from paradnn.estimation.recorded import COSTS
from paradnn.figures import style
from paradnn.table.axes import axes_of, describe_values, usable_predictions
from paradnn.table.names import internal_table
from paradnn.text.wording import listing

OUT_OF_MEMORY: dict[str, Any] = {"facecolor": "#f6ddd0", "edgecolor": "#D55E00", "hatch": "////"}
FAILED: dict[str, Any] = {"facecolor": style.FAINT, "edgecolor": style.GREY, "hatch": "..."}
UNMEASURED: dict[str, Any] = {"facecolor": "white", "edgecolor": style.GREY}
PREDICTED: dict[str, Any] = {"facecolor": "#eeeeee", "edgecolor": style.GREY, "linestyle": "--"}
CELL_INCHES = 0.5


def with_predictions(
    table: pd.DataFrame, predicted: pd.DataFrame | None
) -> tuple[pd.DataFrame, Flags]:
    """`table`, then the predictions for its families and series that fit, and a mask of
    the latter.
    """
    if predicted is None:
        return table, np.zeros(len(table), dtype=bool)
    usable = usable_predictions(internal_table(predicted))
    setup = ["platform", "family", "dtype", "devices"]
    known = ["series", "peak_flops_per_second"]
    same = {name: table[name].dtype for name in usable if name in table and name in axes_of(table)}
    extra = usable.astype(same).merge(table[setup + known].drop_duplicates(setup), on=setup)
    rate = extra["flops"] / extra["step_seconds"]
    extra = extra.assign(
        status="ok",
        inferred=False,
        # What separates two predictions is their own interval, not the measurements' noise.
        noise_floor=extra["step_seconds_high"] / extra["step_seconds"] - 1,
        flops_per_second=rate,
        utilization=rate / extra["peak_flops_per_second"],
    )
    kept = [
        name for name in table if name in extra and extra[name].notna().any() and name not in COSTS
    ]
    both = pd.concat([table, extra[kept]], ignore_index=True)
    return both, np.arange(len(both)) >= len(table)


def panel_size(cells: Cells, lines: int = 1) -> tuple[float, float]:
    """Inches for one panel, with `lines` of text in a cell."""
    width = max(CELL_INCHES * len(cells.x_labels), 2.6) + 1.2
    return width, max((0.14 + 0.12 * lines) * len(cells.y_labels), 1.7) + 0.9


def frame(axes: Axes, cells: Cells) -> None:
    """Ticks and labels. Every cell starts out blank, which means not measured."""
    columns, rows = len(cells.x_labels), len(cells.y_labels)
    axes.set(xlim=(0, columns), ylim=(0, rows))
    axes.set(xlabel=style.short(cells.x or ""), ylabel=style.short(cells.y or ""))
    labels = [style.short(label, 16) for label in cells.x_labels]
    room = max(CELL_INCHES, 2.6 / columns)
    slant: Any = {"rotation": 35, "ha": "right"} if max(map(len, labels)) * 0.08 > room else {}
    axes.set_xticks([n + 0.5 for n in range(columns)], labels, **slant)
    axes.set_yticks([n + 0.5 for n in range(rows)], [style.short(v, 16) for v in cells.y_labels])
    axes.tick_params(length=0)
    axes.spines[:].set(visible=True, color=style.GREY)


def paint(axes: Axes, column: int, row: int, text: str = "", **look: Any) -> None:
    """Fill a cell, and write on it in black or white, whichever reads better."""
    look = {"edgecolor": "white", "linewidth": 0 if "hatch" in look else 1} | look
    axes.add_artist(Rectangle((column, row), 1, 1, in_layout=False, **look))
    if text:
        red, green, blue = to_rgb(look["facecolor"])
        ink = "white" if 0.3 * red + 0.59 * green + 0.11 * blue < 0.5 else "black"
        place: Any = {"ha": "center", "va": "center", "in_layout": False}
        axes.text(column + 0.5, row + 0.5, text, color=ink, fontsize=8.5, **place)


def paint_predicted(axes: Axes, column: int, row: int, text: str, colour: ColorType) -> None:
    """Pale, dashed and marked with a tilde, so that it cannot be taken for a measurement."""
    pale = tuple(0.3 * part + 0.7 for part in to_rgb(colour))
    paint(axes, column, row, facecolor=pale)
    inset = Rectangle((column + 0.07, row + 0.1), 0.86, 0.8, fill=False, in_layout=False)
    axes.add_artist(inset).set(edgecolor=style.GREY, linestyle="--", linewidth=0.6)
    place: Any = {"ha": "center", "va": "center", "in_layout": False}
    axes.text(
        column + 0.5, row + 0.5, f"~{text}", color="#444444", fontsize=6.5, style="italic", **place
    )


def key(look: dict[str, Any], label: str) -> tuple[Patch, str]:
    return Patch(**look), label


def gap_keys(cells: Cells, summary: pd.DataFrame, blank: str) -> list[tuple[Patch, str]]:
    """Those that a table of `summarise` needs. `blank` says what an empty cell means."""
    lacking = summary[(summary["finished"] == 0) & ~summary["predicted"].astype(bool)]
    needed = {
        "out of memory": (OUT_OF_MEMORY, (lacking["out_of_memory"] > 0).any()),
        "other failure": (FAILED, (lacking["out_of_memory"] == 0).any()),
        "~ predicted": (PREDICTED, summary["predicted"].any()),
        blank: (UNMEASURED, len(summary) < len(cells.x_labels) * len(cells.y_labels)),
    }
    return [key(look, label) for label, (look, is_needed) in needed.items() if is_needed]


def held_mark(cell: dict[str, Any]) -> str:
    return "" if cell["held"] else "†"


def slice_note(chosen: Slice, summary: pd.DataFrame) -> str:
    """What became of the axes that a map does not show."""
    if not chosen.fixed:
        return f"The cells also differ in {listing(chosen.others)}." if chosen.others else ""
    note = f"The other axes are held fixed at {describe_values(chosen.fixed)}."
    return note if summary["held"].all() else f"{note} A cell with † was measured at other values."


def with_fixed(summary: pd.DataFrame, chosen: Slice) -> pd.DataFrame:
    """A column for each axis that is held fixed. It is empty in cells with other values."""
    fixed = {
        axis: pd.Series(value, summary.index, object).where(summary["held"].astype(bool))
        for axis, value in chosen.fixed.items()
    }
    return summary.drop(columns="held").assign(**fixed)


def prediction_note(cells: pd.DataFrame, fixed: dict[str, Any]) -> str:
    if not cells["predicted"].any():
        return ""
    axes = "any axis that is not held fixed" if fixed else "its other axes"
    return f" A predicted cell is taken over the whole predicted sweep, in {axes}."


def merging_note(cells: Cells) -> str:
    return " Neighbouring values are merged, to fill the grid." if cells.merged else ""


def cell_table(cells: Cells, summary: pd.DataFrame, filled: pd.Series) -> pd.DataFrame:
    """A map's data. `attrs["cells"]` counts the distinct cells among its `filled` rows."""
    data = cells.label(summary)
    data.attrs["cells"] = len(summary.loc[filled, ["_column", "_row"]].drop_duplicates())
    return data
