"""Estimated chips around a report's leading platform, as labelled bars."""

import textwrap
from typing import Any

import pandas as pd

from paradnn.comparison.estimated import estimate_speeds
from paradnn.comparison.ranking import dtypes_of
from paradnn.comparison.study import Study
from paradnn.comparison.verdict import Verdict
from paradnn.figures import grid, style
from paradnn.figures.chart import Chart, NothingToDraw
from paradnn.text.caveats import import_note
from paradnn.text.estimates import DISCLAIMER
from paradnn.text.speedups import setups_of, work_of
from paradnn.text.wording import against, faster_or_slower
from paradnn.units import counted

_ESTIMATED: dict[str, Any] = {"facecolor": "white", "edgecolor": style.GREY, "hatch": "////"}


@style.styled()
def draw_estimates(study: Study) -> Chart:
    baseline = study.series[0]
    data, palette = _speeds(study, baseline), style.platform_colours(study.series)
    title = f"Speed as a multiple of {style.short(baseline, 70)}"
    figure, (axes,) = style.panels(1, title, (6.4, 1.0 + 0.5 * len(data)))
    style.log_scale(axes, "x", [1, *data["speed"]], "×")
    labels = []
    for place, row in enumerate(data.itertuples()):
        look = _ESTIMATED if row.is_estimated else {"facecolor": palette[row.name]}
        axes.barh(place, row.speed - 1, 0.6, left=1, **look)
        verdict = "tie" if row.is_tie else "~" * row.is_estimated + faster_or_slower(row.speed)
        labels.append(f"{verdict}\n{textwrap.fill(row.basis, 36)}")
    axes.axvline(1, color=style.INK, linewidth=1.2)
    axes.set_yticks(range(len(data)), [style.wrapped(name, 22) for name in data["name"]])
    axes.set(ylim=(len(data) - 0.4, -0.6), xlabel="Speed (×)")
    right = axes.secondary_yaxis("right")
    right.set_yticks(range(len(data)), labels, fontsize=8)
    right.tick_params(length=0)
    right.spines["right"].set_visible(False)
    style.legend(figure, [grid.key(_ESTIMATED, "estimated, not measured")])
    caption = (
        f"Each hatched bar is one chip, on work that {baseline} finished. That work may be too "
        f"small to fill a larger chip. {DISCLAIMER}"
    )
    if (platform := study.platform_of(baseline)).header.caveat:
        caption += f" {import_note(platform)}"
    return Chart(figure, data, caption)


def _speeds(study: Study, baseline: str) -> pd.DataFrame:
    own = study.rows_of(baseline)
    if not (estimates := estimate_speeds(study.platform_of(baseline), own, study.chips)):
        raise NothingToDraw(
            f"No chip could be estimated on the variants of {baseline}: none finished with known "
            "FLOPs, or none would fit."
        )
    measured = (pair.over(baseline) for pair in study.conclusive_pairs if pair.has(baseline))
    rows = [
        (s.other, s.ratio, f"on {work_of(s)}, {setups_of(s)}", s.verdict == Verdict.TIE, False)
        for s in measured
    ]
    for each in estimates:
        work = counted(each.count, each.basis.singular)
        dtypes = against(each.dtype, dtypes_of(own)[baseline])
        basis = f"to a factor of {each.factor:.1f}, on {work}, {dtypes}"
        rows.append((each.chip, each.ratio, basis, False, True))
    data = pd.DataFrame(rows, columns=["name", "speed", "basis", "is_tie", "is_estimated"])
    return data.sort_values("speed", ascending=False).assign(baseline=baseline)
