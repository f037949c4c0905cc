"""`paradnn.predict`."""

from collections.abc import Sequence

import pandas as pd

from paradnn.analysis.names import public_table
from paradnn.analysis.prediction.predict import predict_variants
from paradnn.analysis.table import to_table
from paradnn.api.common import Runs, announce, open_runs
from paradnn.errors import RunError
from paradnn.spec.sweep import SweepLike
from paradnn.spec.variant import Variant
from paradnn.store.platforms import Results
from paradnn.workers.cpu_tasks import costs_of, open_sweep

_SHOWN = [
    *("step_seconds", "step_seconds_low", "step_seconds_high", "examples_per_second"),
    *("fits", "fit_probability", "extrapolated", "cv_error", "tokens_per_second"),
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


def require_predictions(predicted: pd.DataFrame) -> pd.DataFrame:
    if predicted["step_seconds"].isna().all():
        raise RunError("There is too little data to predict any of these variants.")
    return predicted


def predict(*runs: Runs, sweep: SweepLike) -> pd.DataFrame:
    """Each variant's step time on each platform of the runs, with a 90% interval.

    Also `fits`, `extrapolated` and `cv_error`, the model's median error on records it did not see.
    Rows are empty where there is too little data, and `attrs["notes"]` says why.
    """
    predicted = require_predictions(predict_sweep(open_runs(runs), sweep))
    axes = predicted.columns[: predicted.columns.get_loc("params")]
    return public_table(predicted[[*axes, *_SHOWN, "params", "flops"]])
