"""The speedup of two sides that overlap only in part, with each one's gaps predicted."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd

from paradnn.comparison.sides import SIDES, Side
from paradnn.comparison.verdict import margin_of
from paradnn.estimation.notes import Note
from paradnn.estimation.predict import predict_variants
from paradnn.estimation.question import Question
from paradnn.estimation.recorded import Passes, costs_from, recorded_passes, variants_of
from paradnn.estimation.workloads import setup_labels
from paradnn.table.axes import commonest, finished, geometric_mean, numbers, usable_predictions


@dataclass(frozen=True)
class FilledSpeedup:
    """On the variants that one side finished and the opposite one never tried."""

    # Each one's `speedup`, and the side that is `predicted`.
    variants: pd.DataFrame
    # The rest is NaN without any. Both margins are in logs: that of the predictions alone, and
    # that which adds the luck of which variants were drawn.
    geomean: float
    prediction_margin: float
    margin: float
    notes: list[Note]


def filled_speedup(baseline: Side, other: Side) -> FilledSpeedup:
    passes = recorded_passes(filter(None, (baseline.platform, other.platform)))
    tables, notes = [_commonest_setup(side.table) for side in (baseline, other)], list[Note]()
    parts = [
        _fill(tables[n], tables[1 - n], passes, notes).assign(predicted=SIDES[n]) for n in (0, 1)
    ]
    parts[1]["speedup"] = 1 / parts[1]["speedup"]
    filled = pd.concat(parts, ignore_index=True).drop(columns="margin")
    if filled.empty:
        return FilledSpeedup(filled, np.nan, np.nan, np.nan, notes)
    # One model's errors lean the same way, so they do not shrink in the mean.
    predicting = math.hypot(*(part["margin"].sum() / len(filled) for part in parts))
    margin = math.hypot(predicting, margin_of(numbers(filled["speedup"])))
    return FilledSpeedup(filled, geometric_mean(filled["speedup"]), predicting, margin, notes)


def _commonest_setup(table: pd.DataFrame) -> pd.DataFrame:
    """Each family in one dtype and device count, as a predictor has them."""
    setup = setup_labels(table)
    return table[setup == setup.groupby(table["family"]).transform(commonest)]


def _fill(
    side: pd.DataFrame, opposite: pd.DataFrame, passes: Passes, notes: list[Note]
) -> pd.DataFrame:
    """The side's predicted step time over the opposite's measured one, inside its own range."""
    measured = finished(opposite)
    is_gap = ~measured["variant_id"].isin(side["variant_id"])
    gaps = measured[is_gap & measured["family"].isin(finished(side)["family"])]
    if gaps.empty:
        return gaps[["variant_id", "family"]].assign(speedup=1.0, margin=0.0)
    variants = [variant.having(dtype="auto", devices="all") for variant in variants_of(gaps)]
    guesses, own_notes = predict_variants(
        side, passes, Question(variants), costs_from(gaps, passes)
    )
    notes += own_notes
    guesses = usable_predictions(guesses[~guesses["extrapolated"].astype(bool)])
    seconds = guesses["variant_id"].map(gaps.set_index("variant_id")["step_seconds"])
    return guesses[["variant_id", "family"]].assign(
        speedup=guesses["step_seconds"] / seconds.astype(float),
        margin=np.log(guesses["step_seconds_high"] / guesses["step_seconds"]),
    )
