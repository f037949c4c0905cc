"""Which of two sides is faster. Every verb, figure and sentence takes its verdict from here."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import stdtrit

from paradnn.arrays import Floats
from paradnn.comparison import score
from paradnn.comparison.sides import Side, Timings, pairing_keys
from paradnn.spec.axes import PLATFORM_AXES
from paradnn.stats import CONFIDENCE
from paradnn.table.axes import geometric_mean
from paradnn.table.noise import log_noise

# A verdict needs this many shared variants or workloads.
FEWEST_SHARED = 5


class Verdict(StrEnum):
    FASTER = "faster"
    SLOWER = "slower"
    TIE = "tie"
    INCONCLUSIVE = "inconclusive"


class Basis(StrEnum):
    """The equal work that two sides are compared on."""

    VARIANTS = "variants"
    # The workloads of `core`, each at each side's best batch size.
    WORKLOADS = "workloads"

    @property
    def singular(self) -> str:
        return self.removesuffix("s")


@dataclass(frozen=True)
class Speedup:
    """The speed of `other` as a multiple of the baseline's. Each pair has the baseline's first."""

    baseline: str
    other: str
    ratio: float
    # Half the width of the 95% interval, in logs. An inconclusive speedup has none.
    margin: float | None
    verdict: Verdict
    basis: Basis
    count: int
    dtypes: tuple[str, str]
    chips: tuple[str, str]

    @property
    def is_conclusive(self) -> bool:
        return self.verdict != Verdict.INCONCLUSIVE

    @property
    def interval(self) -> tuple[float, float] | None:
        if self.margin is None:
            return None
        return self.ratio / math.exp(self.margin), self.ratio * math.exp(self.margin)

    def has(self, name: str) -> bool:
        return name in (self.baseline, self.other)

    def reversed(self) -> "Speedup":
        opposites = {Verdict.FASTER: Verdict.SLOWER, Verdict.SLOWER: Verdict.FASTER}
        return replace(
            self,
            baseline=self.other,
            other=self.baseline,
            ratio=1 / self.ratio,
            verdict=opposites.get(self.verdict, self.verdict),
            dtypes=self.dtypes[::-1],
            chips=self.chips[::-1],
        )

    def over(self, baseline: str) -> "Speedup":
        return self if self.baseline == baseline else self.reversed()

    def faster_first(self) -> "Speedup":
        """With a ratio of at least 1, so that `other` is the faster."""
        return self if self.ratio >= 1 else self.reversed()


def judge(baseline: Side, other: Side, ignore: Sequence[str] = ()) -> Speedup | None:
    """The verdict on two sides, or None if they have finished nothing in common.

    It is on the workloads of `core` if both have climbed enough of them to the end, and otherwise
    on their shared variants. Two scores settle it if those are too few.
    """
    is_same_model = not set(ignore) - set(PLATFORM_AXES)
    rungs = [side.best_rungs for side in (baseline, other)] if is_same_model else []
    names, climbed = (baseline.name, other.name), None
    # A side with several setups would be judged by its best, and the variants pair like with like.
    if rungs and not (baseline.has_mixed_rungs or other.has_mixed_rungs):
        climbed = _on_workloads(names, *map(score.climbed, rungs))
    if climbed and climbed.count >= FEWEST_SHARED:
        return climbed
    shared = on_variants(baseline, other, ignore)
    has_enough = shared and shared.count >= FEWEST_SHARED
    if rungs and all(map(score.is_complete, rungs)) and not has_enough:
        return _on_workloads(names, *rungs)
    return shared or climbed


def on_variants(baseline: Side, other: Side, ignore: Sequence[str] = ()) -> Speedup | None:
    """Speedups in different precisions are different facts, so this is in the commonest."""
    keys = pairing_keys(baseline, other, ignore)
    partners = keys[1].get_indexer(keys[0])
    rows = np.flatnonzero(partners >= 0)
    here, there = baseline.timings.take(rows), other.timings.take(partners[rows])
    is_finished = ~np.isnan(here.seconds + there.seconds)
    if not is_finished.any():
        return None
    here, there = here.take(is_finished), there.take(is_finished)
    first, second = precisions(here.dtypes, there.dtypes)[0]
    chosen = (here.dtypes == first) & (there.dtypes == second)
    return mean_speedup((baseline.name, other.name), here.take(chosen), there.take(chosen))


def precisions(here: Iterable[str], there: Iterable[str]) -> list[tuple[str, str]]:
    """The two dtypes of some pairs, the commonest first, in one order for either baseline."""
    counts = Counter(zip(map(str, here), map(str, there), strict=True))
    return sorted(counts, key=lambda dtypes: (-counts[dtypes], sorted(dtypes)))


def mean_speedup(names: tuple[str, str], here: Timings, there: Timings) -> Speedup:
    """The geometric mean over paired variants. Its interval is for other variants like them."""
    ratios = here.seconds / there.seconds
    return _decide(names, here, there, geometric_mean(ratios), margin_of(ratios), Basis.VARIANTS)


def _on_workloads(names: tuple[str, str], *sides: pd.DataFrame) -> Speedup | None:
    """From each side's best rungs."""
    shared = set(sides[0]["workload"]) & set(sides[1]["workload"])
    if not shared:
        return None
    here, there = (best[best["workload"].isin(shared)] for best in sides)
    ratio = score.mean_rate(there).value / score.mean_rate(here).value
    margin = math.hypot(score.margin(here), score.margin(there))
    return _decide(names, Timings.of(here), Timings.of(there), ratio, margin, Basis.WORKLOADS)


def _decide(
    names: tuple[str, str], here: Timings, there: Timings, ratio: float, margin: float, basis: Basis
) -> Speedup:
    count = len(here.seconds)
    is_conclusive = count >= FEWEST_SHARED and not is_most(here.is_disturbed | there.is_disturbed)
    verdict = direction(ratio, margin, noise_between(here.noise_floors, there.noise_floors))
    return Speedup(
        *names,
        ratio,
        margin if is_conclusive else None,
        verdict if is_conclusive else Verdict.INCONCLUSIVE,
        basis,
        count,
        dtypes=(_listed(here.dtypes), _listed(there.dtypes)),
        chips=(_listed_counts(here.chips), _listed_counts(there.chips)),
    )


def direction(ratio: float, margin: float, noise: float) -> Verdict:
    """A tie is within the noise, or has 1 in its interval. `margin` and `noise` are in logs."""
    if abs(math.log(ratio)) <= max(margin, noise):
        return Verdict.TIE
    return Verdict.FASTER if ratio > 1 else Verdict.SLOWER


def noise_between(*floors: ArrayLike) -> float:
    """What noise alone can do to a ratio, in logs, from each side's noise floor or floors."""
    return math.hypot(*(float(np.max(log_noise(each))) for each in floors))


def is_most(flags: ArrayLike) -> bool:
    return bool(np.mean(np.asarray(flags, dtype=float)) > 0.5)


def margin_of(speedups: Floats) -> float:
    """Half the width of their geometric mean's 95% interval, in logs. One speedup gives 0."""
    count = len(speedups)
    if count < 2:
        return 0.0
    error = np.log(speedups).std(ddof=1) / np.sqrt(count)
    return float(stdtrit(count - 1, (1 + CONFIDENCE) / 2) * error)


def _listed(words: Iterable[str]) -> str:
    return " or ".join(sorted(set(words)))


def _listed_counts(counts: Floats) -> str:
    return " or ".join(f"{count:g}" for count in np.unique(counts[~np.isnan(counts)]))
