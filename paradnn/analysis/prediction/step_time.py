"""A platform's step time: a sum of physical costs, corrected by a Gaussian process."""

import warnings
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.linalg import cho_solve, solve_triangular
from scipy.optimize import least_squares
from scipy.special import softmax
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import ConstantKernel, Matern, WhiteKernel
from threadpoolctl import threadpool_limits

from paradnn.analysis.axes import numbers
from paradnn.analysis.prediction.workloads import Encoding, log_costs

COVERAGE = 0.9
# The fewest errors that a 90% bound can be read from.
FEWEST_RECORDS = 9
# The kernel's few parameters are fitted on this many records, and the process on that many.
TUNING_RECORDS, MOST_RECORDS = 250, 3000
CHUNK = 2000
# Below this many records the tuning itself overfits, so cross-validation repeats it in each fold.
FEW_RECORDS, FOLDS = 150, 12
# In standard deviations of a feature. Shorter ones would fit the noise of a small sample.
SHORTEST_SCALE = 1.0


class CostModel:
    """Seconds as a fixed part plus a part for each cost, all non-negative.

    The parts are added as a p-norm: at p = 1 they follow each other, and at a large p they overlap,
    which is the roofline. Unlike a regression on the axes, this form holds outside the data.
    """

    def __init__(self, table: pd.DataFrame) -> None:
        terms, target = self._terms(table), np.log(numbers(table["step_seconds"]))
        # Each part starts out as large as it can be without exceeding most of the steps.
        start = np.append(np.quantile(target[:, None] - terms, 0.1, axis=0) - 1, 1.5)
        bounds = ([*(start[:-1] - 15), 1], [*(start[:-1] + 5), 4])
        self._weights = least_squares(
            lambda weights: self._combine(terms, weights) - target,
            start,
            bounds=bounds,
            loss="soft_l1",
            f_scale=0.1,
        ).x

    @staticmethod
    def _terms(table: pd.DataFrame) -> Any:
        batch = np.log(numbers(table["batch_size"]))
        return np.column_stack([np.zeros(len(table)), batch, log_costs(table)])

    @staticmethod
    def _combine(terms: Any, weights: Any) -> Any:
        return np.logaddexp.reduce(weights[-1] * (terms + weights[:-1]), axis=1) / weights[-1]

    def log_seconds(self, table: pd.DataFrame) -> Any:
        return self._combine(self._terms(table), self._weights)

    def shares(self, table: pd.DataFrame) -> Any:
        """Each part's share of the step. Variants that are bound by the same part err alike."""
        found = softmax(self._weights[-1] * (self._terms(table) + self._weights[:-1]), axis=1)
        # A part that never matters would otherwise be scaled up to look as if it did.
        return found.round(2)


class StepTimeModel:
    """Learnt from the finished records of one platform, dtype and device count."""

    def __init__(
        self, table: pd.DataFrame, axes: list[str] | None = None, kernel: Any = None
    ) -> None:
        """`axes` limits those used as features. `kernel` is that of an earlier fit, to be kept."""
        order = np.random.RandomState(0).permutation(len(table))
        self.table = table = table.iloc[order[:MOST_RECORDS]]
        self.encoding, self._costs = Encoding.of(table, axes), CostModel(table)
        raw = self._raw_features(table)
        self._centre, self._scale = (
            raw.mean(axis=0),
            np.where(np.ptp(raw, axis=0) > 1e-9, raw.std(axis=0), 1),
        )
        inputs = (raw - self._centre) / self._scale
        rest = np.log(numbers(table["step_seconds"])) - self._costs.log_seconds(table)
        if kernel is None or len(kernel.theta) != inputs.shape[1] + 2:
            kernel = _tune(inputs[:TUNING_RECORDS], rest[:TUNING_RECORDS])
        self.kernel, self._axes = kernel, axes
        self._process = GaussianProcessRegressor(kernel, optimizer=None).fit(inputs, rest)

    @cached_property
    def _held_out(self) -> tuple[Any, Any]:
        """Each record's log error when a prediction has not seen it, and that in deviations."""
        count = len(self.table)
        if count >= FEW_RECORDS:
            # Leave-one-out in closed form (Rasmussen and Williams, 2006, equation 5.12).
            precision = np.diag(cho_solve((self._process.L_, True), np.eye(count)))
            errors, deviations = self._process.alpha_ / precision, precision**-0.5
        else:
            errors, deviations = np.log(numbers(self.table["step_seconds"])), np.empty(count)
            for fold in range(min(FOLDS, count)):
                out = np.arange(count) % FOLDS == fold
                centre, deviations[out] = StepTimeModel(self.table[~out], self._axes).posterior(
                    self.table[out]
                )
                errors[out] -= centre
        return errors, np.abs(errors) / deviations

    def _raw_features(self, table: pd.DataFrame) -> Any:
        costs = self._costs
        return np.column_stack(
            [*self.encoding.features(table), costs.shares(table), costs.log_seconds(table)]
        )

    def _inputs(self, table: pd.DataFrame) -> Any:
        return (self._raw_features(table) - self._centre) / self._scale

    def _fair(self) -> Any:
        """The records that were not chosen by the model, if there are enough to judge it on."""
        fair = ~self.table["adaptive"].to_numpy(dtype=bool)
        return fair if fair.sum() >= FEWEST_RECORDS else np.ones(len(fair), dtype=bool)

    @property
    def error(self) -> float:
        """The median relative error on records that a prediction did not see."""
        return float(np.median(np.abs(np.expm1(-self._held_out[0][self._fair()]))))

    def posterior(self, table: pd.DataFrame) -> tuple[Any, Any]:
        """Log seconds, and the process's own standard deviation of them."""
        inputs = self._inputs(table)
        parts = [
            self._process.predict(inputs[n : n + CHUNK], return_std=True)
            for n in range(0, len(table), CHUNK)
        ]
        mean, deviation = (np.concatenate(values) for values in zip(*parts, strict=True))
        return self._costs.log_seconds(table) + mean, deviation

    def predict(self, table: pd.DataFrame) -> tuple[Any, Any]:
        """Log seconds, and half the width of their 90% interval.

        The process gives the width's shape, and the held-out errors its size.
        """
        centre, deviation = self.posterior(table)
        return centre, deviation * conformal_bound(self._held_out[1][self._fair()])

    def most_instructive(self, candidates: pd.DataFrame, seconds: Any, count: int) -> list[int]:
        """Positions of the candidates that most reduce the uncertainty of all, for their cost."""
        inputs, signal = self._inputs(candidates), self.kernel.k1
        known = solve_triangular(
            self._process.L_, signal(self._process.X_train_, inputs), lower=True
        )
        covariance = signal(inputs) - known.T @ known
        chosen: list[int] = []
        for _ in range(min(count, len(candidates))):
            variance = np.diag(covariance) + self.kernel.k2.noise_level
            gain = (covariance**2).sum(axis=0) / variance / seconds
            gain[chosen] = -1
            chosen.append(best := int(gain.argmax()))
            covariance = covariance - np.outer(covariance[best], covariance[best]) / variance[best]
        return chosen


def conformal_bound(scores: Any) -> float:
    """The size that a new score stays under nine times in ten."""
    # Of n scores, the kth lies above a new one with probability k / (n + 1).
    return float(np.quantile(scores, COVERAGE, method="weibull"))


def _tune(inputs: Any, rest: Any) -> Any:
    shape = Matern(np.full(inputs.shape[1], 3.0), (SHORTEST_SCALE, 100), nu=1.5)
    kernel = ConstantKernel(max(rest.var(), 1e-3), (1e-4, 10)) * shape + WhiteKernel(
        1e-3, (1e-4, 1)
    )
    with warnings.catch_warnings():
        # A feature that does not matter runs into its bound, as it should.
        warnings.simplefilter("ignore", ConvergenceWarning)
        # More threads only slow matrices this small.
        with threadpool_limits(1):
            return GaussianProcessRegressor(kernel).fit(inputs, rest).kernel_
