"""Sharing a device: throughput against the number of jobs, and who slows whom."""

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.colors import LogNorm
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from paradnn.comparison.cells import Cells
from paradnn.figures import grid, style
from paradnn.figures.chart import Chart, NothingToDraw
from paradnn.text.sharing import PINNED_NOTE
from paradnn.text.wording import times

# All matrices have one scale, from no slowdown to this one.
WORST_SLOWDOWN = 8


@style.styled()
def throughput_by_jobs(rows: pd.DataFrame) -> Chart:
    """For the rows of one setting."""
    setting, copies = rows["setting"].iloc[0], rows[rows["is_copies"] & rows["slowdown"].notna()]
    data = copies.groupby(["model", "jobs"], as_index=False, sort=False).agg(
        {"system_throughput": "first", "slowdown": "max", "fairness": "first"}
    )
    if not (data["jobs"] > 1).any():
        raise NothingToDraw(f"No copies were timed together on {setting}. Add some with --jobs.")
    palette = style.colours(data["model"])
    figure, panels = style.panels(2, f"Copies sharing {setting}", (3.9, 3.2))
    titles = {"system_throughput": "System throughput", "slowdown": "The worst job's slowdown"}
    counts, is_pinned = [1, data["jobs"].max()], rows["pinned"].any()
    # Pinned jobs take no turns, and a line would join counts that cannot be compared.
    line, alone = ("none", "on its own cores") if is_pinned else ("-", "alone")
    for axes, (column, title), turns in zip(panels, titles.items(), ([1, 1], counts), strict=True):
        if not is_pinned:
            axes.plot(counts, turns, color=style.GREY, linestyle="--", linewidth=1)
        for model, curve in data.groupby("model", sort=False):
            axes.plot(curve["jobs"], curve[column], color=palette[model], marker="o", ls=line)
        axes.set(title=title, xlabel="Jobs", ylabel=f"Multiple of one job {alone}")
        axes.set_ylim(0, 1.1 * max(data[column].max(), *turns))
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.grid(True, axis="y")
    entries = [(style.dot(colour), model) for model, colour in palette.items()]
    caption = "The system's throughput is the sum of each job's share of its solo rate. "
    if is_pinned:
        caption += PINNED_NOTE
    else:
        entries.append((Line2D([], [], color=style.GREY, linestyle="--"), "taking turns"))
        caption += "Above 1, sharing the device beats running the jobs one after another."
    style.legend(figure, entries)
    return Chart(figure, data, caption)


@style.styled()
def interference(rows: pd.DataFrame) -> Chart:
    """For the rows of one setting."""
    setting, pairs = rows["setting"].iloc[0], rows[rows["jobs"] == 2]
    if pairs["is_copies"].all():
        raise NothingToDraw(f"No two variants shared {setting}. Give colocate a sweep of several.")
    names = pairs["model"].unique()
    data = pairs.groupby(["model", "beside_models"], as_index=False, sort=False)["slowdown"].max()
    number = {name: place for place, name in enumerate(names)}
    labels = [str(place + 1) for place in number.values()]
    cells = Cells("Beside this job", None, labels, labels, np.arange(0), np.arange(0), merged=False)
    width, height = grid.panel_size(cells)
    figure, (panel,) = style.panels(1, f"Slowdown on {setting}", (width + 2.5, height + 0.3))
    grid.frame(panel, cells)
    named = [f"{place + 1}: {style.wrapped(name, 32)}" for name, place in number.items()]
    panel.set_yticks([place + 0.5 for place in number.values()], named)
    panel.invert_yaxis()
    scale, colours = LogNorm(1, WORST_SLOWDOWN, clip=True), mpl.colormaps["YlOrRd"]
    for row in data.itertuples():
        place = panel, number[row.beside_models], number[row.model]
        if pd.isna(row.slowdown):
            grid.paint(*place, **grid.FAILED)
        else:
            grid.paint(*place, times(row.slowdown), facecolor=colours(scale(row.slowdown)))
    if data["slowdown"].isna().any():
        style.legend(figure, [grid.key(grid.FAILED, "a job failed")])
    caption = "How many times as slow each row's job is beside each column's. "
    caption += PINNED_NOTE if rows["pinned"].any() else "Even turns give 2×."
    return Chart(figure, data, caption)
