"""Utilisation and throughput over the two axes that matter most."""

from collections.abc import Sequence

import matplotlib as mpl
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LogNorm, Normalize
from matplotlib.ticker import PercentFormatter

from paradnn.analysis.axes import axes_of
from paradnn.analysis.cells import Cells, make_cells, summarise
from paradnn.analysis.names import internal_column
from paradnn.analysis.sensitivity import leading_axes
from paradnn.errors import InputError, suggest
from paradnn.figures import grid, style
from paradnn.figures.chart import Chart, pick
from paradnn.units import si

_TITLES = {
    "utilization": ("Utilisation", "share of the peak (%)"),
    "flops_per_second": ("Achieved rate", "FLOP/s"),
    "examples_per_second": ("Throughput", "examples/s"),
}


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
    rates = [name for name in ("utilization", "flops_per_second") if table[name].notna().any()]
    values = [*rates[:1], "examples_per_second"]
    chosen = list(axes) if axes else leading_axes(table, values[0])
    both, guessed = grid.with_predictions(table, predicted)
    cells = make_cells(both, chosen, counts=~both["inferred"] | (both["status"] == "oom"))
    summary = summarise(table, cells.of(~guessed), values).assign(predicted=False)
    if guessed.any():
        guesses = summarise(both[guessed], cells.of(guessed), values).assign(
            predicted=True, finished=0
        )
        solid = (summary["finished"] > 0) | (summary["out_of_memory"] > 0)
        summary = pd.concat([summary[solid], guesses, summary[~solid]]).drop_duplicates(
            ["_column", "_row"]
        )

    size = grid.panel_size(cells, beside=1.0)
    figure, panels = style.panels(len(values), f"{family} on {platform}", size)
    for panel, value in zip(panels, values, strict=True):
        _draw(panel, cells, summary, value)
    keys = [grid.key(grid.OUT_OF_MEMORY, "out of memory"), grid.key(grid.FAILED, "other failure")]
    if summary["predicted"].any():
        keys.append(grid.key(grid.PREDICTED, "~ predicted"))
    style.legend(figure, [*keys, grid.key(grid.UNMEASURED, "not measured")])

    caption = grid.other_axes_note(table, cells, "the median")
    if ((summary["finished"] > 0) & (summary["out_of_memory"] > 0)).any():
        caption += " A * marks a cell in which some variants ran out of memory."
    if rates[:1] == ["flops_per_second"]:
        caption += " The peak is unknown, so the achieved rate stands in for utilisation."
    return Chart(figure, cells.label(summary), caption)


def _draw(axes: Axes, cells: Cells, summary: pd.DataFrame, value: str) -> None:
    grid.frame(axes, cells)
    title, unit = _TITLES[value]
    axes.set_title(title)
    known = summary.loc[summary[value] > 0, value]
    share = value == "utilization"
    if len(known):
        low, high = known.min() / 1.3, known.max() * 1.3
        norm = Normalize(0, known.max()) if share else LogNorm(low, high)
        scale = ScalarMappable(norm, mpl.colormaps[style.SEQUENTIAL])
        bar = axes.figure.colorbar(scale, ax=axes, label=unit)
        if share:
            bar.ax.yaxis.set_major_formatter(PercentFormatter(1, symbol=""))
        else:
            style.log_ticks(bar.ax.yaxis, low, high)
    for cell in summary.to_dict("records"):
        place = axes, cell["_column"], cell["_row"]
        if cell[value] > 0:
            text = _percent(cell[value]) if share else si(cell[value]).replace(" ", "")
            if cell["out_of_memory"]:
                text += "*"
            if cell["predicted"]:
                grid.paint_predicted(*place, text, scale.to_rgba(cell[value]))
            else:
                grid.paint(*place, text, facecolor=scale.to_rgba(cell[value]))
        elif not cell["finished"]:
            grid.paint(*place, **(grid.OUT_OF_MEMORY if cell["out_of_memory"] else grid.FAILED))


def _percent(share: float) -> str:
    return f"{share:.0%}" if share >= 0.095 else f"{share:.1%}" if share >= 0.001 else "<0.1%"
