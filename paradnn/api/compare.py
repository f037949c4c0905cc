"""`compare`."""

from collections.abc import Mapping

import pandas as pd

from paradnn.analysis.compare import compare_sides
from paradnn.analysis.names import public_table
from paradnn.analysis.sides import Where, check_prices, choose_sides
from paradnn.analysis.speedup import SIDES
from paradnn.api.common import Runs, open_runs


def compare(
    baseline: Runs,
    other: Runs,
    *,
    where: Where | None = None,
    prices: Mapping[str, float] | None = None,
) -> pd.DataFrame:
    """One row per variant that finished on both sides, with its `speedup` and `verdict`.

    A speedup is the baseline's step time over the other's. `attrs["summary"]` holds the statistics,
    the failures and the warnings. `where` maps a column to a value for both sides, or to a pair of
    values, one for each. `prices` are dollars per hour, by platform name, `baseline` or `other`.
    """
    results = open_runs([baseline]), open_runs([other])
    notices = [notice for side in results for notice in side.notices]
    sides = choose_sides(results, where or {}, notices)
    names = dict.fromkeys([*SIDES, *(side.platform.name for side in sides)])
    pairs, summary = compare_sides(*sides, check_prices(prices, list(names)), notices)
    pairs = public_table(pairs)
    pairs.attrs["summary"] = summary
    return pairs
