"""One look for every figure."""

import itertools
import math
import textwrap
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator
from matplotlib.typing import ColorType

from paradnn.arrays import Floats
from paradnn.figures import fonts
from paradnn.units import si

# For platforms. It is Okabe and Ito's, which stays distinct under common kinds of colour blindness.
PALETTE = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#F0E442", "#000000")
# For more names than that. Neighbours differ in hue, and a marker tells the rest apart.
WIDE_PALETTE = tuple(
    to_hex(mpl.colormaps[name](number))
    for name, numbers in (
        ("tab20", range(0, 20, 2)),
        ("tab20b", (*range(0, 20, 4), *range(2, 20, 4))),
        ("tab20", range(1, 20, 2)),
        ("tab20b", (*range(1, 20, 4), *range(3, 20, 4))),
    )
    for number in numbers
)
# For anything else, so that it is not taken for a platform. It is Paul Tol's muted one.
CATEGORIES = (
    "#332288",
    "#CC6677",
    "#117733",
    "#DDCC77",
    "#882255",
    "#44AA99",
    "#999933",
    "#AA4499",
)
MARKERS = ("o", "s", "^", "D", "v", "P", "X")
SEQUENTIAL = "viridis"
INK, GREY, FAINT = "#222222", "#777777", "#e4e4e4"
PANELS_PER_ROW = 3
LABEL_LENGTH = 44
LONGEST_NOTE = 600
LEGEND_LINE_INCHES = 0.19
# Beyond this many points a vector file holds them as an image.
VECTOR_POINTS = 500
# Beyond this many, those that would cover each other are drawn once.
DISTINCT_POINTS = 1000

_Name = TypeVar("_Name")
_RANKED: ContextVar[Sequence[str]] = ContextVar("ranked", default=())
_SETTINGS: Any = {
    # A `$` in a user's name is a dollar sign.
    "text.parse_math": False,
    "text.usetex": False,
    "font.size": 9,
    "axes.titlesize": 10,
    # No panel has ticks on top, so the search for a free place for its title can be saved.
    "axes.titley": 1.0,
    # A bold title would need a second font in each PDF, which takes a third of its time.
    "figure.titlesize": 12,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": FAINT,
    "legend.frameon": False,
    "figure.facecolor": "white",
    "savefig.dpi": 130,
    # Publishers refuse the default, Type 3.
    "pdf.fonttype": 42,
    "svg.fonttype": "none",
    "svg.hashsalt": "paradnn",
}


@contextmanager
def styled() -> Iterator[None]:
    """The style, whatever the caller's own settings. Also a decorator."""
    with mpl.rc_context():
        mpl.rcdefaults()
        mpl.rcParams.update(_SETTINGS)
        mpl.rcParams["font.family"] = fonts.families()
        yield


def short(text: object, length: int = LABEL_LENGTH) -> str:
    """Printable text of bounded length. The end stays, since it often tells two names apart."""
    plain = fonts.drawable("".join(c if c.isprintable() else " " for c in str(text)))
    if len(plain) <= length:
        return plain
    return f"{plain[: length * 3 // 5]}…{plain[-(length * 2 // 5 - 1) :]}"


def wrapped(text: object, width: int, lines: int = 2) -> str:
    return textwrap.fill(short(text, lines * width), width)


def colours(names: Iterable[_Name], palette: Sequence[str] = CATEGORIES) -> dict[_Name, str]:
    distinct = dict.fromkeys(names)
    return dict(
        zip(distinct, itertools.cycle(palette if len(distinct) <= len(palette) else WIDE_PALETTE))
    )


def platform_colours(names: Iterable[str]) -> dict[str, str]:
    return colours([*_RANKED.get(), *names], PALETTE)


@contextmanager
def ranked(series: Sequence[str]) -> Iterator[None]:
    """Within this, a series has the same colour in every figure, whichever others are in it."""
    token = _RANKED.set(series)
    try:
        yield
    finally:
        _RANKED.reset(token)


def markers(names: Iterable[_Name]) -> dict[_Name, str]:
    return dict(zip(dict.fromkeys(names), itertools.cycle(MARKERS)))


def panels(
    count: int, title: str, size: tuple[float, float] = (3.9, 3.6)
) -> tuple[Figure, list[Axes]]:
    """A titled figure with `count` panels, each about `size` inches."""
    columns = 2 if count == 4 else min(count, PANELS_PER_ROW)
    rows = math.ceil(count / columns)
    width = max(size[0] * columns, 6.4)
    figure = Figure(figsize=(width, size[1] * rows + 0.7), layout="constrained")
    figure.suptitle(wrapped(title, int(width * 10)))
    grid = list(figure.subplots(rows, columns, squeeze=False).flat)
    for spare in grid[count:]:
        spare.remove()
    return figure, grid[:count]


def legend(figure: Figure, entries: Sequence[tuple[Artist, str]], note: str = "") -> None:
    """A legend under the panels, where it covers no data. `note` travels with the figure."""
    note = textwrap.fill(short(note.strip(), LONGEST_NOTE), int(figure.get_figwidth() * 15))
    if entries or note:
        labels = [short(label, 2 * LABEL_LENGTH + 8) for _, label in entries]
        fits = max(int(figure.get_figwidth() / (0.075 * max(map(len, labels), default=0) + 0.5)), 1)
        # matplotlib drops a label that starts with an underscore.
        labels = [f" {label}" if label.startswith("_") else label for label in labels]
        handles = [handle for handle, _ in entries]
        place: Any = {"loc": "outside lower center", "ncols": fits, "title_fontsize": 8}
        figure.legend(handles, labels, title=note or None, **place)
        # The figure has room for two lines of it.
        lines = math.ceil(len(labels) / fits) + len(note.splitlines())
        figure.set_figheight(figure.get_figheight() + LEGEND_LINE_INCHES * max(lines - 2, 0))


def dot(colour: ColorType, marker: str = "o") -> Line2D:
    return Line2D([], [], color=colour, marker=marker, linestyle="")


def scatter(axes: Axes, x: Floats | pd.Series, y: Floats | pd.Series, **style: Any) -> None:
    """Points that get smaller and fainter as they get more."""
    many = len(x) > VECTOR_POINTS
    size, alpha = (2.5, 0.45) if many else (4.5, 0.8)
    if len(x) > DISTINCT_POINTS:
        x, y = _distinct_places(np.column_stack([x, y]).astype(float)).T
    axes.plot(x, y, linestyle="", markersize=size, alpha=alpha, mew=0, rasterized=many, **style)


def _distinct_places(points: Floats) -> Floats:
    """One of the points that lie within 2% of each other, which no logarithmic axis tells apart."""
    points = points[(points > 0).all(axis=1)]
    squares = np.round(np.log(points) / 0.02) @ (1, 2**20)
    return points[np.unique(squares, return_index=True)[1]]


def _log_ticks(axis: Axis, low: float, high: float, suffix: str = "") -> None:
    """Plain labels on a logarithmic axis, as many as its range has room for."""
    decades = math.log10(high / low)
    steps = (1,) if decades > 2.3 else (1, 2, 5) if decades > 0.8 else (1, 1.5, 2, 3, 5, 7)
    axis.set_major_locator(LogLocator(subs=steps, numticks=6 if decades > 2.3 else 12))
    axis.set_minor_locator(NullLocator())
    axis.set_major_formatter(
        FuncFormatter(lambda v, _: f"{v:g}{suffix}" if suffix else si(v).replace(" ", ""))
    )


def log_scale(axes: Axes, which: str, values: Collection[float], suffix: str = "") -> None:
    """Make the x or y axis logarithmic, with room around `values`."""
    limits = float(min(values)) / 1.6, float(max(values)) * 1.6
    axes.set(**{f"{which}scale": "log", f"{which}lim": limits})
    _log_ticks(axes.xaxis if which == "x" else axes.yaxis, *limits, suffix)
    axes.grid(True, axis=which)  # type: ignore[arg-type]
