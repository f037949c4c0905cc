"""Keeping the axes that a map does not show from confounding its cells.

In a sampled run, one cell may hold only deep models and its neighbour only shallow ones. The other
axes are therefore held fixed where that fills the map, and adjusted for where it does not.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from paradnn.arrays import Flags, Floats, Indices
from paradnn.comparison.sensitivity import SPARE_VARIANTS, axis_terms
from paradnn.figures.cells import Cells
from paradnn.table.axes import describe_row, levels, numbers, varying_axes

# The other axes are held fixed if that keeps this share of the cells.
HELD_SHARE = 0.8


@dataclass(frozen=True)
class Control:
    """`table` has the same rows as before, and `note` says what was done."""

    table: pd.DataFrame
    note: str
    fixed: dict[str, Any] = field(default_factory=dict)

    def keeps(self, table: pd.DataFrame) -> Flags:
        """A mask of the rows that have the fixed values."""
        mask = np.ones(len(table), dtype=bool)
        for axis, value in self.fixed.items():
            mask &= table[axis].isin([value]).to_numpy()
        return mask


def control_values(table: pd.DataFrame, cells: Cells, values: list[str]) -> Control:
    """For a map of some positive columns of one series."""

    def adjusted() -> pd.DataFrame | None:
        columns = {}
        for name in values:
            logs = np.log(numbers(table[name].where(table[name] > 0)))
            if (effect := _effect_of_others(table, cells, logs)) is None:
                return None
            # No cell may claim more than was ever measured.
            columns[name] = np.exp(np.clip(logs - effect, np.nanmin(logs), np.nanmax(logs)))
        return table.assign(**columns)

    return _control(table, cells, (table["status"] == "ok").to_numpy(), adjusted)


def control_leads(table: pd.DataFrame, cells: Cells) -> Control:
    """For a map that compares the step times of several series."""
    is_timed = table["step_seconds"].notna()
    is_shared = is_timed & (is_timed.groupby(table["variant_id"]).transform("sum") > 1)

    def adjusted() -> pd.DataFrame | None:
        """Each series' lead over the one that shares most is what the other axes must not move."""
        anchor = table["series"] == table.loc[is_shared, "series"].mode().iloc[0]
        base = table["variant_id"].map(table[anchor].set_index("variant_id")["step_seconds"])
        seconds = numbers(table["step_seconds"])
        leads = np.log(seconds / numbers(base))
        for name in table.loc[is_shared & ~anchor, "series"].unique():
            own = (table["series"] == name).to_numpy()
            if (effect := _effect_of_others(table, cells, np.where(own, leads, np.nan))) is None:
                return None
            seconds = np.where(own, seconds / np.exp(effect), seconds)
        return table.assign(step_seconds=seconds)

    return _control(table, cells, is_shared.to_numpy(), adjusted)


def _others(table: pd.DataFrame, cells: Cells) -> list[str]:
    return [axis for axis in varying_axes(table) if axis not in (cells.x, cells.y)]


def _control(
    table: pd.DataFrame, cells: Cells, shown: Flags, adjusted: Callable[[], pd.DataFrame | None]
) -> Control:
    """`shown` marks the rows that put a number into their cell."""
    others = _others(table, cells)
    if not others:
        return Control(table, "No other axis varies among the measured variants.")
    rows = table[others].assign(_cell=_cell_numbers(cells))
    fixed, share = _fullest_slice(rows[shown] if shown.any() else rows, others)
    if share < HELD_SHARE and shown.any() and (found := adjusted()) is not None:
        note = (
            f"The variants differ in {', '.join(others)} from cell to cell, so the cells are "
            "adjusted to the average of those axes, by a regression on logarithms."
        )
        return Control(found, note)
    note = (
        f"The other axes are held fixed at {describe_row(pd.Series(fixed, dtype=object), others)}."
    )
    return Control(table, note, fixed)


def _cell_numbers(cells: Cells) -> Indices:
    return cells.column * len(cells.y_labels) + cells.row


def _fullest_slice(rows: pd.DataFrame, others: list[str]) -> tuple[dict[str, Any], float]:
    """The values of `others` that fill most cells, and their share. Middling values win a tie."""
    values = {axis: pd.Index(levels(rows[axis]), dtype=object) for axis in others}
    ranks = [values[axis].get_indexer(rows[axis].astype(object)) for axis in others]
    slices = rows["_cell"].groupby(ranks).nunique()
    places = slices.index.to_frame().to_numpy()
    middles = [(len(values[axis]) - 1) / 2 for axis in others]
    best = np.lexsort((np.abs(places - middles).sum(axis=1), -slices.to_numpy()))[0]
    fixed = {
        axis: values[axis][rank] if rank >= 0 else None
        for axis, rank in zip(others, places[best], strict=True)
    }
    return fixed, slices.iloc[best] / rows["_cell"].nunique()


def _effect_of_others(table: pd.DataFrame, cells: Cells, logs: Floats) -> Floats | None:
    """For each row, what its other axes add to `logs`. None if the data cannot tell."""
    known, hidden = ~np.isnan(logs), _others(table, cells)
    terms = axis_terms(table)
    columns = [values for (axis, _), values in terms.items() if axis in hidden]
    if not columns or known.sum() <= SPARE_VARIANTS:
        return None
    others = np.column_stack(columns)
    by_cell = pd.get_dummies(_cell_numbers(cells)).to_numpy(dtype=float)
    shown = [values for (axis, _), values in terms.items() if axis not in hidden]
    # A level for each cell assumes least. With too few variants for that, the map's axes are lines.
    for base in (by_cell, np.column_stack([np.ones(len(table)), *shown])):
        design = np.column_stack([base, others])[known]
        rank, *parts = (np.linalg.matrix_rank(m) for m in (design, base[known], others[known]))
        if rank == sum(parts) and known.sum() >= rank + SPARE_VARIANTS:
            weights = np.linalg.lstsq(design, logs[known], rcond=None)[0]
            return np.asarray(others @ weights[base.shape[1] :])
    return None
