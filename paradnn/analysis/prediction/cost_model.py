"""The mean of a platform's predictions: the estimate, rescaled by the platform's records."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import least_squares
from scipy.special import softmax

from paradnn.analysis.axes import numbers
from paradnn.analysis.estimates.estimate import PART_COLUMNS
from paradnn.analysis.prediction.workloads import log_costs

# The fit is pulled towards the estimate. These are deviations in logs: of a record from the fit,
# of the whole estimate from the platform, and of each of its parts from the whole.
RECORD_DEVIATION, SCALE_DEVIATION, PART_DEVIATION = 0.1, 3.0, 0.4
# What it costs the fit to put a whole step down to an extra term, in squared deviations.
EXTRA_TERM_COST = 12.0
MOST_FITTED_RECORDS = 400
_PARTS = len(PART_COLUMNS)
# The host spends its time on the call, on each example and on each element of the input, in turn.
_HOST_TERMS = 3


class CostModel:
    """Each part of the estimate gets a factor, near the others' unless the data insists.

    Extra terms, each in proportion to one total, take up what the estimate knows nothing of, such
    as a host that feeds the device. They join it as a p-norm: at p = 1 they follow each other, and
    at a large p they overlap. Unlike a regression on the axes, this form holds outside the data.
    """

    def __init__(self, table: pd.DataFrame) -> None:
        table = table.iloc[:MOST_FITTED_RECORDS]
        parts, extras = self._inputs(table)
        target = np.log(numbers(table["step_seconds"]))
        scale = np.median(target - np.log(parts.sum(axis=1) + 1e-12))
        # Each extra term is as large here as it can be without exceeding most of the steps.
        largest = np.quantile(target[:, None] - extras, 0.1, axis=0)
        if not (table["imported"] | (table["feed"] == "host")).any():
            # Our own batches are on the device already, so the host spends nothing on examples.
            largest[1:_HOST_TERMS] -= 30

        def residuals(weights: Any) -> Any:
            terms = self._terms(parts, extras, weights)
            errors = (self._combine(terms, weights) - target) / RECORD_DEVIATION
            # Near the largest share of any step: a floor under the two shortest must not be cheap.
            shares = (softmax(weights[-1] * terms, axis=1)[:, 1:] ** 6).mean(axis=0) ** (1 / 6)
            return np.concatenate(
                [
                    # An outlier's pull is bounded, as in least absolute deviations.
                    errors * np.sqrt(2 / (1 + np.hypot(1, errors))),
                    weights[:1] / SCALE_DEVIATION,
                    weights[1 : 1 + _PARTS] / PART_DEVIATION,
                    np.sqrt(EXTRA_TERM_COST * shares + 1e-9),
                ]
            )

        low = [scale - 15, *[-5] * _PARTS, *(largest - 15), 1]
        high = [scale + 5, *[5] * _PARTS, *(largest + 5), 4]
        # One start trusts the estimate, and the other the extra terms.
        starts = (
            [scale - own, *[0] * _PARTS, *(largest - extra), 1.5] for own, extra in ((0, 3), (3, 1))
        )
        fits = [least_squares(residuals, x, bounds=(low, high), ftol=1e-4) for x in starts]
        self._weights = min(fits, key=lambda fit: fit.cost).x

    @staticmethod
    def _inputs(table: pd.DataFrame) -> tuple[Any, Any]:
        batch = numbers(table["batch_size"])
        inputs = np.maximum(np.nan_to_num(numbers(table["_inputs"])), batch)
        extras = np.column_stack([np.zeros(len(table)), np.log(batch), np.log(inputs)])
        parts = np.nan_to_num(table[PART_COLUMNS].to_numpy(dtype=float))
        return parts, np.column_stack([extras, log_costs(table)])

    @staticmethod
    def _terms(parts: Any, extras: Any, weights: Any) -> Any:
        """In logs: the rescaled estimate, the host's time, and then a term for each cost."""
        estimate = weights[0] + np.log(parts @ np.exp(weights[1 : 1 + _PARTS]) + 1e-12)
        weighted = extras + weights[1 + _PARTS : -1]
        host = np.logaddexp.reduce(weighted[:, :_HOST_TERMS], axis=1)
        return np.column_stack([estimate, host, weighted[:, _HOST_TERMS:]])

    @staticmethod
    def _combine(terms: Any, weights: Any) -> Any:
        return np.logaddexp.reduce(weights[-1] * terms, axis=1) / weights[-1]

    def log_seconds(self, table: pd.DataFrame) -> Any:
        return self._combine(self._terms(*self._inputs(table), self._weights), self._weights)

    def shares(self, table: pd.DataFrame) -> Any:
        """Each part's and term's share of the step. Variants with like shares err alike."""
        parts, extras = self._inputs(table)
        terms = softmax(self._weights[-1] * self._terms(parts, extras, self._weights), axis=1)
        parts = parts * np.exp(self._weights[1 : 1 + _PARTS])
        parts *= terms[:, :1] / (parts.sum(axis=1, keepdims=True) + 1e-12)
        # A part that never matters would otherwise be scaled up to look as if it did.
        return np.column_stack([parts, terms[:, 1:]]).round(2)
