"""Utilisation and throughput over the two axes that matter most."""

from collections.abc import Sequence

import matplotlib as mpl
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm, PowerNorm

from paradnn.comparison.cells import Cells, make_cells, slice_of, summarise
from paradnn.comparison.sensitivity import leading_axes
from paradnn.errors import InputError, suggest
from paradnn.figures import grid, style
from paradnn.figures.adjusting import adjusted
from paradnn.figures.chart import Chart, NothingToDraw, pick
from paradnn.table.axes import axes_of, commonest, without_skipped
from paradnn.table.names import internal_column
from paradnn.text.wording import peak_name, percent
from paradnn.units import si

_TITLES = {"flops_per_second": "Rate (FLOP/s)", "examples_per_second": "Throughput (examples/s)"}


@style.styled()
def heat_map(
    table: pd.DataFrame,
    family: str | None = None,
    platform: str | None = None,
    axes: Sequence[str] | None = None,
    predicted: pd.DataFrame | None = None,
) -> Chart:
    """Utilisation beside throughput. `axes` replaces the two that move utilisation most.

    `predicted`, from `paradnn.predict`, fills the cells that hold no measurement.
    """
    platform, table = pick(table, "series", platform)
    family, table = pick(table, "family", family)
    axes = [internal_column(axis, table) for axis in axes or ()]
    for axis in axes:
        if axis not in axes_of(table):
            raise InputError(f"{family} has no axis {axis!r}. {suggest(axis, axes_of(table))}")
    if (table := without_skipped(table)).empty:
        raise NothingToDraw(f"The budget left out every {family} variant on {platform}.")
    rates = [name for name in ("utilization", "flops_per_second") if table[name].notna().any()]
    values = [*rates[:1], "examples_per_second"]
    both, guessed = grid.with_predictions(table, predicted)
    cells = make_cells(both, list(axes) if axes else leading_axes(table, values[0]))
    measured = cells.of(~guessed)
    chosen = slice_of(table, measured, (table["status"] == "ok").to_numpy())
    summary = summarise(table[chosen.is_used], measured.of(chosen.is_used), values)
    summary = summary.assign(predicted=False, held=chosen.holds_cells(measured, summary))
    for value in () if chosen.is_controlled else values:
        rows = measured.place(
            pd.DataFrame({"own": adjusted(table, measured, value, chosen.others)})
        )
        by_cell = rows[(table[value] > 0).to_numpy()].groupby(["_column", "_row"])["own"]
        medians = by_cell.median().where(by_cell.count() == by_cell.size())
        summary = summary.join(medians.rename(f"adjusted_{value}"), on=["_column", "_row"])
    if (guessed := guessed & chosen.holds(both)).any():
        guesses = summarise(both[guessed], cells.of(guessed), values)
        guesses = guesses.assign(predicted=True, finished=0, held=True)
        solid = (summary["finished"] > 0) | (summary["out_of_memory"] > 0)
        summary = pd.concat([summary[solid], guesses, summary[~solid]])
        summary = summary.drop_duplicates(["_column", "_row"])

    has_adjusted = summary.filter(like="adjusted_").notna().any(axis=None)
    size = grid.panel_size(cells, lines=1 + has_adjusted)
    figure, panels = style.panels(len(values), f"{family} on {platform}", size)
    peak = peak_name(commonest(table["peak_source"]))
    for panel, value in zip(panels, values, strict=True):
        panel.set_title(_TITLES.get(value, f"Share of the {peak}"))
        _draw(panel, cells, summary, value)
    notes = [grid.slice_note(chosen, summary)]
    if has_adjusted:
        notes.append(
            "A figure with ≈ is not measured: it is adjusted to the average of those axes."
        )
    if ((summary["finished"] > 0) & (summary["out_of_memory"] > 0)).any():
        notes.append("A * marks a cell in which some variants ran out of memory.")
    style.legend(figure, grid.gap_keys(cells, summary, "not measured"), " ".join(notes))

    caption = f"A cell is the median of its measured variants. {' '.join(notes)}"
    caption += grid.merging_note(cells) + grid.prediction_note(summary, chosen.fixed)
    if rates[:1] == ["flops_per_second"]:
        caption += " The peak is unknown, so the achieved rate stands in for utilisation."
    filled = (summary["examples_per_second"] > 0) | (summary["out_of_memory"] > 0)
    about = grid.with_fixed(summary, chosen).assign(series=platform, family=family)
    return Chart(figure, grid.cell_table(cells, about, filled), caption)


def _draw(axes: Axes, cells: Cells, summary: pd.DataFrame, value: str) -> None:
    def written(number: float) -> str:
        return percent(number) if value == "utilization" else si(number).replace(" ", "")

    grid.frame(axes, cells)
    known = summary.loc[summary[value] > 0, value]
    # Every map of utilisation has this one scale. Its square root keeps low shares apart.
    norm = (
        PowerNorm(0.5, 0, 1)
        if value == "utilization"
        else LogNorm(known.min() / 1.3, known.max() * 1.3)
    )
    for cell in summary.to_dict("records"):
        place = axes, cell["_column"], cell["_row"]
        if cell[value] > 0:
            text = written(cell[value]) + "*" * bool(cell["out_of_memory"]) + grid.held_mark(cell)
            if cell.get(f"adjusted_{value}", 0) > 0:
                text += f"\n≈{written(cell[f'adjusted_{value}'])}"
            colour = mpl.colormaps[style.SEQUENTIAL](float(norm(cell[value])))
            if cell["predicted"]:
                grid.paint_predicted(*place, text, colour)
            else:
                grid.paint(*place, text, facecolor=colour)
        elif not cell["finished"]:
            grid.paint(*place, **(grid.OUT_OF_MEMORY if cell["out_of_memory"] else grid.FAILED))
        else:
            grid.paint(*place, "unknown", facecolor=style.FAINT)
