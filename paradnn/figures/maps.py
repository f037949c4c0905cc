"""Which platform wins where, and what fits where."""

from typing import Any

import numpy as np
import pandas as pd

from paradnn.analysis.axes import varying_axes, with_series
from paradnn.analysis.cells import make_cells, summarise
from paradnn.analysis.sensitivity import leading_axes
from paradnn.analysis.speedup import comparisons
from paradnn.analysis.winners import winners
from paradnn.figures import grid, style
from paradnn.figures.chart import Chart, NothingToDraw, pick

_FITS: dict[str, Any] = {"facecolor": style.PALETTE[0]}
_PARTLY: dict[str, Any] = {"facecolor": style.PALETTE[1]}


def _without_skipped(table: pd.DataFrame) -> pd.DataFrame:
    """A variant that a budget left out says nothing about its platform."""
    return table[~table["inferred"] | (table["status"] == "oom")]


@style.styled()
def winner_map(
    table: pd.DataFrame, family: str | None = None, predicted: pd.DataFrame | None = None
) -> Chart:
    """The fastest platform in each cell of the two axes that move the speedup most.

    `predicted`, from `paradnn.predict`, fills the cells that no measurement decides.
    """
    table = with_series(table)
    palette = style.colours(table["series"])
    family, table = pick(table, "family", family)
    table = _without_skipped(table).reset_index(drop=True)
    contested = table[table.groupby("variant_id")["series"].transform("size") > 1]
    everything, guessed = grid.with_predictions(table, predicted)
    both = everything[guessed | (everything["variant_id"].isin(contested["variant_id"]))]
    guessed = guessed[both.index] if predicted is not None else np.zeros(len(both), dtype=bool)
    if both["series"].nunique() < 2:
        raise NothingToDraw(f"No {family} variant was tried on two platforms.")
    largest = sorted((comparison.pairs for comparison in comparisons(table)), key=len)[-1:]
    axes = [axis for pairs in largest for axis in leading_axes(pairs, "speedup")]
    axes += varying_axes(both)
    cells = make_cells(both, list(dict.fromkeys(axes))[:2])
    won = winners(contested, cells.of(~guessed)).assign(predicted=False)
    if guessed.any():
        guesses = winners(both[guessed], cells.of(guessed)).assign(predicted=True)
        won = pd.concat([part for part in (won, guesses) if len(part)] or [won]).drop_duplicates(
            ["_column", "_row"]
        )
    if won.empty:
        raise NothingToDraw(f"No {family} variant that two platforms tried was finished.")

    width, height = grid.panel_size(cells)
    figure, (panel,) = style.panels(1, f"Fastest platform for {family}", (width, height + 0.3))
    grid.frame(panel, cells)
    for cell in (
        summarise(contested, cells.of(~guessed), []).query("finished == 0").to_dict("records")
    ):
        grid.paint(panel, cell["_column"], cell["_row"], **grid.FAILED)
    for cell in won.to_dict("records"):
        text = "only" if np.isnan(cell["lead"]) else f"{cell['lead']:.1f}×"
        colour = palette[cell["winner"]] if cell["clear"] else style.FAINT
        text = text if cell["clear"] else "tie"
        if cell["predicted"]:
            grid.paint_predicted(panel, cell["_column"], cell["_row"], text, colour)
        else:
            grid.paint(panel, cell["_column"], cell["_row"], text, facecolor=colour)
    entries = [grid.key({"facecolor": palette[n]}, n) for n in both["series"].unique()]
    if won["predicted"].any():
        entries.append(grid.key(grid.PREDICTED, "~ predicted"))
    blanks = [grid.key(grid.FAILED, "none finished"), grid.key(grid.UNMEASURED, "not compared")]
    style.legend(figure, entries + blanks)
    caption = (
        "A number is the winner's lead over the runner-up, on the variants that the cell's "
        "platforms all finished. “only”: the others failed there. “tie”: within the noise floor, "
        "or for predictions, their intervals. "
    )
    note = grid.other_axes_note(both, cells, "a geometric mean")
    return Chart(figure, cells.label(won), caption + note)


@style.styled()
def fit_map(table: pd.DataFrame, family: str | None = None) -> Chart:
    """A panel per platform, over the two axes that best tell what runs out of memory."""
    family, table = pick(table, "family", family)
    table = _without_skipped(table)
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
        data.append(cells.label(summary).assign(series=name))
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
    style.legend(figure, [grid.key(look, label) for label, look in keys.items()])
    note = grid.other_axes_note(table, cells, "a count")
    return Chart(figure, pd.concat(data), f"Variants that finished, of those tried. {note}")
