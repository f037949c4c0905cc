"""Which series wins where in one family. The winner map and its sentence both come from here."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from paradnn.arrays import Flags, Floats
from paradnn.comparison.cells import Cells, Slice, make_cells, slice_of
from paradnn.comparison.pairing import pair
from paradnn.comparison.ranking import all_pairs, by_rank, rank_series, sides_of
from paradnn.comparison.sensitivity import sensitivity
from paradnn.comparison.verdict import Verdict, direction, noise_between
from paradnn.table.axes import is_numeric, numbers, varying_axes, without_skipped

MOST_TRIED_PAIRS = 6
_COLUMNS = ["_column", "_row", "winner", "lead", "clear", "variants", "runner_up"]


@dataclass(frozen=True)
class LeadMap:
    """`rows` are the variants behind the cells. `won` has `winners`, and whether each is `held`."""

    rows: pd.DataFrame
    cells: Cells
    slice: Slice
    won: pd.DataFrame


class Crossover(NamedTuple):
    """At the `fixed` values, `first` is faster up to `below` on `axis`, and `then` from `above`."""

    axis: str
    first: str
    below: str
    then: str
    above: str
    fixed: dict[str, Any]


def contested(table: pd.DataFrame) -> pd.DataFrame:
    """The rows of the variants that several series tried."""
    table = without_skipped(table)
    return table[table["variant_id"].duplicated(keep=False)]


def deciding_axes(table: pd.DataFrame) -> list[str]:
    """Those that move the speedup of the leaders, or else of the next pair that shares enough."""
    sides = sides_of(table)
    pairs = all_pairs(sides)
    for each in by_rank(pairs, rank_series(table, pairs))[:MOST_TRIED_PAIRS]:
        comparison = pair(sides[each.baseline], sides[each.other])
        if len(weights := sensitivity(comparison.pairs, "speedup")):
            return list(weights["axis"])
    return []


def cells_for(rows: pd.DataFrame, axes: list[str]) -> Cells:
    """Over the first two of the deciding `axes`, or of any others."""
    return make_cells(rows, list(dict.fromkeys([*axes, *varying_axes(rows)]))[:2])


def lead_map(rows: pd.DataFrame, cells: Cells) -> LeadMap:
    """Of the contested rows of one family."""
    is_timed = rows["step_seconds"].notna()
    is_shared = is_timed & (is_timed.groupby(rows["variant_id"]).transform("sum") > 1)
    chosen = slice_of(rows, cells, is_shared.to_numpy())
    used = cells.of(chosen.is_used)
    won = winners(rows[chosen.is_used], used)
    won = won.assign(held=chosen.holds_cells(cells, won))
    return LeadMap(rows[chosen.is_used], used, chosen, won)


def winners(table: pd.DataFrame, cells: Cells) -> pd.DataFrame:
    """Per cell: the fastest series and its `lead` over the next, on the variants they all finished.

    `lead` is empty where the winner alone finished anything and another series failed. A cell
    that only one series tried has no winner. `clear` says that the lead exceeds the noise floors.
    """
    (variant, ids), (series, names) = (
        pd.factorize(table[column], sort=True) for column in ("variant_id", "series")
    )
    logs, floors = np.full((2, len(ids), len(names)), np.nan)
    logs[variant, series] = np.log(numbers(table["step_seconds"]))
    floors[variant, series] = numbers(table["noise_floor"])
    has_failed = np.zeros(logs.shape, dtype=bool)
    has_failed[variant, series] = table["status"] != "ok"
    found = []
    for number in np.unique(cells.numbers):
        own = np.unique(variant[cells.numbers == number])
        if outcome := _contest(list(names), logs[own], floors[own], has_failed[own]):
            found.append((*divmod(int(number), len(cells.y_labels)), *outcome))
    return pd.DataFrame(found, columns=_COLUMNS)


def _contest(
    names: list[str], logs: Floats, floors: Floats, has_failed: Flags
) -> tuple[str, float, bool, int, str | None] | None:
    """The arrays have a row for each variant of one cell, and a column for each series."""
    is_timed = ~np.isnan(logs)
    rivals = list(np.flatnonzero(is_timed.any(axis=0)))
    if len(rivals) == 1:
        alone = int((is_timed[:, rivals[0]] & has_failed.any(axis=1)).sum())
        return (names[rivals[0]], math.nan, True, alone, None) if alone else None
    # Each round drops the series that shares least, until some variant is common to the rest.
    while len(rivals) > 2 and not is_timed[:, rivals].all(axis=1).any():
        rivals.remove(min(rivals, key=lambda rival: is_timed[:, rival].sum()))
    shared = is_timed[:, rivals].all(axis=1)
    if not (rivals and shared.any()):
        return None
    means = logs[shared].mean(axis=0)
    first, second = sorted(rivals, key=means.__getitem__)[:2]
    lead = math.exp(means[second] - means[first])
    noise = noise_between(floors[shared, first], floors[shared, second])
    is_clear = direction(lead, 0, noise) != Verdict.TIE
    return names[first], lead, is_clear, int(shared.sum()), names[second]


def crossover(rows: pd.DataFrame, axes: list[str]) -> Crossover | None:
    """Along the line of two series' map on which the lead most evenly changes hands."""
    found = lead_map(rows, cells_for(rows, axes))
    if found.cells.merged or not found.slice.is_controlled:
        return None
    return max(_crossovers(found), key=lambda each: each[0], default=(0, None))[1]


def _crossovers(found: LeadMap) -> Iterator[tuple[int, Crossover]]:
    """Each with the cells on its smaller side. Only between the two sides may a cell be a tie."""
    cells = found.cells
    sides = [(cells.x, "_column", cells.x_labels), (cells.y, "_row", cells.y_labels)]
    for (axis, along, labels), (other, across, other_labels) in (sides, sides[::-1]):
        if axis is None or not is_numeric(found.rows[axis]):
            continue
        for place, line in found.won[found.won["held"]].sort_values(along).groupby(across):
            leaders = [w if clear else None for w, clear in line[["winner", "clear"]].to_numpy()]
            first, then = leaders[0], leaders[-1]
            before, after = leaders.count(first), leaders.count(then)
            ties = len(leaders) - before - after
            if not (first and then) or leaders != [first] * before + [None] * ties + [then] * after:
                continue
            ends = line.iloc[[before - 1, -after]]
            if ends["lead"].notna().all():
                below, above = (labels[n] for n in ends[along])
                fixed = ({other: other_labels[place]} if other else {}) | found.slice.fixed
                yield min(before, after), Crossover(axis, first, below, then, above, fixed)
