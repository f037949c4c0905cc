"""Figures of single operations: a profile, and the probes."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.lines import Line2D

from paradnn.figures import style
from paradnn.figures.chart import Chart, NothingToDraw
from paradnn.figures.rooflines import draw_roofs, frame_roofline
from paradnn.store.extras import KINDS as OPERATION_KINDS
from paradnn.table.probes import KINDS, saturation
from paradnn.table.profiles import totals
from paradnn.text.probes import describe_curve
from paradnn.units import duration

LISTED_LAYERS = 11
_MODELLED: dict[str, Any] = {
    "marker": "|",
    "markersize": 11,
    "mew": 2,
    "color": style.INK,
    "linestyle": "",
}


@style.styled()
def profile(operations: pd.DataFrame) -> Chart:
    """Time by kind and by layer, and a roofline of the matmuls, from `paradnn.profile`'s table."""
    about, palette = operations.attrs, style.colours(OPERATION_KINDS) | {"idle": style.GREY}
    rated = operations[(operations["flops_per_second"] > 0) & (operations["intensity"] > 0)]
    figure, panels = style.panels(3 if len(rated) else 2, f"Profile on {about['platform']}")
    for axes, by in zip(panels, ("kind", "layer"), strict=False):
        summed = totals(operations, by, LISTED_LAYERS)
        colour = (
            [palette.get(name, style.GREY) for name in summed[by]] if by == "kind" else style.GREY
        )
        axes.barh(range(len(summed)), 100 * summed["share"], color=colour)
        modelled = 100 * summed["modelled_seconds"] / about["step_seconds"]
        axes.plot(modelled, range(len(summed)), **_MODELLED)
        for place, end in enumerate(np.fmax(100 * summed["share"], modelled)):
            text = f"{100 * summed['share'][place]:.1f}"
            axes.annotate(
                text, (end, place), (5, 0), textcoords="offset points", va="center", fontsize=8
            )
        axes.set_yticks(range(len(summed)), [style.short(name, 30) for name in summed[by]])
        axes.set(
            title=f"By {by}",
            xlabel="Share of the step (%)",
            xlim=(0, 1.22 * np.fmax(100 * summed["share"], modelled).max()),
        )
        axes.invert_yaxis()
    if about.get("modelled"):
        style.legend(figure, [(Line2D([], [], **_MODELLED), "modelled, at the measured ceilings")])
    if len(rated):
        frame_roofline(panels[2], "Matmuls and convolutions", rated, [about["roof"]])
        draw_roofs(panels[2], {"peak": about["roof"]})
        x, y, area = rated["intensity"], rated["flops_per_second"], 6 + 900 * rated["share"]
        panels[2].scatter(x, y, area, rated["kind"].map(palette), alpha=0.7, linewidths=0)
    caption = (
        f"{about['variant']}: {duration(about['step_seconds'])} per step under the profiler, and "
        f"{duration(about['untraced_step_seconds'])} without. "
        "Operations that ran at once share that time evenly, and a fused one counts as its most "
        "costly part. In the roofline a point's area is its share of the step."
    )
    return Chart(figure, operations, caption)


@style.styled()
def probes(table: pd.DataFrame) -> Chart:
    """Each probe's rate against size, from `paradnn.probe`'s table."""
    if table.empty:
        raise NothingToDraw("No probe finished.")
    table = table.assign(line=table["platform"] + ", " + table["dtype"])
    palette = style.colours(table["line"])
    groups = list(table.groupby("probe", sort=False))
    figure, panels = style.panels(len(groups), "Single operations against their size", (3.9, 3))
    for axes, (name, rows) in zip(panels, groups, strict=True):
        style.log_scale(axes, "x", rows["size"])
        style.log_scale(axes, "y", rows["rate"])
        for line, curve in rows.sort_values("size").groupby("line", sort=False):
            axes.plot(
                curve["size"],
                curve["rate"],
                color=palette[line],
                marker="o",
                markersize=3,
                linewidth=1,
            )
            axes.axvline(saturation(curve)["size"], color=palette[line], linestyle=":")
        kind = KINDS[name]
        title = f"{kind.title} (virtual devices)" if rows["virtual"].all() else kind.title
        axes.set(title=title, xlabel=kind.size, ylabel=f"Rate ({kind.rate})")
    entries = [(style.dot(colour), line) for line, colour in palette.items()]
    style.legend(
        figure, [*entries, (Line2D([], [], color=style.INK, linestyle=":"), "90% of the best")]
    )
    caption = " ".join(
        f"{line}. "
        + " ".join(describe_curve(curve) for _, curve in rows.groupby("probe", sort=False))
        for line, rows in table.groupby("line", sort=False)
    )
    return Chart(figure, table.drop(columns="line"), caption)
