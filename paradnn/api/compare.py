"""`compare`."""

from collections.abc import Iterable, Mapping

import pandas as pd

from paradnn.api.common import Runs, listed, open_runs
from paradnn.api.comparison_summary import summarise, summarise_filled
from paradnn.api.sides import Where, check_prices, choose_sides
from paradnn.comparison.families import with_ratios
from paradnn.comparison.pairing import ALSO_PER_SIDE, pair
from paradnn.comparison.sides import SIDES, Side
from paradnn.errors import InputError, suggest
from paradnn.store.results import Results
from paradnn.table.axes import axes_of
from paradnn.table.names import internal_column, public_table
from paradnn.units import SECONDS_PER_HOUR


def compare(
    baseline: Runs | pd.DataFrame,
    other: Runs | pd.DataFrame,
    *,
    where: Where | None = None,
    prices: Mapping[str, float] | None = None,
    ignore: str | Iterable[str] = (),
    predict: bool = False,
) -> pd.DataFrame:
    """One row per variant that finished on both sides, with its `speedup` and `verdict`.

    A side is a run, or rows of `load`. A speedup is the baseline's step time over the other's.
    `attrs["summary"]` holds the `verdict`, statistics, warnings, and the `regressions` that
    fail `--gate`. `where` maps a column to a value for both sides, or to a pair of values, one for
    each. `prices` are dollars per hour, by platform name, `baseline` or `other`. Pairs may differ
    in the axes of `ignore`. With `family` among those, they pair on the axes that both have, and
    get the other's `params_ratio`, `flops_ratio` and `memory_ratio` over the baseline. With
    `predict`, the summary's `predicted` has the speedup on the variants that only one side tried,
    with the opposite side's times predicted.
    """
    results = [
        side if isinstance(side, pd.DataFrame) else open_runs([side]) for side in (baseline, other)
    ]
    notices = [notice for side in results if isinstance(side, Results) for notice in side.notices]
    by_family = "family" in listed(ignore)
    sides = dict(zip(SIDES, choose_sides(results, where or {}, notices, by_family), strict=True))
    ignored = [_ignored_axis(name, sides.values()) for name in listed(ignore)]
    if predict and ignored:
        raise InputError("--predict fills in the very same variants. Leave out it or --ignore.")
    platforms = {name: next(iter(side.table["platform"]), name) for name, side in sides.items()}
    checked = check_prices(prices, list(dict.fromkeys([*SIDES, *platforms.values()])))
    per_hour = {side: checked.get(side, checked.get(platforms[side])) for side in SIDES}

    comparison = pair(sides["baseline"], sides["other"], ignored)
    summary = summarise(comparison, sides, ignored, per_hour, notices)
    if predict:
        # Imported late, since it loads scikit-learn.
        from paradnn.comparison.filled import filled_speedup

        summary["predicted"] = summarise_filled(filled_speedup(*sides.values()))
    unlisted = [f"{side}_{name}" for side in SIDES for name in ALSO_PER_SIDE]
    pairs = comparison.pairs.drop(columns=[*unlisted, "own_axes"]).reset_index(drop=True)
    pairs = with_ratios(pairs) if by_family else pairs
    for side, price in per_hour.items():
        if price:
            rate = pairs[f"{side}_examples_per_second"]
            pairs[f"{side}_examples_per_dollar"] = rate * SECONDS_PER_HOUR / price
    pairs = public_table(pairs)
    pairs.attrs["summary"] = summary
    return pairs


def _ignored_axis(name: str, sides: Iterable[Side]) -> str:
    known = ["family", *dict.fromkeys(axis for side in sides for axis in axes_of(side.table))]
    axis = internal_column(name, pd.DataFrame(columns=known))
    if axis not in known:
        raise InputError(f"--ignore: unknown axis {name!r}. {suggest(name, known)}")
    return axis
