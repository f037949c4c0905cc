"""Which of several series wins where, and where a lead changes hands."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from paradnn.analysis.axes import finished, numbers
from paradnn.analysis.cells import Cells
from paradnn.analysis.validity import LEAST_NOISE_FLOOR

# A change of lead is reported only with this many variants on each side of it.
FEWEST_PER_SIDE = 2


def winners(table: pd.DataFrame, cells: Cells) -> pd.DataFrame:
    """Per cell: the fastest series and its `lead` over the next, on the variants they all finished.

    `lead` is empty where the winner alone finished anything and another series failed. A cell
    that only one series tried has no winner. `clear` says that the lead exceeds the noise floors.
    """
    columns = ["series", "variant_id", "status", "step_seconds", "noise_floor"]
    found = []
    for (column, row), cell in cells.place(table[columns]).groupby(["_column", "_row"]):
        if outcome := _contest(cell):
            found.append({"_column": column, "_row": row, **outcome})
    return pd.DataFrame(found, columns=["_column", "_row", "winner", "lead", "clear", "variants"])


def _contest(cell: pd.DataFrame) -> dict[str, Any] | None:
    """One row of `winners`, for any variants."""
    done = finished(cell)
    if done.empty:
        return None
    times = done.pivot(index="variant_id", columns="series", values="step_seconds")
    if times.shape[1] == 1:
        failed = cell.loc[(cell["status"] != "ok") & (cell["series"] != times.columns[0])]
        shared = int(failed["variant_id"].drop_duplicates().isin(times.index).sum())
        alone = {"winner": times.columns[0], "lead": np.nan, "clear": True, "variants": shared}
        return alone if shared else None
    # Each round drops the series that shares least, until some variant is common to the rest.
    while times.shape[1] > 2 and times.dropna().empty:
        times = times.drop(columns=times.count().idxmin())
    times = times.dropna()
    if times.empty:
        return None
    ranked = np.log(times).mean().sort_values(kind="stable")
    lead = float(ranked.iloc[1] - ranked.iloc[0])
    floors = done.groupby("series")["noise_floor"].max().fillna(LEAST_NOISE_FLOOR)[ranked.index[:2]]
    clear = lead > float(np.hypot(*np.log1p(floors)))
    return {"winner": ranked.index[0], "lead": np.exp(lead), "clear": clear, "variants": len(times)}


class Crossover(NamedTuple):
    """One side leads up to `below`, and the opposite one from `above` on."""

    below: Any
    above: Any
    other_leads_above: bool


def crossover(pairs: pd.DataFrame, axis: str) -> Crossover | None:
    """Where the geometric mean speedup crosses 1 along a numeric axis, if it does so just once."""
    by_value = pd.Series(np.log(numbers(pairs["speedup"])), index=pairs.index).groupby(pairs[axis])
    ahead, sizes = (by_value.mean() > 0), by_value.size()
    changes = np.flatnonzero(np.diff(ahead.to_numpy(dtype=int)))
    if len(changes) != 1:
        return None
    cut = changes[0] + 1
    if min(sizes.iloc[:cut].sum(), sizes.iloc[cut:].sum()) < FEWEST_PER_SIDE:
        return None
    return Crossover(ahead.index[cut - 1], ahead.index[cut], bool(ahead.iloc[cut]))
