"""Energy per example against the work in one."""

import pandas as pd

from paradnn.figures import style
from paradnn.figures.chart import Chart, NothingToDraw
from paradnn.table.axes import axes_of, numbers, with_series


@style.styled()
def energy(table: pd.DataFrame) -> Chart:
    """A panel per family, for the platforms whose energy was measured."""
    table = with_series(table)
    palette = style.platform_colours(table["series"].unique())
    data = table[(table["joules_per_example"] > 0) & (numbers(table["flops"]) > 0)]
    if data.empty:
        raise NothingToDraw("No energy was measured: that takes an NVIDIA GPU.")
    data = data.assign(flops_per_example=numbers(data["flops"]) / numbers(data["batch_size"]))
    families = list(data.groupby("family", sort=False))
    figure, panels = style.panels(len(families), "Energy per example", (3.9, 3.2))
    for axes, (family, rows) in zip(panels, families, strict=True):
        style.log_scale(axes, "x", rows["flops_per_example"])
        style.log_scale(axes, "y", rows["joules_per_example"])
        for name, members in rows.groupby("series", sort=False):
            work, joules = members["flops_per_example"], members["joules_per_example"]
            style.scatter(axes, work, joules, color=palette[name], marker="o")
        axes.set(
            title=style.short(family),
            xlabel="Work per example (FLOP)",
            ylabel="Energy per example (J)",
        )
    style.legend(figure, [(style.dot(palette[name]), name) for name in data["series"].unique()])
    shown = ["series", "variant_id", "family", *axes_of(data), "flops_per_example", "mean_watts"]
    caption = "From the GPU's own energy counter. The host's share is not in it."
    return Chart(figure, data[[*shown, "joules_per_example"]], caption)
