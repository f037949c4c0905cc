"""Achieved rate against arithmetic intensity, under the roofs."""

from collections.abc import Collection
from typing import Literal

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from paradnn.costs.seconds import BOUNDS
from paradnn.figures import style
from paradnn.figures.chart import Chart, NothingToDraw, pick
from paradnn.figures.colouring import by_axis, require_axis
from paradnn.figures.landmarks import mark_landmarks
from paradnn.spec.families import LANDMARKS
from paradnn.table.axes import axes_of, finished, numbers, with_series
from paradnn.text.wording import BOUND_NAMES, listing, peak_name
from paradnn.units import si

# A rate and a bandwidth. A bandwidth of 0 is unknown.
Roof = tuple[float, float]

_ROOFS: dict[str, Literal["-", "--"]] = {"peak": "-", "ceiling": "--"}
_ROOF_COLUMNS = [f"{roof}_{work}_per_second" for roof in _ROOFS for work in ("flops", "bytes")]
_UTILISATIONS = ("bandwidth_utilization", "utilization")
_MARKERS = dict(zip(BOUNDS, style.MARKERS, strict=False)) | {"unknown": "X"}


@style.styled()
def roofline(table: pd.DataFrame, platform: str | None = None, color: str | None = None) -> Chart:
    """A panel per family, for one platform or with all of them overlaid.

    A last panel has the two utilisations. `color` is an axis to colour the points by.
    """
    table = with_series(table)
    palette = style.platform_colours(table["series"].unique())
    if platform is not None:
        _, table = pick(table, "series", platform)
    points = finished(table).reset_index(drop=True)
    points = points[(numbers(points["flops"]) > 0) & (numbers(points["bytes"]) > 0)]
    if points.empty:
        raise NothingToDraw(
            f"There is no roofline of {', '.join(table['series'].unique())}: no finished variant "
            "has known FLOPs and bytes. Finish some, or import them with --dtype."
        )
    points = points.assign(
        intensity=numbers(points["flops"]) / numbers(points["bytes"]),
        bound=points["bound"].fillna("unknown"),
    )
    names = points["series"].unique().tolist()
    overlaid = len(names) > 1
    labels, fills = (
        (points["series"], palette) if overlaid else (points["bound"], style.colours(_MARKERS))
    )
    if color is not None:
        labels, fills = by_axis(points, color := require_axis(color, points))

    # Colours alone cannot tell so many platforms apart, so the markers no longer show the bound.
    is_crowded = overlaid and color is None and len(palette) > len(style.PALETTE)
    own_markers = style.markers(palette)

    def draw(axes: Axes, rows: pd.DataFrame, x: str, y: str) -> None:
        for (label, bound), group in rows.groupby(
            [labels[rows.index].rename("_label"), "bound"], sort=False
        ):
            marker = own_markers[label] if is_crowded else _MARKERS[bound]
            style.scatter(axes, group[x], group[y], color=fills[label], marker=marker)

    roofs = {name: roofs_of(rows) for name, rows in points.groupby("series", sort=False)}
    every_roof = [roof for found in roofs.values() for roof in found.values()]

    families = list(points.groupby("family", sort=False))
    title = "Rooflines, overlaid" if overlaid else f"Roofline of {names[0]}"
    rated = points[(points[list(_UTILISATIONS)] > 0).all(axis="columns")]
    # Shares of a measured ceiling do not compare with those of a published peak.
    is_of_ceiling = rated["peak_source"].isin(["measured"])
    left_out = [] if is_of_ceiling.all() else rated.loc[is_of_ceiling, "series"].unique().tolist()
    rated = rated[~is_of_ceiling] if left_out else rated
    figure, grid = style.panels(len(families) + (1 if len(rated) else 0), title)
    if len(rated):
        percent = rated.assign(**{name: 100 * rated[name] for name in _UTILISATIONS})
        _frame_utilisations(grid[-1], percent)
        draw(grid[-1], percent, *_UTILISATIONS)
    for axes, (family, rows) in zip(grid, families, strict=False):
        frame_roofline(axes, style.short(family), points, every_roof)
        draw(axes, rows, "intensity", "flops_per_second")
        for name in rows["series"].unique():
            draw_roofs(axes, roofs[name], palette[name] if overlaid else style.INK)
        if family == LANDMARKS:
            mark_landmarks(axes, points, "intensity", "flops_per_second")

    entries = [
        (Line2D([], [], color=palette[name], linewidth=4), name) for name in names if overlaid
    ]
    if is_crowded:
        entries = [(style.dot(palette[name], own_markers[name]), name) for name in names]
    if color is not None:
        entries += [(style.dot(fill), f"{color} {label}") for label, fill in fills.items()]
    for bound, marker in _MARKERS.items():
        if not is_crowded and (points["bound"] == bound).any():
            handle = style.dot(style.GREY if overlaid or color else fills[bound], marker)
            entries.append((handle, BOUND_NAMES.get(bound, "bound unknown")))
    for roof, dashes in _ROOFS.items():
        if any(roof in found for found in roofs.values()):
            label = "peak" if roof == "peak" else "measured ceiling"
            if not overlaid:
                rate, bandwidth = roofs[names[0]][roof]
                label += f": {si(rate, 'FLOP/s')}" + (
                    f", {si(bandwidth, 'B/s')}" if bandwidth else ""
                )
            entries.append((Line2D([], [], color=style.INK, linestyle=dashes), label))
    note = f"The last panel leaves out {listing(left_out)}, for which no peak is published."
    style.legend(figure, entries, note if left_out else "")

    shown = ["series", "variant_id", "family", *axes_of(points), "intensity", "flops_per_second"]
    return Chart(
        figure,
        points[[*shown, *_UTILISATIONS, "bound", *_ROOF_COLUMNS, "peak_source"]],
        _caption(roofs),
    )


def _frame_utilisations(axes: Axes, percent: pd.DataFrame) -> None:
    for which, name in zip("xy", _UTILISATIONS, strict=True):
        style.log_scale(axes, which, [100, *percent[name].agg(["min", "max"])], "%")
    axes.axhline(100, color=style.INK, linewidth=1.2)
    axes.axvline(100, color=style.INK, linewidth=1.2)
    axes.set_title(f"Share of the {peak_name(percent['peak_source'].iloc[0])}")
    axes.set(xlabel="Bandwidth", ylabel="Arithmetic")


def roofs_of(rows: pd.DataFrame) -> dict[str, Roof]:
    """Those that are known, of the peak and the measured ceiling."""
    best = rows[_ROOF_COLUMNS].max().fillna(0)
    found = {
        roof: (best[f"{roof}_flops_per_second"], best[f"{roof}_bytes_per_second"])
        for roof in _ROOFS
        if best[f"{roof}_flops_per_second"]
    }
    if (rows["peak_source"] == "measured").all() and "ceiling" in found:
        found.pop("peak", None)
    return found


def frame_roofline(axes: Axes, title: str, points: pd.DataFrame, roofs: Collection[Roof]) -> None:
    """Labels, and logarithmic axes with room for the points and the roofs."""
    ridges = [rate / bandwidth for rate, bandwidth in roofs if bandwidth]
    style.log_scale(axes, "x", [*points["intensity"].agg(["min", "max"]), *ridges])
    rates = [rate for rate, _ in roofs]
    style.log_scale(axes, "y", [*points["flops_per_second"].agg(["min", "max"]), *rates])
    axes.set(title=title, xlabel="Arithmetic intensity (FLOP/byte)")
    axes.set_ylabel("Achieved rate (FLOP/s)")


def draw_roofs(axes: Axes, roofs: dict[str, Roof], colour: str = style.INK) -> None:
    left, right = axes.get_xlim()
    for roof, (rate, bandwidth) in roofs.items():
        x = np.array([left, rate / bandwidth if bandwidth else left, right])
        y = np.minimum(rate, x * bandwidth) if bandwidth else np.full(3, rate)
        axes.plot(x, y, color=colour, linestyle=_ROOFS[roof], linewidth=1.2)


def _caption(roofs: dict[str, dict[str, Roof]]) -> str:
    caption = (
        "Each point is a variant, and the lines are the roofs that no variant can pass. A point "
        "under the slope is limited by memory, and one under the flat part by arithmetic. Its "
        "marker shows what limits most of its step. Bytes are modelled, not measured."
    )
    if unknown := [name for name, found in roofs.items() if not found]:
        caption += f" No roof is drawn for {', '.join(unknown)}: the peak is unknown."
        caption += " Give it with --peak-tflops."
    return caption
