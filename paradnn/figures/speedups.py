"""Speedups of one platform over another: against model size, and their distribution."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from paradnn.comparison.pairing import Comparison, comparisons
from paradnn.comparison.sensitivity import leading_axes
from paradnn.errors import InputError, suggest
from paradnn.figures import grid, style
from paradnn.figures.chart import Chart, NothingToDraw
from paradnn.figures.colouring import by_axis, require_axis
from paradnn.figures.landmarks import mark_landmarks
from paradnn.spec.families import LANDMARKS
from paradnn.table.axes import as_text, axes_of, geometric_mean, numbers, with_series
from paradnn.text.wording import against
from paradnn.units import counted


def _paired(table: pd.DataFrame) -> list[Comparison]:
    found = [comparison for comparison in comparisons(table) if len(comparison.pairs)]
    if not found:
        raise NothingToDraw("No variant finished on both the first platform and another.")
    return found


@style.styled()
def speedup_by_size(
    table: pd.DataFrame, platform: str | None = None, color: str | None = None
) -> Chart:
    """Speedup of `platform` against parameters, coloured by an axis (default: the leading one)."""
    by_name: dict[str, list[Comparison]] = {}
    for found in _paired(table):
        by_name.setdefault(found.other, []).append(found)
    if platform is None and len(by_name) == 1:
        platform = next(iter(by_name))
    if platform not in by_name:
        raise InputError(f"platform={platform!r} has no speedups. {suggest(platform, by_name)}")
    # Its families may be paired with different series of the first platform.
    baseline = " or ".join(part.baseline for part in by_name[platform])
    rows = pd.concat([part.rows for part in by_name[platform]], ignore_index=True)
    return draw_speedup_by_size(Comparison(baseline, platform, rows), color)


@style.styled()
def draw_speedup_by_size(comparison: Comparison, color: str | None = None) -> Chart:
    pairs = comparison.pairs[numbers(comparison.pairs["params"]) > 0]
    if pairs.empty:
        raise NothingToDraw(
            f"No variant of known size finished on both {comparison.baseline} and "
            f"{comparison.other}. Import them with a params column."
        )
    color = color and require_axis(color, pairs)
    families = list(pairs.groupby("family", sort=False))
    figure, panels = style.panels(len(families), pair_label(comparison), (4.4, 3.6))
    for axes, (family, rows) in zip(panels, families, strict=True):
        style.log_scale(axes, "x", numbers((pairs if family == LANDMARKS else rows)["params"]))
        style.log_scale(axes, "y", [1, *pairs["speedup"].agg(["min", "max"])], "×")
        axes.axhline(1, color=style.INK, linewidth=0.8)
        chosen = [color] if color in axes_of(rows) else leading_axes(rows, "speedup", 1)
        _coloured_points(axes, rows, [] if family == LANDMARKS else chosen)
        axes.set(xlabel="Parameters (count)", ylabel="Speedup (×)")
        axes.set_title(f"{style.short(family)}\n{counted(len(rows), 'variant')}, {_dtypes(rows)}")
        if family == LANDMARKS:
            mark_landmarks(axes, pairs, "params", "speedup")
    caption = f"Above the line {comparison.other} is faster, and below it {comparison.baseline}."
    shown = ["variant_id", "family", *axes_of(pairs), "params", "speedup", "speedup_per_chip"]
    data = pairs[[*shown, "verdict"]].assign(baseline=comparison.baseline, other=comparison.other)
    return Chart(figure, data, caption)


def pair_label(comparison: Comparison) -> str:
    return f"{style.short(comparison.other, 30)} over {style.short(comparison.baseline, 30)}"


def pair_looks(found: list[Comparison]) -> dict[tuple[str, str], dict[str, Any]]:
    """Filled with the other's colour. Several baselines are told apart by a hatching."""
    palette = style.platform_colours(name for c in found for name in (c.baseline, c.other))
    hatch = "///" if len({c.baseline for c in found}) > 1 else None
    return {
        (c.other, c.baseline): {
            "facecolor": palette[c.other],
            "edgecolor": palette[c.baseline],
            "linewidth": 0,
            "hatch": hatch,
        }
        for c in found
    }


def _dtypes(pairs: pd.DataFrame) -> str:
    sides = (as_text(pairs[f"{side}_dtype"], "unknown") for side in ("other", "baseline"))
    return against(*(" or ".join(side.unique()) for side in sides))


def _coloured_points(axes: Axes, rows: pd.DataFrame, chosen: list[str]) -> None:
    labels, palette = pd.Series("", rows.index), {"": style.CATEGORIES[0]}
    if chosen:
        labels, palette = by_axis(rows, chosen[0])
    for label, members in rows.groupby(labels):
        style.scatter(
            axes, numbers(members["params"]), members["speedup"], color=palette[label], marker="o"
        )
    if chosen:
        axes.legend(
            [style.dot(shade) for shade in palette.values()],
            [f" {style.short(label, 14)}" for label in palette],
            title=style.short(chosen[0], 16),
            loc="center left",
            bbox_to_anchor=(1, 0.5),
            fontsize=8,
            handletextpad=0,
        )


def speedup_distribution(table: pd.DataFrame) -> Chart:
    """A box per family and platform, of its speedups over the first platform."""
    return draw_speedup_distribution(table, _paired(table))


@style.styled()
def draw_speedup_distribution(table: pd.DataFrame, found: list[Comparison]) -> Chart:
    table = with_series(table)
    looks = pair_looks(found)
    groups = [
        (family, comparison, numbers(rows["speedup"]))
        for comparison in found
        for family, rows in comparison.pairs.groupby("family", sort=False)
    ]
    families = table["family"].unique().tolist()
    groups.sort(key=lambda group: families.index(group[0]))
    quantiles = {"min": 0, "lower_quartile": 25, "median": 50, "upper_quartile": 75, "max": 100}
    data = pd.DataFrame(
        {"family": family, "baseline": c.baseline, "other": c.other, "variants": len(speedups)}
        | {name: np.percentile(speedups, percent) for name, percent in quantiles.items()}
        | {"geomean": geometric_mean(speedups)}
        for family, c, speedups in groups
    )

    figure, (axes,) = style.panels(1, "Speedup by family", (6.4, 1.1 + 0.36 * len(groups)))
    style.log_scale(axes, "x", [1, data["min"].min(), data["max"].max()], "×")
    for place, box in enumerate(data.to_dict("records")):
        width = box["upper_quartile"] - box["lower_quartile"]
        axes.hlines(place, box["min"], box["max"], color=style.GREY, zorder=1)
        axes.barh(place, width, 0.6, box["lower_quartile"], **looks[box["other"], box["baseline"]])
        axes.vlines(box["median"], place - 0.3, place + 0.3, color=style.INK)
        axes.plot(box["geomean"], place, marker="D", color="white", mec=style.INK, markersize=5)
    labels = [f"{style.short(family, 20)} (n={len(speedups):,})" for family, _, speedups in groups]
    axes.set_yticks(range(len(groups)), labels)
    axes.set(ylim=(len(groups) - 0.4, -0.6), xlabel="Speedup (×)")
    axes.axvline(1, color=style.INK, linewidth=0.8)
    entries = [
        grid.key(looks[c.other, c.baseline], f"{pair_label(c)} ({_dtypes(c.pairs)})") for c in found
    ]
    style.legend(figure, entries)
    caption = (
        "A box spans the quartiles, and its line the whole range. "
        "The bar is the median and the diamond the geometric mean."
    )
    return Chart(figure, data, caption)
