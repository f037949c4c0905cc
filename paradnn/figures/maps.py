"""Which platform wins where, and what fits where."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from paradnn.comparison.cells import make_cells, summarise
from paradnn.comparison.lead_map import cells_for, contested, deciding_axes, lead_map, winners
from paradnn.comparison.ranking import dtypes_of
from paradnn.comparison.sensitivity import leading_axes
from paradnn.figures import grid, style
from paradnn.figures.chart import Chart, NothingToDraw, pick
from paradnn.table.axes import varying_axes, with_series, without_skipped
from paradnn.text.wording import listing, times

_FITS: dict[str, Any] = {"facecolor": "#cfe3d4"}
_PARTLY: dict[str, Any] = {"facecolor": "#f3e3b5"}
_TIE = "#cfd2d6"


@style.styled()
def winner_map(
    table: pd.DataFrame, family: str | None = None, predicted: pd.DataFrame | None = None
) -> Chart:
    """The fastest platform in each cell of the two axes that move the speedup most.

    `predicted`, from `paradnn.predict`, fills the cells that no measurement decides.
    """
    table = with_series(table)
    palette = style.platform_colours(table["series"].unique())
    family, table = pick(table, "family", family)
    table = without_skipped(table).reset_index(drop=True)
    rows, names = contested(table), table["series"].unique().tolist()
    everything, guessed = grid.with_predictions(table, predicted)
    is_shown = guessed | everything["variant_id"].isin(rows["variant_id"]).to_numpy()
    both, guessed = everything[is_shown], guessed[is_shown]
    if both["series"].nunique() < 2:
        raise NothingToDraw(f"No {family} variant was tried on two of {listing(names)}.")
    cells = cells_for(both, deciding_axes(table))
    found = lead_map(rows, cells.of(~guessed))
    won = found.won.assign(predicted=False)
    if (guessed := guessed & found.slice.holds(both)).any():
        guesses = winners(both[guessed], cells.of(guessed)).assign(held=True, predicted=True)
        won = pd.concat([part for part in (won, guesses) if len(part)] or [won])
        won = won.drop_duplicates(["_column", "_row"])
    if won.empty:
        raise NothingToDraw(f"No {family} variant that two of {listing(names)} tried was finished.")

    title = f"{' or '.join(map(style.short, names))}?" if len(names) == 2 else "Fastest platform"
    has_counts = bool((won["variants"] > 1).any())
    figure, (panel,) = style.panels(1, f"{family}: {title}", grid.panel_size(cells, 1 + has_counts))
    grid.frame(panel, cells)
    unfinished = summarise(found.rows, found.cells, []).query("finished == 0")
    for cell in unfinished.to_dict("records"):
        grid.paint(panel, cell["_column"], cell["_row"], **grid.FAILED)
    _paint_winners(panel, won, palette, has_counts)
    keys = _winner_keys(won, palette, dtypes_of(table))
    if len(unfinished):
        keys.append(grid.key(grid.FAILED, "none finished"))
    if len(won) + len(unfinished) < len(cells.x_labels) * len(cells.y_labels):
        keys.append(grid.key(grid.UNMEASURED, "not compared"))
    style.legend(figure, keys, note := grid.slice_note(found.slice, won))
    caption = [
        "A cell shows how many times as fast its winner is as the runner-up.",
        "It is the geometric mean over n variants." * has_counts,
        "“only” means that the others failed there." * bool(won["lead"].isna().any()),
        note + grid.merging_note(cells) + grid.prediction_note(won, found.slice.fixed),
    ]
    about = grid.with_fixed(won, found.slice).assign(family=family)
    data = grid.cell_table(cells, about, won["winner"].notna())
    return Chart(figure, data, " ".join(filter(None, caption)))


def _paint_winners(
    panel: Axes, won: pd.DataFrame, palette: dict[str, str], has_counts: bool
) -> None:
    for cell in won.to_dict("records"):
        text = "only" if np.isnan(cell["lead"]) else times(cell["lead"])
        text, colour = (text, palette[cell["winner"]]) if cell["clear"] else ("tie", _TIE)
        place = panel, cell["_column"], cell["_row"]
        if cell["predicted"]:
            grid.paint_predicted(*place, text, colour)
        else:
            count = f"\nn={cell['variants']}" * has_counts
            grid.paint(*place, text + grid.held_mark(cell) + count, facecolor=colour)


def _winner_keys(
    won: pd.DataFrame, palette: dict[str, str], dtypes: dict[str, str]
) -> list[tuple[Artist, str]]:
    """Of many platforms, only those that win somewhere have a key."""
    winning = set(won.loc[won["clear"].astype(bool), "winner"])
    keys: list[tuple[Artist, str]] = [
        grid.key({"facecolor": palette[name]}, name if dtype in name else f"{name}, {dtype}")
        for name, dtype in dtypes.items()
        if name in winning or len(dtypes) <= len(style.PALETTE)
    ]
    if not won["clear"].all():
        keys.append(grid.key({"facecolor": _TIE}, "tie: within the noise"))
    if won["predicted"].any():
        keys.append(grid.key(grid.PREDICTED, "~ predicted"))
    return keys


@style.styled()
def fit_map(table: pd.DataFrame, family: str | None = None) -> Chart:
    """A panel per platform, over the two axes that best tell what runs out of memory."""
    family, table = pick(table, "family", family)
    table = without_skipped(table)
    if not (table["status"] == "oom").any():
        raise NothingToDraw("A family has a map of what fits once a variant runs out of memory.")
    decided = table[table["status"].isin(["ok", "oom"])]
    too_large = decided.assign(too_large=np.exp((decided["status"] == "oom").astype(float)))
    axes = leading_axes(too_large, "too_large") + varying_axes(table)
    cells = make_cells(table, list(dict.fromkeys(axes))[:2])

    names = table["series"].unique().tolist()
    figure, panels = style.panels(len(names), f"What fits: {family}", grid.panel_size(cells))
    data = []
    for panel, name in zip(panels, names, strict=True):
        mine = (table["series"] == name).to_numpy()
        summary = summarise(table[mine], cells.of(mine), [])
        data.append(summary.assign(series=name, family=family))
        grid.frame(panel, cells)
        panel.set_title(style.short(name))
        for cell in summary.to_dict("records"):
            place = panel, cell["_column"], cell["_row"]
            tried = cell["finished"] + cell["out_of_memory"] + cell["failed"]
            if cell["finished"]:
                look = _PARTLY if cell["out_of_memory"] else _FITS
                grid.paint(*place, f"{cell['finished']}/{tried}", **look)
            else:
                grid.paint(*place, **(grid.OUT_OF_MEMORY if cell["out_of_memory"] else grid.FAILED))
    keys = {
        "none out of memory": _FITS,
        "some out of memory": _PARTLY,
        "out of memory": grid.OUT_OF_MEMORY,
        "other failure": grid.FAILED,
        "not measured": grid.UNMEASURED,
    }
    caption = "A cell counts the variants that finished, of those tried."
    if others := [axis for axis in varying_axes(table) if axis not in (cells.x, cells.y)]:
        caption += f" It counts every {listing(others)}."
    style.legend(figure, [grid.key(look, label) for label, look in keys.items()], caption)
    counts = pd.concat(data, ignore_index=True)
    data_table = grid.cell_table(cells, counts, counts["series"].notna())
    return Chart(figure, data_table, caption + grid.merging_note(cells))
