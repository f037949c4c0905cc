"""Standardised regression weights of each axis."""

from typing import Any, Literal

import numpy as np
import pandas as pd

from paradnn.comparison import sensitivity as regression
from paradnn.comparison.pairing import Comparison, comparisons
from paradnn.errors import InputError, suggest
from paradnn.figures import grid, style
from paradnn.figures.chart import Chart, NothingToDraw
from paradnn.figures.speedups import pair_label, pair_looks
from paradnn.table.axes import finished, with_series

_TARGETS = ("utilization", "speedup")


def sensitivity(
    table: pd.DataFrame, of: Literal["utilization", "speedup"] = "utilization"
) -> Chart:
    """A panel per family, with a bar per axis and platform.

    Speedups are over the first platform.
    """
    if of not in _TARGETS:
        raise InputError(f"of={of!r} is unknown. {suggest(of, _TARGETS)}")
    table = with_series(table)
    if of == "speedup":
        return draw_speedup_weights(list(comparisons(table)))
    groups = [(n, n, rows) for n, rows in finished(table).groupby("series", sort=False)]
    palette = style.platform_colours(table["series"].unique())
    return _draw(
        groups, of, {name: {"facecolor": palette[name]} for name in table["series"].unique()}
    )


def draw_speedup_weights(found: list[Comparison]) -> Chart:
    groups = [(c.other, pair_label(c), c.pairs) for c in found]
    looks = pair_looks(found)
    return _draw(groups, "speedup", {pair_label(c): looks[c.other, c.baseline] for c in found})


@style.styled()
def _draw(
    groups: list[tuple[str, str, pd.DataFrame]], of: str, looks: dict[str, dict[str, Any]]
) -> Chart:
    """A group is a series, its label and its rows. `looks` are by label."""
    # A series has one peak, so the weights of its rate are those of its utilisation.
    target = "speedup" if of == "speedup" else "flops_per_second"
    fits = [
        fit.assign(series=name, label=label, family=family)
        for name, label, rows in groups
        for family, members in rows.groupby("family", sort=False)
        if len(fit := regression.sensitivity(members, target))
    ]
    if not fits:
        raise NothingToDraw(
            f"No family has enough finished variants for a regression on {', '.join(looks)}. "
            "Run a sweep that varies each axis on its own, such as paper-fc."
        )
    data = pd.concat(fits, ignore_index=True)

    noun = "speedup" if of == "speedup" else "utilisation"
    families = list(data.groupby("family", sort=False))
    height = 1.2 + 0.16 * max(len(rows) + rows["term"].nunique() for _, rows in families)
    figure, panels = style.panels(len(families), f"What moves the {noun}", (3.9, height))
    for axes, (family, rows) in zip(panels, families, strict=True):
        terms, names = rows["term"].unique().tolist(), rows["label"].unique().tolist()
        thickness = 0.8 / len(names)
        for number, name in enumerate(names):
            fit = rows[rows["label"] == name]
            places = np.array([terms.index(term) for term in fit["term"]]) - 0.4
            places += thickness * (number + 0.5)
            whiskers = {"xerr": fit["high"] - fit["weight"], "error_kw": {"linewidth": 0.8}}
            axes.barh(places, fit["weight"], thickness, **looks[name], **whiskers)
        axes.set_yticks(range(len(terms)), [style.short(term, 20) for term in terms])
        axes.invert_yaxis()
        axes.axvline(0, color=style.INK, linewidth=0.8)
        axes.grid(True, axis="x")
        axes.locator_params(axis="x", nbins=5)
        axes.set(title=style.short(family), xlabel="Weight (standard deviations)")
    style.legend(figure, [grid.key(looks[n], n) for n in data["label"].unique()])

    low, high = (f"{share:.0%}" for share in data["r_squared"].agg(["min", "max"]))
    caption = (
        f"A regression of log {noun} on the log axes, all scaled to unit variance, with 95% "
        f"intervals. A positive weight means that the {noun} rises with the axis. "
        f"The fits explain {low if low == high else f'{low} to {high}'} of the variance. "
        "Axes that are constant, or that moved together, are left out."
    )
    return Chart(figure, data, caption)
