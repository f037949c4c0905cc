"""One machine's speed over its runs."""

import math
from typing import Any

import pandas as pd
from matplotlib.lines import Line2D

from paradnn.comparison.history import History, Point
from paradnn.figures import style
from paradnn.figures.chart import Chart
from paradnn.table.noise import ASSUMED_NOISE_FLOOR, noise_floor
from paradnn.text.history import changes_of, history_sentences
from paradnn.text.wording import day, faster_or_slower

MOST_DATES = 7


@style.styled()
def draw_history(history: History) -> Chart:
    points = history.points
    data = pd.DataFrame(map(_row, points)).assign(baseline=points[0].side.name)
    palette = style.platform_colours(data["series"])
    figure, (axes,) = style.panels(1, f"{history.name}, run by run", (6.4, 3.0))
    low, high = data["speed"] / (1 + data["noise_floor"]), data["speed"] * (1 + data["noise_floor"])
    axes.axhline(1, color=style.FAINT, zorder=0)
    axes.plot(data["speed"], color=style.GREY, linewidth=1)
    axes.vlines(data.index, low, high, color=data["series"].map(palette), alpha=0.35, linewidth=4)
    for place, point in enumerate(points):
        colour = palette[point.platform.name]
        fill = colour if point.is_conclusive else "white"
        axes.plot(place, point.speed, "o", color=colour, markerfacecolor=fill)
        if point.is_step and point.speedup:
            axes.plot(place, point.speed, "o", markersize=12, color=style.INK, fillstyle="none")
            words = faster_or_slower(point.speedup.ratio)
            end, offset = (high[place], 9) if point.speedup.ratio > 1 else (low[place], -16)
            beside: Any = {"xytext": (0, offset), "textcoords": "offset points", "ha": "center"}
            axes.annotate(words, (place, end), fontsize=8, **beside)
        if point.changes:
            axes.axvline(place - 0.5, color=style.GREY, linestyle="--", linewidth=0.8)
            new = ", ".join(f"{name} {value}" for name, (_, value) in point.changes.items())
            label = f" {style.short(new, 26)}"
            axes.text(place - 0.5, 0, label, rotation=90, ha="right", va="bottom", fontsize=7.5)
    labelled = range(0, len(points), math.ceil(len(points) / MOST_DATES))
    axes.set_xticks(labelled, [_date(points[place], data) for place in labelled], fontsize=8)
    axes.set(xlim=(-0.6, len(points) - 0.4), ylim=(0, 1.2 * high.max()))
    axes.set_ylabel("Speed over the first run (×)")
    keys = {
        "a step beyond the noise": data["is_step"].any()
        and Line2D([], [], marker="o", ms=10, color=style.INK, fillstyle="none", linestyle=""),
        "software changed": data["changes"].any() and Line2D([], [], color=style.GREY, ls="--"),
        "inconclusive": (data["verdict"] == "inconclusive").any()
        and Line2D([], [], marker="o", color=style.GREY, fillstyle="none", linestyle=""),
    }
    style.legend(figure, [(line, label) for label, line in keys.items() if line])
    caption = "A band is that run's noise. " + " ".join(history_sentences(history, len(points)))
    return Chart(figure, data, caption)


def _row(point: Point) -> dict[str, object]:
    return {
        "series": point.platform.name,
        "run": point.side.name,
        "measured_at": point.created,
        "speed": point.speed,
        "noise_floor": noise_floor(point.platform) or ASSUMED_NOISE_FLOOR,
        "verdict": point.speedup and str(point.speedup.verdict),
        "is_step": point.is_step,
        "changes": changes_of(point),
    }


def _date(point: Point, data: pd.DataFrame) -> str:
    """With the time, in UTC, if the day has several runs."""
    is_shared = data["measured_at"].str.startswith(point.created[:10]).sum() > 1
    return day(point.created) + (f"\n{point.created[11:16]}" if is_shared else "")
