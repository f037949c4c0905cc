"""Controlled comparisons: pairs of rows that differ in one thing, and what they say of a claim.

A comparison takes two tables whose rows pair up in order. Its effect is the first's `step_seconds`
over the second's, so a caller puts there whatever cost the claim is about.
"""

from dataclasses import dataclass
from enum import StrEnum

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment

from paradnn.comparison.sides import Timings
from paradnn.comparison.verdict import Speedup, Verdict, mean_speedup
from paradnn.table.axes import as_text, axes_of, numbers
from paradnn.table.noise import log_noise

# A claim is refuted if its effect is surely smaller than this.
LEAST_EFFECT = 1.1

Pairs = tuple[pd.DataFrame, pd.DataFrame]


class Outcome(StrEnum):
    HOLDS = "holds"
    DOES_NOT_HOLD = "does not hold"
    INCONCLUSIVE = "inconclusive"
    NOT_TESTED = "not tested"


@dataclass(frozen=True)
class Effect:
    """The geometric mean of some pairs' ratios, judged like any other speedup."""

    speedup: Speedup
    ratios: tuple[float, ...]

    @classmethod
    def of(cls, pairs: Pairs) -> "Effect | None":
        if pairs[0].empty:
            return None
        here, there = map(Timings.of, pairs)
        return cls(mean_speedup(("", ""), here, there), tuple(here.seconds / there.seconds))

    def is_at_least(self, least: float = LEAST_EFFECT) -> Outcome:
        """The outcome of the claim that the effect exists, and reaches `least`."""
        if self.speedup.interval is None:
            return Outcome.INCONCLUSIVE
        if self.speedup.interval[1] < least:
            return Outcome.DOES_NOT_HOLD
        is_shown = self.speedup.verdict == Verdict.FASTER and self.speedup.ratio >= least
        return Outcome.HOLDS if is_shown else Outcome.INCONCLUSIVE

    def is_below(self, most: float) -> Outcome:
        """The outcome of the opposite claim. A wide interval is no evidence for it."""
        opposites = {Outcome.HOLDS: Outcome.DOES_NOT_HOLD, Outcome.DOES_NOT_HOLD: Outcome.HOLDS}
        return opposites.get(self.is_at_least(most), Outcome.INCONCLUSIVE)


def costing(rows: pd.DataFrame, cost: pd.Series) -> pd.DataFrame:
    """`rows` with another cost in place of the step time, without those that lack it."""
    costs = numbers(cost)
    return rows.assign(step_seconds=costs)[costs > 0]


def per_flop(rows: pd.DataFrame) -> pd.DataFrame:
    """In one precision on one platform, a ratio of these is the inverse one of utilisations."""
    return costing(rows, 1 / rows["flops_per_second"].replace(0, np.nan))


def as_ratios(pairs: Pairs) -> pd.DataFrame:
    """The second's rows, each costing its pair's ratio, with the noise and warnings of both."""
    first, second = pairs
    noise = np.hypot(*(log_noise(numbers(side["noise_floor"])) for side in pairs))
    return second.assign(
        step_seconds=numbers(first["step_seconds"]) / numbers(second["step_seconds"]),
        noise_floor=np.expm1(noise),
        warnings=[f"{a};{b}" for a, b in zip(first["warnings"], second["warnings"], strict=True)],
    )


def _differing(rows: pd.DataFrame, *left_out: str) -> list[str]:
    axes = (axis for axis in axes_of(rows) if axis not in left_out)
    return [axis for axis in axes if rows[axis].nunique(dropna=False) > 1]


def _keys(rows: pd.DataFrame, axes: list[str]) -> pd.Series:
    keys = as_text(rows["family"])
    for axis in axes:
        keys = keys + " " + as_text(rows[axis])
    return keys


def along(rows: pd.DataFrame, axis: str) -> Pairs:
    """Of each set of rows that differ only in `axis`, those with its least and its most."""
    if axis not in rows:
        return rows.iloc[:0], rows.iloc[:0]
    rows = rows[rows[axis].notna()].sort_values(axis, kind="stable")
    keys = _keys(rows, _differing(rows, axis))
    rows, keys = rows[keys.duplicated(keep=False)], keys[keys.duplicated(keep=False)]
    lines = rows.set_axis(keys.to_numpy())
    least, most = (lines[~lines.index.duplicated(end)].sort_index() for end in ("first", "last"))
    return least.reset_index(drop=True), most.reset_index(drop=True)


def twins(first: pd.DataFrame, second: pd.DataFrame, *differing: str) -> Pairs:
    """The rows that agree in all axes but `differing`. Each row is in one pair at most."""
    axes = _differing(pd.concat([first, second]), *differing)
    sides = [side.set_axis(_keys(side, axes).to_numpy()) for side in (first, second)]
    here, there = (side[~side.index.duplicated()] for side in sides)
    shared = here.index.intersection(there.index)
    return here.loc[shared].reset_index(drop=True), there.loc[shared].reset_index(drop=True)


def nearest_in_work(first: pd.DataFrame, second: pd.DataFrame, most: int = 500) -> Pairs:
    """For models that share no axes: pairs whose steps have FLOPs as alike as can be."""
    first, second = (side.sort_values("variant_id").head(most) for side in (first, second))
    here, there = (np.log1p(np.nan_to_num(numbers(side["flops"]))) for side in (first, second))
    rows, partners = linear_sum_assignment((here[:, None] - there) ** 2)
    return first.iloc[rows], second.iloc[partners]


def joined(*all_pairs: Pairs) -> Pairs:
    first, second = (pd.concat(sides, ignore_index=True) for sides in zip(*all_pairs, strict=True))
    return first, second
