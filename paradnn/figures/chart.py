"""A figure together with its data and caption."""

import io
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from paradnn.errors import InputError, suggest
from paradnn.figures.style import styled
from paradnn.table.axes import with_series
from paradnn.table.encoding import to_csv


class NothingToDraw(InputError):
    """The table lacks what a figure needs. The message says what."""


@dataclass(frozen=True)
class Chart:
    """`figure` is a matplotlib figure, and `data` is what it shows."""

    figure: Figure
    data: pd.DataFrame
    caption: str

    @styled()
    def render(self, format: str = "png") -> bytes:
        """The figure as a `png`, `svg` or `pdf` file."""
        buffer = io.BytesIO()
        undated = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}.get(format)
        quick: Any = {"pil_kwargs": {"compress_level": 3}} if format == "png" else {}
        self.figure.savefig(buffer, format=format, metadata=undated, **quick)
        return buffer.getvalue()

    @styled()
    def save(self, stem: str | os.PathLike[str]) -> bytes:
        """Write STEM.png, STEM.svg, STEM.pdf and STEM.csv, and return the PNG."""
        # matplotlib would lay the figure out and draw it twice for each format.
        if layout := self.figure.get_layout_engine():
            layout.execute(self.figure)
            self.figure.set_layout_engine(None)
            _fix_labels(self.figure)
        png = self.render()
        Path(f"{stem}.png").write_bytes(png)
        for format in ("svg", "pdf"):
            Path(f"{stem}.{format}").write_bytes(self.render(format))
        Path(f"{stem}.csv").write_text(to_csv(self.data), encoding="utf-8")
        return png

    def _repr_png_(self) -> bytes:
        return self.render()


def _fix_labels(figure: Figure) -> None:
    """Each drawing would measure all tick labels again, to find the place of an axis's label."""
    for axes in figure.axes:
        for axis in (axes.xaxis, axes.yaxis):
            place = axis.label.get_transform().transform(axis.label.get_position())
            axis.set_label_coords(*axes.transAxes.inverted().transform(place))


def pick(table: pd.DataFrame, column: str, value: str | None) -> tuple[str, pd.DataFrame]:
    """The rows of one family or series. `value` may be left out if the table has only one."""
    table = with_series(table)
    present = table[column].unique().tolist()
    if not present:
        raise NothingToDraw("The table is empty.")
    if value is None and len(present) == 1:
        value = present[0]
    if value not in present:
        argument = "platform" if column == "series" else column
        raise InputError(f"{argument}={value!r} names no single one. {suggest(value, present)}")
    return str(value), table[table[column] == value]
