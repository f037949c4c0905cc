"""Every pair of series, and a ranking from them. Neither depends on the order of the runs."""

import itertools
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.sparse.csgraph import connected_components

from paradnn.analysis.axes import as_text, finished
from paradnn.analysis.scaling import is_virtual
from paradnn.analysis.speedup import Comparison, pair, sampling_reach
from paradnn.analysis.validity import LEAST_NOISE_FLOOR
from paradnn.analysis.wording import against
from paradnn.units import counted


@dataclass(frozen=True)
class Pair:
    """Two series on the variants that both finished. `speedup` is at least 1."""

    faster: str
    slower: str
    speedup: float
    # Half the width of its 95% interval, in logs.
    reach: float
    count: int
    is_tie: bool
    # The faster one's first.
    dtypes: tuple[str, str]

    @property
    def basis(self) -> str:
        return f"{counted(self.count, 'shared variant')}, {against(*self.dtypes)}"

    @property
    def reversed_basis(self) -> str:
        """For a ratio of the slower one over the faster."""
        return f"{counted(self.count, 'shared variant')}, {against(*self.dtypes[::-1])}"

    def has(self, name: str) -> bool:
        return name in (self.faster, self.slower)


def dtypes_of(table: pd.DataFrame) -> dict[str, str]:
    """The precision of each series."""
    first = table.drop_duplicates("series")
    return dict(zip(first["series"], as_text(first["dtype"], "unknown precision"), strict=True))


def all_pairs(table: pd.DataFrame) -> list[Pair]:
    """Those that share a finished variant. `table` has a `series` column."""
    done = finished(table[~is_virtual(table)])
    logs = np.log(done.pivot(index="variant_id", columns="series", values="step_seconds"))
    floors = done.groupby("series")["noise_floor"].max().fillna(LEAST_NOISE_FLOOR)
    dtypes, found = dtypes_of(done), []
    for first, second in itertools.combinations(sorted(logs.columns), 2):
        leads = (logs[second] - logs[first]).dropna().to_numpy()
        if not len(leads):
            continue
        faster, slower = (first, second) if leads.mean() >= 0 else (second, first)
        lead, reach = abs(leads.mean()), sampling_reach(np.exp(leads))
        noise = np.hypot(np.log1p(floors[first]), np.log1p(floors[second]))
        # A few variants give a wide interval even if one side wins them all by far.
        is_split = lead <= reach and leads.min() < 0 < leads.max()
        precisions = dtypes[faster], dtypes[slower]
        is_tie = bool(lead <= noise or is_split)
        found.append(
            Pair(faster, slower, float(np.exp(lead)), reach, len(leads), is_tie, precisions)
        )
    return found


def ranking(table: pd.DataFrame, pairs: list[Pair]) -> list[str]:
    """The series, the fastest first, by the speeds that best fit all the pairs' speedups.

    Series that no chain of pairs connects cannot be ranked. The group with the most shared variants
    then comes first.
    """
    names = sorted(table["series"].unique())
    if not pairs:
        return names
    place = {name: number for number, name in enumerate(names)}
    design = np.zeros((len(pairs), len(names)))
    for row, each in zip(design, pairs, strict=True):
        row[[place[each.faster], place[each.slower]]] = 1, -1
    counts, leads = np.array([[each.count, np.log(each.speedup)] for each in pairs]).T
    weights = np.sqrt(counts)
    speeds = np.linalg.lstsq(design * weights[:, None], leads * weights, rcond=None)[0].round(9)
    _, groups = connected_components(design.T @ design)
    shared = np.bincount(groups, weights=counts @ np.abs(design))
    return [names[n] for n in np.lexsort((-speeds, groups, -shared[groups]))]


def by_rank(pairs: list[Pair], ranked: list[str]) -> list[Pair]:
    """The leader's pair with its nearest rival first, then those among the next places."""

    def places(each: Pair) -> list[int]:
        return sorted((ranked.index(each.faster), ranked.index(each.slower)), reverse=True)

    return sorted(pairs, key=places)


def compare_pair(table: pd.DataFrame, each: Pair) -> Comparison:
    """Variant by variant, with the slower series as the baseline."""
    slower, faster = (table[table["series"] == name] for name in (each.slower, each.faster))
    here, there = (
        table.loc[table["platform"] == side["platform"].iloc[0], "variant_id"]
        for side in (slower, faster)
    )
    return pair(slower, faster, (each.slower, each.faster), (here, there))
