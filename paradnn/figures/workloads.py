"""The workloads of `core` on several platforms."""

from collections.abc import Mapping

import pandas as pd

from paradnn.comparison import score
from paradnn.figures import style
from paradnn.figures.chart import Chart


@style.styled()
def draw_workloads(best_rungs: Mapping[str, pd.DataFrame]) -> Chart:
    """From each series' best rungs."""
    data = pd.concat([best.assign(series=name) for name, best in best_rungs.items()])
    names, markers = list(score.workloads()), style.markers(best_rungs)
    palette = style.platform_colours(best_rungs)
    figure, (axes,) = style.panels(1, "The best rate on each workload", (6.4, 2.9))
    style.log_scale(axes, "x", data["rate"])
    places = data["workload"].map(names.index)
    ends = data["rate"].groupby(places).agg(["min", "max"])
    axes.hlines(ends.index, ends["min"], ends["max"], color=style.FAINT, linewidth=3, zorder=1)
    for name, best in best_rungs.items():
        rows = best["workload"].map(names.index)
        axes.plot(best["rate"], rows, linestyle="", marker=markers[name], color=palette[name])
    axes.set_yticks(range(len(names)), names)
    axes.set(ylim=(len(names) - 0.5, -0.5), xlabel="Rate (FLOP/s)")
    style.legend(figure, [(style.dot(palette[name], markers[name]), name) for name in best_rungs])
    columns = [
        "series",
        "workload",
        "rate",
        "rate_low",
        "rate_high",
        "batch_size",
        "dtype",
        "chips",
    ]
    return Chart(figure, data[columns], "Further right is faster. Each has its best batch size.")
