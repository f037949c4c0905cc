"""Every pair of series, and a ranking from them. Neither depends on the order of the runs."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.sparse.csgraph import connected_components

from paradnn.comparison.sides import Side
from paradnn.comparison.verdict import Speedup, Verdict, judge
from paradnn.table.axes import as_text
from paradnn.table.warnings import is_virtual


def dtypes_of(table: pd.DataFrame) -> dict[str, str]:
    """The precision of each series."""
    first = table.drop_duplicates("series")
    return dict(zip(first["series"], as_text(first["dtype"], "unknown precision"), strict=True))


def sides_of(table: pd.DataFrame) -> dict[str, Side]:
    """Each series as a side. `table` has a `series` column."""
    platforms = dict(list(table.groupby("platform")))
    return {
        name: Side(name, rows, platforms[rows["platform"].iloc[0]])
        for name, rows in table[~is_virtual(table)].groupby("series")
    }


def all_pairs(sides: Mapping[str, Side]) -> list[Speedup]:
    """The speedup of the faster one, for every two sides that have finished the same work."""
    found = (judge(*two) for two in itertools.combinations(sides.values(), 2))
    return [speedup.faster_first() for speedup in found if speedup]


def rank_series(table: pd.DataFrame, pairs: list[Speedup]) -> list[str]:
    """The series, the fastest first, by the speeds that best fit the conclusive pairs.

    Series that no chain of pairs connects cannot be ranked. The group with the most shared variants
    then comes first.
    """
    names = sorted(table["series"].unique())
    pairs = [each for each in pairs if each.is_conclusive]
    if not pairs:
        return names
    place = {name: number for number, name in enumerate(names)}
    design = np.zeros((len(pairs), len(names)))
    for row, each in zip(design, pairs, strict=True):
        row[[place[each.other], place[each.baseline]]] = 1, -1
    counts, leads = np.array([[each.count, np.log(each.ratio)] for each in pairs]).T
    weights = np.sqrt(counts)
    speeds = np.linalg.lstsq(design * weights[:, None], leads * weights, rcond=None)[0].round(9)
    _, groups = connected_components(design.T @ design)
    shared = np.bincount(groups, weights=counts @ np.abs(design))
    return [names[n] for n in np.lexsort((-speeds, groups, -shared[groups]))]


def by_rank(pairs: list[Speedup], ranked: list[str]) -> list[Speedup]:
    """The leader and its nearest rival first, then the next places, then the inconclusive."""

    def places(each: Speedup) -> list[int]:
        return sorted((ranked.index(each.other), ranked.index(each.baseline)), reverse=True)

    return sorted(pairs, key=lambda each: (not each.is_conclusive, places(each)))


@dataclass(frozen=True)
class Entry:
    """One without a chain of verdicts to the leader has no `rank`, and no `speed`."""

    series: str
    rank: int | None
    # As a share of the leader's.
    speed: float | None
    # Over the highest series above it that it has a verdict against.
    speedup: Speedup | None


def leaderboard(ranked: Sequence[str], pairs: Sequence[Speedup]) -> list[Entry]:
    """Each series against the fastest one that it can be compared with.

    `pairs` are the conclusive ones. A series that ties with the one above shares its rank.
    """
    speedups = {(s.other, s.baseline): s for pair in pairs for s in (pair, pair.reversed())}
    entries: list[Entry] = []
    for place, name in enumerate(ranked, 1):
        above = next((each for each in entries if (name, each.series) in speedups), None)
        speedup = speedups[name, above.series] if above else None
        if not entries and pairs:
            entries.append(Entry(name, 1, 1.0, None))
        elif above and speedup and above.speed:
            with_last = speedups.get((name, entries[-1].series))
            is_tie = with_last is not None and with_last.verdict == Verdict.TIE
            rank = (is_tie and entries[-1].rank) or place
            entries.append(Entry(name, rank, above.speed * speedup.ratio, speedup))
        else:
            entries.append(Entry(name, None, None, speedup))
    return entries
