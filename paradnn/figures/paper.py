"""The small figure beside each of the paper's findings."""

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from paradnn.comparison.effects import Outcome
from paradnn.comparison.paper import Evidence, Finding
from paradnn.figures import style
from paradnn.figures.chart import Chart
from paradnn.text.paper import label_of, platforms_of

_COLOURS = {Outcome.HOLDS: "#00754f", Outcome.DOES_NOT_HOLD: "#b34700"}
MOST_ROWS = 8
_COLUMNS = ["platforms", "claim", "verdict", "ratio", "low", "high", "pairs", "for", "against"]


@style.styled()
def draw_finding(finding: Finding) -> Chart:
    """A row for each claim on each platform. The finding must have a test."""
    every = [(platforms_of(test), each) for test in finding.tests for each in test.evidence]
    with_effects = [(name, each) for name, each in every if each.effect]
    rows = (with_effects or [(name, each) for name, each in every if each.counts])[:MOST_ROWS]
    figure = Figure(figsize=(4.4, 0.85 + 0.42 * len(rows)), layout="constrained")
    figure.suptitle(finding.name, fontsize=9)
    axes = figure.subplots()
    labels = [f"{label_of(each.claim)}\n{style.short(name, 28)}" for name, each in rows]
    axes.set_yticks(range(len(rows)), labels, fontsize=8)
    axes.set_ylim(len(rows) - 0.5, -0.5)
    axes.tick_params(axis="y", length=0)
    caption = (_draw_effects if with_effects else _draw_counts)(axes, [each for _, each in rows])
    data = pd.DataFrame([_row(name, each) for name, each in every], columns=_COLUMNS)
    return Chart(figure, data, caption)


def _draw_effects(axes: Axes, rows: list[Evidence]) -> str:
    shown = [1.0]
    for place, row in enumerate(rows):
        if effect := row.effect:
            colour, interval = _COLOURS.get(row.outcome, style.GREY), effect.speedup.interval or ()
            places = [place + 0.2] * len(effect.ratios)
            axes.plot(effect.ratios, places, "|", color=style.GREY, alpha=0.5, markersize=4)
            axes.plot(interval, [place - 0.08] * len(interval), color=colour, linewidth=2)
            axes.plot(effect.speedup.ratio, place - 0.08, "o", color=colour, markersize=5)
            shown += [*effect.ratios, *interval]
    axes.axvline(1, color=style.INK, linewidth=0.8)
    style.log_scale(axes, "x", shown, "×")
    return "A tick is one pair of variants. The dot is their geometric mean, with its 95% interval."


def _draw_counts(axes: Axes, rows: list[Evidence]) -> str:
    counts = [row.counts or (0, 0) for row in rows]
    for side, (name, outcome) in enumerate(zip(("for", "against"), _COLOURS, strict=True)):
        places = [place + 0.36 * (side - 0.5) for place in range(len(rows))]
        bars = axes.barh(places, [each[side] for each in counts], 0.32, color=_COLOURS[outcome])
        axes.bar_label(bars, [f"{each[side]} {name}" for each in counts], padding=3, fontsize=8)
    axes.set(xlim=(0, 1.5 * max(1, *map(max, counts))), xticks=[])
    return "The number of models that speak for each claim, and against it."


def _row(platforms: str, evidence: Evidence) -> tuple[object, ...]:
    figures: tuple[float | None, ...] = (None,) * 4
    if evidence.effect:
        speedup = evidence.effect.speedup
        figures = speedup.ratio, *(speedup.interval or (None, None)), speedup.count
    claim, counts = label_of(evidence.claim), evidence.counts or (None, None)
    return platforms, claim, evidence.outcome.value, *figures, *counts
