"""Two families against the axis that tells them apart, and on one roofline."""

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from paradnn.comparison.families import RATIOS, FamilyPair
from paradnn.figures import style
from paradnn.figures.chart import Chart
from paradnn.figures.rooflines import draw_roofs, frame_roofline, roofs_of
from paradnn.spec.axes import COMMON_AXES
from paradnn.table.axes import axes_of, numbers, unused_axes
from paradnn.text.families import fixed_sentence, trend_sentences

_RATIO_LINES = {
    "time_ratio": ("step time", "-"),
    "flops_ratio": ("FLOPs", "--"),
    "memory_ratio": ("memory", "-."),
    "params_ratio": ("parameters", ":"),
}


@style.styled()
def draw_family_pair(found: FamilyPair) -> Chart:
    trend, palette = found.trend, style.colours([found.baseline, found.other])
    pairs = trend.pairs.assign(time_ratio=1 / trend.pairs["speedup"])
    title = f"{found.other} beside {found.baseline}, on {found.series}"
    figure, (times, ratios, roofline) = style.panels(3, title)
    x = numbers(pairs[trend.axis])
    for side, family in (("baseline", found.baseline), ("other", found.other)):
        times.plot(x, 1000 * numbers(pairs[f"{side}_step_seconds"]), "o-", color=palette[family])
    style.log_scale(times, "y", 1000 * found.rows["step_seconds"], " ms")
    times.set(title="Time of a step")

    known = [name for name in _RATIO_LINES if pairs[name].notna().all()]
    entries = [(style.dot(colour), family) for family, colour in palette.items()]
    for name in known:
        label, dashes = _RATIO_LINES[name]
        colour = style.INK if name == "time_ratio" else style.GREY
        entries.append((ratios.plot(x, pairs[name], dashes, color=colour)[0], f"ratio of {label}"))
    style.log_scale(ratios, "y", [1, *pairs[known].to_numpy().flat], "×")
    ratios.axhline(1, color=palette[found.baseline], linewidth=0.8)
    ratios.set(title=style.short(f"{found.other} over {found.baseline}"))
    for axes in (times, ratios):
        style.log_scale(axes, "x", x)
        axes.set_xticks(x, [f"{value:,g}" for value in x] if len(x) <= 7 else None)
        axes.set_xlabel(style.short(trend.axis))
        for crossing in trend.crossings:
            axes.axvline(crossing.at, color=style.CATEGORIES[2], linewidth=1)
    if trend.crossings:
        entries.append(
            (Line2D([], [], color=style.CATEGORIES[2]), "where they cross (interpolated)")
        )
    _draw_roofline(roofline, found, palette)
    style.legend(figure, entries, fixed_sentence(trend))

    sentences = [*trend_sentences(trend, found.baseline, found.other), *_own_axes(found)]
    sentences.append(f"On the roofline, a larger point has a larger {trend.axis}.")
    shown = [trend.axis, *trend.fixed, "baseline_family", "other_family"]
    shown += ["baseline_step_seconds", "other_step_seconds", "speedup", "verdict", *RATIOS]
    return Chart(figure, pairs[shown].assign(series=found.series), " ".join(sentences))


def _own_axes(found: FamilyPair) -> list[str]:
    shared, sentences = {found.trend.axis, *found.trend.fixed, *COMMON_AXES}, []
    for family, rows in found.rows.groupby("family", sort=False):
        values = [
            f"{axis} {' or '.join(map(str, rows[axis].unique()))}"
            for axis in axes_of(rows)
            if axis not in (*shared, *unused_axes(rows))
        ]
        sentences += [f"{family} has {', '.join(values)}."] if values else []
    return sentences


def _draw_roofline(axes: Axes, found: FamilyPair, palette: dict[str, str]) -> None:
    rows: pd.DataFrame = found.rows.dropna(subset=["flops", "bytes"]).sort_values(found.trend.axis)
    rows = rows[rows["flops"] > 0]
    if rows.empty:
        axes.remove()
        return
    rows, roofs = rows.assign(intensity=numbers(rows["flops"] / rows["bytes"])), roofs_of(rows)
    frame_roofline(axes, "Roofline", rows, roofs.values())
    draw_roofs(axes, roofs)
    for family, own in rows.groupby("family", sort=False):
        sizes = [12 + 50 * place / len(own) for place in range(len(own))]
        axes.plot(own["intensity"], own["flops_per_second"], color=palette[family], linewidth=0.6)
        axes.scatter(own["intensity"], own["flops_per_second"], sizes, color=palette[family])
