"""Colouring points by the values of an axis."""

from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd

from paradnn.comparison.cells import make_cells
from paradnn.errors import InputError, suggest
from paradnn.figures import style
from paradnn.table.axes import axes_of, is_numeric
from paradnn.table.names import internal_column


def require_axis(color: str, table: pd.DataFrame) -> str:
    """The column of the axis that the argument `color` names."""
    if (axis := internal_column(color, table)) not in axes_of(table):
        raise InputError(f"color={color!r} is not an axis. {suggest(color, axes_of(table))}")
    return axis


def by_axis(table: pd.DataFrame, axis: str) -> tuple[pd.Series, dict[str, Any]]:
    """Each row's label, and each label's colour. Many sizes are merged into a few ranges."""
    known = table[table[axis].notna()]
    cells = make_cells(known, [axis])
    palette: dict[str, Any] = style.colours(cells.x_labels)
    if is_numeric(known[axis]):
        shades = mpl.colormaps[style.SEQUENTIAL](np.linspace(0, 0.92, len(palette)))
        palette = dict(zip(palette, map(tuple, shades), strict=True))
    labels = pd.Series([cells.x_labels[n] for n in cells.column], index=known.index, dtype=object)
    if len(known) < len(table):
        palette["none"] = style.GREY
    return labels.reindex(table.index, fill_value="none"), palette
