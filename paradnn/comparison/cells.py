"""A family's variants on a grid of two axes, with values merged until a sparse run fills it."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from paradnn.arrays import Flags, Indices
from paradnn.spec.axes import Value
from paradnn.table.axes import is_numeric, levels, varying_axes

FILLED_SHARE = 0.6
MOST_BINS = 10
FEWEST_BINS = 2
# The axes that a grid does not show are held fixed if that fills this share of its cells.
HELD_SHARE = 0.8


@dataclass(frozen=True)
class Cells:
    """`column` and `row` give each variant's cell. An axis of None has a single bin."""

    x: str | None
    y: str | None
    x_labels: list[str]
    y_labels: list[str]
    column: Indices
    row: Indices
    merged: bool

    @property
    def numbers(self) -> Indices:
        """Each variant's cell as one number."""
        return self.column * len(self.y_labels) + self.row

    def of(self, rows: Flags) -> "Cells":
        """The same grid for some rows of the table, given as a mask."""
        return replace(self, column=self.column[rows], row=self.row[rows])

    def place(self, table: pd.DataFrame) -> pd.DataFrame:
        """The table that these cells were made from, with each row's cell."""
        return table.assign(_column=self.column, _row=self.row)

    def label(self, summary: pd.DataFrame) -> pd.DataFrame:
        """A table of cells, with their positions replaced by the values that they hold."""
        named = {
            axis: [labels[index] for index in summary[position]]
            for axis, labels, position in (
                (self.x, self.x_labels, "_column"),
                (self.y, self.y_labels, "_row"),
            )
            if axis
        }
        rest = summary.drop(columns=["_column", "_row"])
        return pd.concat([pd.DataFrame(named, index=summary.index), rest], axis=1)


def make_cells(table: pd.DataFrame, axes: list[str]) -> Cells:
    """Cells over up to two axes."""
    x, y = [*axes, None, None][:2]
    values: list[list[Value]] = [levels(table[axis]) if axis else [""] for axis in (x, y)]
    ranks = [
        pd.Index(found, dtype=object).get_indexer(table[axis].astype(object)).clip(0)
        if axis
        else np.zeros(len(table), dtype=int)
        for axis, found in zip((x, y), values, strict=True)
    ]
    mergeable = [axis is not None and is_numeric(table[axis]) for axis in (x, y)]
    bins = [
        min(len(found), MOST_BINS) if merge else len(found)
        for found, merge in zip(values, mergeable, strict=True)
    ]
    while True:
        column, row = (ranks[n] * bins[n] // len(values[n]) for n in (0, 1))
        filled = len(np.unique(column * bins[1] + row))
        room = [n for n in (0, 1) if mergeable[n] and bins[n] > FEWEST_BINS]
        if filled >= FILLED_SHARE * bins[0] * bins[1] or not room:
            break
        bins[max(room, key=lambda n: bins[n])] -= 1
    labels = [_labels(found, count) for found, count in zip(values, bins, strict=True)]
    merged = bins != [len(found) for found in values]
    return Cells(x, y, labels[0], labels[1], column, row, merged)


def _labels(values: list[Value], count: int) -> list[str]:
    groups: list[list[Value]] = [[] for _ in range(count)]
    for rank, value in enumerate(values):
        groups[rank * count // len(values)].append(value)
    return [f"{group[0]}–{group[-1]}" if len(group) > 1 else str(group[0]) for group in groups]


@dataclass(frozen=True)
class Slice:
    """The variants that stand for each cell.

    In a sampled run, one cell may hold only deep models and its neighbour only shallow ones. So
    the `others`, which are the axes that the grid does not show, are `fixed` where that leaves
    enough. A cell with no such variant keeps all of its own, so that it does not look unmeasured.
    """

    others: list[str]
    fixed: dict[str, Any]
    is_held: Flags
    is_used: Flags

    @property
    def is_controlled(self) -> bool:
        """Whether the cells that are held differ in nothing but the grid's two axes."""
        return bool(self.fixed) or not self.others

    def holds(self, table: pd.DataFrame) -> Flags:
        return _has_values(table, self.fixed)

    def holds_cells(self, cells: Cells, summary: pd.DataFrame) -> pd.Series:
        """Which rows of a table of cells stand for the fixed values."""
        numbered = summary["_column"] * len(cells.y_labels) + summary["_row"]
        return numbered.isin(cells.numbers[self.is_held])


def slice_of(table: pd.DataFrame, cells: Cells, shown: Flags) -> Slice:
    """`shown` marks the rows that put a number into their cell."""
    others = [axis for axis in varying_axes(table) if axis not in (cells.x, cells.y)]
    fixed = {}
    if others and shown.any():
        fixed = _fullest_values(table.loc[shown, others], cells.numbers[shown])
    is_held = _has_values(table, fixed)
    is_spare = ~np.isin(cells.numbers, cells.numbers[is_held])
    return Slice(others, fixed, is_held, is_held | is_spare)


def _has_values(table: pd.DataFrame, values: dict[str, Any]) -> Flags:
    mask = np.ones(len(table), dtype=bool)
    for axis, value in values.items():
        mask &= (table[axis].isna() if value is None else table[axis].isin([value])).to_numpy()
    return mask


def _fullest_values(rows: pd.DataFrame, cell_numbers: Indices) -> dict[str, Any]:
    """Those that fill most cells, if they fill enough. Middling values win a tie."""
    values = {axis: pd.Index(levels(rows[axis]), dtype=object) for axis in rows}
    ranks = [values[axis].get_indexer(rows[axis].astype(object)) for axis in rows]
    filled = pd.Series(cell_numbers).groupby(ranks).nunique()
    places = filled.index.to_frame().to_numpy()
    middles = [(len(known) - 1) / 2 for known in values.values()]
    best = np.lexsort((np.abs(places - middles).sum(axis=1), -filled.to_numpy()))[0]
    if filled.iloc[best] < HELD_SHARE * len(np.unique(cell_numbers)):
        return {}
    return {
        axis: known[rank] if rank >= 0 else None
        for (axis, known), rank in zip(values.items(), places[best], strict=True)
    }


def summarise(table: pd.DataFrame, cells: Cells, values: list[str]) -> pd.DataFrame:
    """Per cell: how many variants finished, ran out of memory or failed otherwise, and medians."""
    status = table["status"]
    placed = cells.place(table[values]).assign(
        finished=status == "ok", out_of_memory=status == "oom", failed=~status.isin(["ok", "oom"])
    )
    rules = dict.fromkeys(values, "median") | dict.fromkeys(
        ("finished", "out_of_memory", "failed"), "sum"
    )
    return placed.groupby(["_column", "_row"], as_index=False).agg(rules)
