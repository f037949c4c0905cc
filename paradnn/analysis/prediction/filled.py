"""The speedup of two sides that overlap only in part, with each one's gaps predicted."""

from typing import Any

import numpy as np
import pandas as pd

from paradnn.analysis.axes import finished, numbers
from paradnn.analysis.export import plain_rows
from paradnn.analysis.prediction.predict import predict_variants
from paradnn.analysis.prediction.question import Question
from paradnn.analysis.prediction.workloads import costs_from, setup_labels, variants_of
from paradnn.analysis.speedup import SIDES, geometric_mean, sampling_reach


def filled_speedup(baseline: pd.DataFrame, other: pd.DataFrame) -> dict[str, Any]:
    """On the variants that one side finished and the opposite one never tried.

    The interval holds the predictions' error, and the luck of which variants were drawn.
    """
    sides = [_commonest_setup(side) for side in (baseline, other)]
    notes: list[str] = []
    parts = [_fill(sides[n], sides[1 - n], notes).assign(predicted=SIDES[n]) for n in (0, 1)]
    parts[1]["speedup"] = 1 / parts[1]["speedup"]
    filled = pd.concat(parts, ignore_index=True)
    summary: dict[str, Any] = {
        "matched": len(filled),
        **{f"predicted_on_{side}": len(part) for side, part in zip(SIDES, parts, strict=True)},
        **dict.fromkeys(("geomean", "geomean_low", "geomean_high", "prediction_error")),
        "notes": notes,
        "variants": plain_rows(filled.drop(columns="reach")),
    }
    if len(filled):
        # One model's errors lean the same way, so they do not shrink in the mean.
        predicting = float(np.hypot(*(part["reach"].sum() / len(filled) for part in parts)))
        mean = geometric_mean(numbers(filled["speedup"]))
        factor = float(np.exp(np.hypot(predicting, sampling_reach(numbers(filled["speedup"])))))
        summary |= {"geomean": mean, "geomean_low": mean / factor, "geomean_high": mean * factor}
        summary["prediction_error"] = float(np.expm1(predicting))
    return summary


def _commonest_setup(table: pd.DataFrame) -> pd.DataFrame:
    """Each family in one dtype and device count, as a predictor has them."""
    setup = setup_labels(table)
    commonest = setup.groupby(table["family"]).transform(lambda setups: setups.mode().iloc[0])
    return table[setup == commonest]


def _fill(side: pd.DataFrame, opposite: pd.DataFrame, notes: list[str]) -> pd.DataFrame:
    """The side's predicted step time over the opposite's measured one, inside its own range."""
    measured = finished(opposite)
    is_gap = ~measured["variant_id"].isin(side["variant_id"])
    gaps = measured[is_gap & measured["family"].isin(finished(side)["family"])]
    if gaps.empty:
        return gaps[["variant_id", "family"]].assign(speedup=1.0, reach=0.0)
    variants = [variant.having(dtype="auto", devices="all") for variant in variants_of(gaps)]
    guesses = predict_variants(side, Question(variants), costs_from(gaps), notes)
    is_inside = ~guesses["extrapolated"].astype(bool) & guesses["fits"].fillna(True).astype(bool)
    guesses = guesses[is_inside & guesses["step_seconds"].notna()]
    seconds = guesses["variant_id"].map(gaps.set_index("variant_id")["step_seconds"])
    return guesses[["variant_id", "family"]].assign(
        speedup=guesses["step_seconds"] / seconds.astype(float),
        reach=np.log(guesses["step_seconds_high"] / guesses["step_seconds"]),
    )
