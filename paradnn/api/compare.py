"""`compare`."""

from collections.abc import Iterable, Mapping

import pandas as pd

from paradnn.analysis.compare import compare_sides
from paradnn.analysis.names import public_table
from paradnn.analysis.sides import Where, check_prices, choose_sides
from paradnn.analysis.speedup import SIDES
from paradnn.api.common import Runs, listed, open_runs
from paradnn.errors import InputError
from paradnn.store.platforms import Results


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
    `attrs["summary"]` holds the statistics, the failures, the warnings, and the `regressions` that
    fail `--gate`. `where` maps a column to a value for both sides, or to a pair of values, one for
    each. `prices` are dollars per hour, by platform name, `baseline` or `other`. Pairs may differ
    in the axes of `ignore`. With `predict`, the summary's `predicted` has the speedup on the
    variants that only one side tried, with the opposite side's times predicted.
    """
    results = [
        side if isinstance(side, pd.DataFrame) else open_runs([side]) for side in (baseline, other)
    ]
    notices = [notice for side in results if isinstance(side, Results) for notice in side.notices]
    sides = choose_sides(results, where or {}, notices)
    ignored = listed(ignore)
    if predict and ignored:
        raise InputError("--predict fills in the very same variants. Leave out it or --ignore.")
    names = dict.fromkeys([*SIDES, *(side.name for side in sides)])
    pairs, summary = compare_sides(*sides, check_prices(prices, list(names)), notices, ignored)
    if predict:
        # Imported late, since it loads scikit-learn.
        from paradnn.analysis.prediction.filled import filled_speedup

        summary["predicted"] = filled_speedup(sides[0].table, sides[1].table)
    pairs = public_table(pairs)
    pairs.attrs["summary"] = summary
    return pairs
