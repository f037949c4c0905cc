"""What a map's cells would be if the axes that it does not show were the same in all of them."""

import numpy as np
import pandas as pd

from paradnn.arrays import Floats
from paradnn.comparison.cells import Cells
from paradnn.comparison.sensitivity import SPARE_VARIANTS, axis_terms
from paradnn.table.axes import numbers


def adjusted(table: pd.DataFrame, cells: Cells, column: str, hidden: list[str]) -> Floats:
    """Each row's value at the average of the `hidden` axes, by a regression on logarithms.

    It is NaN where the data cannot tell, and where it would lie outside all that was measured.
    """
    logs = np.log(numbers(table[column].where(table[column] > 0)))
    if (effect := _effect_of(hidden, table, cells, logs)) is None:
        return np.full(len(table), np.nan)
    is_inside = (np.nanmin(logs) <= logs - effect) & (logs - effect <= np.nanmax(logs))
    return np.where(is_inside, np.exp(logs - effect), np.nan)


def _effect_of(hidden: list[str], table: pd.DataFrame, cells: Cells, logs: Floats) -> Floats | None:
    """For each row, what those axes add to `logs`."""
    known, terms = ~np.isnan(logs), axis_terms(table)
    columns = [values for (axis, _), values in terms.items() if axis in hidden]
    if not columns or known.sum() <= SPARE_VARIANTS:
        return None
    others = np.column_stack(columns)
    by_cell = pd.get_dummies(cells.numbers).to_numpy(dtype=float)
    shown = [values for (axis, _), values in terms.items() if axis not in hidden]
    # A level for each cell assumes least. With too few variants for that, the map's axes are lines.
    for base in (by_cell, np.column_stack([np.ones(len(table)), *shown])):
        design = np.column_stack([base, others])[known]
        rank, *parts = (np.linalg.matrix_rank(m) for m in (design, base[known], others[known]))
        if rank == sum(parts) and known.sum() >= rank + SPARE_VARIANTS:
            weights = np.linalg.lstsq(design, logs[known], rcond=None)[0]
            return np.asarray(others @ weights[base.shape[1] :])
    return None
