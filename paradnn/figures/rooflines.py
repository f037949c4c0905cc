"""Achieved rate against arithmetic intensity, under the roofs."""

from typing import Literal

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from paradnn.analysis.axes import axes_of, finished, numbers, with_series
from paradnn.analysis.roofline import BOUNDS, OVERHEAD_BELOW
from paradnn.figures import style
from paradnn.figures.chart import Chart, NothingToDraw, pick
from paradnn.figures.landmarks import mark_landmarks
from paradnn.spec.families import LANDMARKS
from paradnn.units import si

_ROOFS: dict[str, Literal["-", "--"]] = {"peak": "-", "ceiling": "--"}
_ROOF_COLUMNS = [f"{roof}_{work}_per_second" for roof in _ROOFS for work in ("flops", "bytes")]
_MARKERS = dict(zip(BOUNDS, style.MARKERS, strict=False)) | {"unknown": "X"}


@style.styled()
def roofline(table: pd.DataFrame, platform: str | None = None) -> Chart:
    """A panel per family, for one platform or with all of them overlaid."""
    table = with_series(table)
    palette = style.colours(table["series"])
    if platform is not None:
        _, table = pick(table, "series", platform)
    points = finished(table)
    points = points[(numbers(points["flops"]) > 0) & (numbers(points["bytes"]) > 0)]
    if points.empty:
        raise NothingToDraw("No finished variant has known FLOPs and bytes, which need its dtype.")
    points = points.assign(
        intensity=numbers(points["flops"]) / numbers(points["bytes"]),
        bound=points["bound"].fillna("unknown"),
    )
    names = points["series"].unique().tolist()
    overlaid = len(names) > 1
    if not overlaid:
        palette = style.colours(_MARKERS)
    roofs = {name: _roofs(rows) for name, rows in points.groupby("series", sort=False)}
    every_roof = [roof for found in roofs.values() for roof in found.values()]
    ridges = [rate / bandwidth for rate, bandwidth in every_roof if bandwidth]

    families = list(points.groupby("family", sort=False))
    title = "Rooflines, overlaid" if overlaid else f"Roofline of {names[0]}"
    figure, grid = style.panels(len(families), title)
    for axes, (family, rows) in zip(grid, families, strict=True):
        span = style.log_scale(axes, "x", [*points["intensity"].agg(["min", "max"]), *ridges])
        rates = [*points["flops_per_second"].agg(["min", "max"]), *(r for r, _ in every_roof)]
        style.log_scale(axes, "y", rates)
        for (name, bound), group in rows.groupby(["series", "bound"], sort=False):
            look = {"color": palette[name if overlaid else bound], "marker": _MARKERS[bound]}
            style.scatter(axes, group["intensity"], group["flops_per_second"], **look)
        for name in rows["series"].unique():
            _draw_roofs(axes, roofs[name], span, palette[name] if overlaid else style.INK)
        axes.set(title=style.short(family), xlabel="Arithmetic intensity (FLOP/byte)")
        axes.set_ylabel("Achieved rate (FLOP/s)")
        if family == LANDMARKS:
            mark_landmarks(axes, points, "intensity", "flops_per_second")

    entries = [(style.dot(palette[name]), name) for name in names if overlaid]
    for bound, marker in _MARKERS.items():
        if (points["bound"] == bound).any():
            handle = style.dot(style.GREY if overlaid else palette[bound], marker)
            entries.append((handle, "bound unknown" if bound == "unknown" else f"{bound}-bound"))
    for roof, dashes in _ROOFS.items():
        if any(roof in found for found in roofs.values()):
            label = "peak" if roof == "peak" else "measured"
            if not overlaid:
                rate, bandwidth = roofs[names[0]][roof]
                label += f": {si(rate, 'FLOP/s')}" + (
                    f", {si(bandwidth, 'B/s')}" if bandwidth else ""
                )
            entries.append((Line2D([], [], color=style.INK, linestyle=dashes), label))
    style.legend(figure, entries)

    shown = ["series", "variant_id", "family", *axes_of(points), "intensity", "flops_per_second"]
    return Chart(figure, points[[*shown, "bound", *_ROOF_COLUMNS]], _caption(roofs))


def _roofs(rows: pd.DataFrame) -> dict[str, tuple[float, float]]:
    """The rate and bandwidth of each known roof. A bandwidth of 0 is unknown."""
    best = rows[_ROOF_COLUMNS].max().fillna(0)
    found = {
        roof: (best[f"{roof}_flops_per_second"], best[f"{roof}_bytes_per_second"])
        for roof in _ROOFS
        if best[f"{roof}_flops_per_second"]
    }
    if (rows["peak_source"] == "measured").all() and "ceiling" in found:
        found.pop("peak", None)
    return found


def _draw_roofs(
    axes: Axes, roofs: dict[str, tuple[float, float]], span: tuple[float, float], colour: str
) -> None:
    for roof, (rate, bandwidth) in roofs.items():
        x = np.array([span[0], rate / bandwidth if bandwidth else span[0], span[1]])
        y = np.minimum(rate, x * bandwidth) if bandwidth else np.full(3, rate)
        axes.plot(x, y, color=colour, linestyle=_ROOFS[roof], linewidth=1.2)


def _caption(roofs: dict[str, dict[str, tuple[float, float]]]) -> str:
    caption = (
        "Bytes are modelled, not measured: the operands and results of the matmuls, and the "
        "optimizer's traffic. A variant under a sloping roof is memory-bound and one under a flat "
        f"roof compute-bound, unless it reaches less than {OVERHEAD_BELOW:.0%} of that roof: then "
        "launches, element-wise work or poor tiling take most of its time, "
        "and it is overhead-bound."
    )
    if unknown := [name for name, found in roofs.items() if not found]:
        caption += f" No roof is drawn for {', '.join(unknown)}: the peak is unknown."
    return caption
