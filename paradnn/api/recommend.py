"""`paradnn.recommend`."""

from collections.abc import Mapping

import pandas as pd

from paradnn.analysis.prediction.recommend import GOALS, rank_platforms
from paradnn.analysis.sides import check_prices
from paradnn.analysis.table import to_table
from paradnn.api.common import Runs, open_runs
from paradnn.api.predict import predict_table, require_predictions
from paradnn.errors import InputError, suggest
from paradnn.spec.sweep import SweepLike, distinct
from paradnn.workers.cpu_tasks import open_sweep

MOST_MODELS = 50


LARGEST_BATCH = 2**20


def recommend(
    *runs: Runs, sweep: SweepLike, by: str = "throughput", prices: Mapping[str, float] | None = None
) -> pd.DataFrame:
    """Rank the runs' platforms for each model of a sweep, `by` throughput, cost or energy.

    A platform is ranked at the best of the sweep's batch sizes that fits. `efficient_batch`
    also tries the powers of two in the measured range, and `largest_batch` those up to 2**20.
    `larger_may_fit` says that no larger one is known to be too large.
    `tied_with` names the platforms whose 90% intervals overlap its own.
    """
    if by.lower() not in GOALS:
        raise InputError(f"--by: unknown goal {by!r}. {suggest(by, GOALS)}")
    asked = list(open_sweep(sweep))
    table = to_table(open_runs(runs).platforms)
    checked = check_prices(prices, table["platform"].unique().tolist())
    if by.lower() == "cost" and not checked:
        raise InputError("--by cost needs prices. Give each as --price PLATFORM=DOLLARS, per hour.")
    models = list(distinct(variant.having(batch_size=None) for variant in asked))
    if len(models) > MOST_MODELS:
        raise InputError(
            f"The sweep has {len(models):,} models, "
            f"and a recommendation is for up to {MOST_MODELS}. "
            "Narrow it, or see them all with `paradnn predict`."
        )
    batches = table["batch_size"].tolist() or [1]
    scan = [2**n for n in range(LARGEST_BATCH.bit_length())]
    variants = list(
        distinct([*asked, *(m.having(batch_size=size) for m in models for size in scan)])
    )
    predicted = require_predictions(predict_table(table, variants))
    names = {v.id: str(v.having(batch_size=None, dtype="auto", devices=1)) for v in variants}
    predicted["model"] = predicted["variant_id"].map(names)
    predicted["asked"] = predicted["variant_id"].isin({variant.id for variant in asked})
    predicted["in_range"] = predicted["batch_size"].between(min(batches), max(batches))
    return rank_platforms(predicted, table, by.lower(), checked)
