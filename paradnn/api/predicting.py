"""`predict` and `recommend`."""

from collections.abc import Mapping, Sequence

import pandas as pd

from paradnn.analysis.prediction.predict import predict_variants
from paradnn.analysis.prediction.recommend import GOALS, rank_platforms
from paradnn.analysis.sides import check_prices
from paradnn.analysis.table import to_table
from paradnn.api.common import Runs, announce, open_runs
from paradnn.errors import InputError, RunError, suggest
from paradnn.runner.helper import costs_of, open_sweep
from paradnn.spec.sweep import SweepLike, distinct
from paradnn.spec.variant import Variant
from paradnn.store.platforms import Results

MOST_MODELS = 50
LARGEST_BATCH = 2**20
_SHOWN = [
    *("step_seconds", "step_seconds_low", "step_seconds_high", "examples_per_second"),
    *("fits", "fit_probability", "extrapolated", "cv_error"),
]


def predict_table(table: pd.DataFrame, variants: Sequence[Variant]) -> pd.DataFrame:
    """Predictions with their costs. Each model's error and each refusal go to standard error."""
    if table.empty:
        raise RunError("The runs hold no records to learn from. Measure some with `paradnn run`.")
    notes: list[str] = []
    predicted = predict_variants(table, variants, lambda some: costs_of(some, announce), notes)
    for note in notes:
        announce(note)
    predicted.attrs["notes"] = notes
    return predicted


def predict_sweep(results: Results, sweep: SweepLike) -> pd.DataFrame:
    return predict_table(to_table(results.platforms), list(open_sweep(sweep)))


def _require_any(predicted: pd.DataFrame) -> pd.DataFrame:
    if predicted["step_seconds"].isna().all():
        raise RunError("There is too little data to predict any of these variants.")
    return predicted


def predict(*runs: Runs, sweep: SweepLike) -> pd.DataFrame:
    """Each variant's step time on each platform of the runs, with a 90% interval.

    Also `fits`, `extrapolated` and `cv_error`, the model's median error on records it did not see.
    Rows are empty where there is too little data, and `attrs["notes"]` says why.
    """
    predicted = _require_any(predict_sweep(open_runs(runs), sweep))
    return predicted[
        [*predicted.columns[: predicted.columns.get_loc("params")], *_SHOWN, "params", "flops"]
    ]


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
    predicted = _require_any(predict_table(table, variants))
    names = {v.id: str(v.having(batch_size=None, dtype="auto", devices=1)) for v in variants}
    predicted["model"] = predicted["variant_id"].map(names)
    predicted["asked"] = predicted["variant_id"].isin({variant.id for variant in asked})
    predicted["in_range"] = predicted["batch_size"].between(min(batches), max(batches))
    return rank_platforms(predicted, table, by.lower(), checked)
