"""Two families on one platform: the axis that tells them apart, and where they cross."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from paradnn.comparison.pairing import WITHIN_NOISE, pair
from paradnn.comparison.sides import SIDES, Side, paired_axes
from paradnn.spec.axes import COMMON_AXES, Value
from paradnn.table.axes import as_text, axes_of, commonest, finished, is_numeric, numbers
from paradnn.table.encoding import plain_rows

# The columns that `with_ratios` adds, each with the column that it is the ratio of.
RATIOS = {"params_ratio": "params", "flops_ratio": "flops", "memory_ratio": "memory_bytes"}
# A side may have several of each, even where they are not paired on.
_SETUP = [f"{side}_{name}" for side in SIDES for name in ("family", "dtype", "devices")]


@dataclass(frozen=True)
class Crossing:
    """Between two measured values of the axis, the faster family changes."""

    before: float
    after: float
    # Where the two lines meet, on logarithmic axes.
    at: float
    other_wins_after: bool
    # Whether both of those differences are beyond the noise.
    is_clear: bool


@dataclass(frozen=True)
class Trend:
    """Pairs that differ only in `axis`, in its order. `fixed` has the other axes."""

    axis: str
    pairs: pd.DataFrame
    fixed: dict[str, Value]
    crossings: list[Crossing]


@dataclass(frozen=True)
class FamilyPair:
    """`rows` has both families' own rows of the trend's variants."""

    series: str
    baseline: str
    other: str
    trend: Trend
    rows: pd.DataFrame


def with_ratios(pairs: pd.DataFrame) -> pd.DataFrame:
    """Each is the other's figure over the baseline's."""
    known = {
        name: [pd.Series(numbers(pairs[f"{side}_{column}"])) for side in ("other", "baseline")]
        for name, column in RATIOS.items()
    }
    ratios = {name: (a / b).where((a > 0) & (b > 0)).to_numpy() for name, (a, b) in known.items()}
    return pairs.assign(**ratios)


def strongest_trend(pairs: pd.DataFrame, axes: list[str]) -> Trend | None:
    """Along the one of `axes` that moves the speedup most while the others are held fixed."""

    def spread(line: pd.DataFrame) -> float:
        return float(np.ptp(np.log(numbers(line["speedup"]))))

    axes = [axis for axis in axes if pairs[axis].notna().any()]
    lines = {}
    for axis in axes:
        if is_numeric(pairs[axis]) and (numbers(pairs[axis]) > 0).all():
            held = [each for each in (*axes, *_SETUP) if each != axis and each in pairs]
            groups = pairs.groupby([as_text(pairs[each]) for each in held])
            lines[axis] = [line for _, line in groups if len(line) > 1]
    moves = {axis: np.mean(list(map(spread, found))) for axis, found in lines.items() if found}
    if not moves:
        return None
    axis = max(moves, key=moves.__getitem__)
    line = max(lines[axis], key=lambda each: (len(each), spread(each))).sort_values(axis)
    (fixed,) = plain_rows(line.iloc[:1][[each for each in axes if each != axis]].dropna(axis=1))
    return Trend(axis, with_ratios(line), fixed, list(_crossings(line, axis)))


def _crossings(line: pd.DataFrame, axis: str) -> Iterator[Crossing]:
    """Within the noise the lines may cross many times, so only the two ends count as well."""
    x, y = np.log(numbers(line[axis])), np.log(numbers(line["speedup"]))
    is_clear = (line["verdict"] != WITHIN_NOISE).to_numpy()
    for start, end in itertools.pairwise(sorted({0, *np.flatnonzero(is_clear), len(line) - 1})):
        if y[start] * y[end] < 0:
            n = next(n for n in range(start, end) if y[n + 1] * y[start] <= 0)
            at = x[n] + (x[n + 1] - x[n]) * y[n] / (y[n] - y[n + 1])
            before, after = line[axis].iloc[[start, end]].tolist()
            clear = bool(is_clear[start] and is_clear[end])
            yield Crossing(before, after, float(np.exp(at)), bool(y[end] > 0), clear)


def family_pairs(series: str, table: pd.DataFrame) -> Iterator[FamilyPair]:
    """Each two families of a series that share an axis of their own, and some values on it."""
    families = dict(list(finished(table).groupby("family", sort=False)))
    own_axes = {name: set(axes_of(rows)) - set(COMMON_AXES) for name, rows in families.items()}
    for names in itertools.combinations(families, 2):
        if not (shared := own_axes[names[0]] & own_axes[names[1]]):
            continue
        tables = [_usual_rows(families[name], sorted(own_axes[name] - shared)) for name in names]
        sides = [Side(name, rows) for name, rows in zip(names, tables, strict=True)]
        pairs = pair(sides[0], sides[1], ["family"]).pairs
        if len(pairs) > 1 and (trend := strongest_trend(pairs, paired_axes(sides, ["family"]))):
            ids = {*trend.pairs["baseline_variant_id"], *trend.pairs["other_variant_id"]}
            both = pd.concat(tables)
            yield FamilyPair(series, *names, trend, both[both["variant_id"].isin(ids)])


def _usual_rows(rows: pd.DataFrame, axes: list[str]) -> pd.DataFrame:
    """Those with the commonest values of the axes that the opposite family lacks.

    An axis that follows from the shared ones, as a head's size does from the width, may vary.
    """
    shared = [as_text(rows[axis]) for axis in axes_of(rows) if axis not in axes]
    for axis in axes:
        if (rows.groupby(shared)[axis].nunique() > 1).any():
            rows = rows[rows[axis] == commonest(rows[axis])]
    return rows
