"""A platform's step time: the rescaled estimate, corrected by a Gaussian process."""

import warnings
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.linalg import cho_solve, solve_triangular
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import ConstantKernel, Kernel, Matern, WhiteKernel
from threadpoolctl import threadpool_limits

from paradnn.arrays import Flags, Floats
from paradnn.estimation.records.conformal import FEWEST_RECORDS, conformal_bound
from paradnn.estimation.records.cost_model import CostModel
from paradnn.estimation.workloads import Encoding
from paradnn.table.axes import as_text, axes_of, numbers

# The kernel's few parameters are fitted on this many records, and the process on that many.
TUNING_RECORDS, MOST_RECORDS = 250, 3000
CHUNK = 2000
LEAST_SHARE_RANGE = 0.1
# Below this many records the tuning itself overfits, so cross-validation repeats it in each fold.
FEW_RECORDS, FOLDS = 150, 12
# In standard deviations of a feature. Shorter ones would fit the noise of a small sample.
SHORTEST_SCALE = 1.0
# Across families: the most records, the kernel's length, the noise as a share of the signal, and
# the difference in log seconds that counts as much as being bound by another part.
POOLED_RECORDS, POOLED_SCALE, POOLED_NOISE, POOLED_LOG_SECONDS = 300, 1.0, 0.3, 6.0


class StepTimeModel:
    """Learnt from the finished records of one platform, dtype and device count."""

    def __init__(self, table: pd.DataFrame, kernel: Kernel | None = None) -> None:
        """`kernel` is that of an earlier fit, to be kept."""
        order = np.random.RandomState(0).permutation(len(table))
        self.table = table = table.iloc[order[:MOST_RECORDS]]
        self.encoding, self._costs = Encoding(table), CostModel(table)
        # A share that hardly moves would only slow the tuning down.
        self._telling = np.ptp(self._costs.shares(table), axis=0) >= LEAST_SHARE_RANGE
        raw = self._raw_features(table)
        self._centre = raw.mean(axis=0)
        self._scale = np.where(np.ptp(raw, axis=0) > 1e-9, raw.std(axis=0), 1)
        inputs = (raw - self._centre) / self._scale
        rest = np.log(numbers(table["step_seconds"])) - self._costs.log_seconds(table)
        if kernel is None or len(kernel.theta) != inputs.shape[1] + 2:
            kernel = _tune(inputs[:TUNING_RECORDS], rest[:TUNING_RECORDS])
        self.kernel = kernel
        self._process = GaussianProcessRegressor(kernel, optimizer=None).fit(inputs, rest)

    @cached_property
    def _held_out(self) -> tuple[Floats, Floats]:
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
                centre, deviations[out] = StepTimeModel(self.table[~out]).posterior(self.table[out])
                errors[out] -= centre
        return errors, np.abs(errors) / deviations

    def _raw_features(self, table: pd.DataFrame) -> Floats:
        costs = self._costs
        return np.column_stack(
            [
                *self.encoding.features(table),
                costs.shares(table)[:, self._telling],
                costs.log_seconds(table),
            ]
        )

    def _inputs(self, table: pd.DataFrame) -> Floats:
        return (self._raw_features(table) - self._centre) / self._scale

    def _fair(self) -> Flags:
        """The records that were not chosen by the model, if there are enough to judge it on."""
        fair = ~self.table["adaptive"].to_numpy(dtype=bool)
        return fair if fair.sum() >= FEWEST_RECORDS else np.ones(len(fair), dtype=bool)

    @property
    def error(self) -> float:
        """The median relative error on records that a prediction did not see."""
        return float(np.median(np.abs(np.expm1(-self._held_out[0][self._fair()]))))

    def posterior(self, table: pd.DataFrame) -> tuple[Floats, Floats]:
        """Log seconds, and the process's own standard deviation of them."""
        inputs = self._inputs(table)
        parts = [
            self._process.predict(inputs[n : n + CHUNK], return_std=True)
            for n in range(0, len(table), CHUNK)
        ]
        mean, deviation = (np.concatenate(values) for values in zip(*parts, strict=True))
        return self._costs.log_seconds(table) + mean, deviation

    def predict(self, table: pd.DataFrame) -> tuple[Floats, Floats]:
        """Log seconds, and half the width of their 90% interval.

        The process gives the width's shape, and the held-out errors its size.
        """
        centre, deviation = self.posterior(table)
        return centre, deviation * conformal_bound(self._held_out[1][self._fair()])

    def most_instructive(self, candidates: pd.DataFrame, seconds: Floats, count: int) -> list[int]:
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


class PooledModel:
    """For a family with too few records of its own, learnt from those of all families.

    They have no axes in common, and are too unlike each other to tune a kernel on.
    """

    def __init__(self, table: pd.DataFrame, family: str) -> None:
        order = np.random.RandomState(0).permutation(len(table))
        is_other = (table["family"] != family).to_numpy()[order]
        self.table = table = table.iloc[order[np.argsort(is_other, kind="stable")][:POOLED_RECORDS]]
        self._family, self._families = family, table["family"].unique()
        self._costs = CostModel(table)
        rest = np.log(numbers(table["step_seconds"])) - self._costs.log_seconds(table)
        kernel = ConstantKernel(1.0) * Matern(POOLED_SCALE, nu=1.5) + WhiteKernel(POOLED_NOISE)
        self._process = GaussianProcessRegressor(kernel, optimizer=None)
        self._process.fit(self._features(table), rest)

    def _features(self, table: pd.DataFrame) -> Floats:
        kinds = [(table["family"] == name) / 2 for name in self._families]
        size = self._costs.log_seconds(table) / POOLED_LOG_SECONDS
        is_training = (table["mode"] == "train") / 2
        return np.column_stack([self._costs.shares(table), *kinds, is_training, size])

    def log_seconds(self, table: pd.DataFrame) -> Floats:
        correction: Floats = self._process.predict(self._features(table))
        return self._costs.log_seconds(table) + correction

    @cached_property
    def _held_out(self) -> Floats:
        """Each record's log error, when a prediction has seen its model at no batch size."""
        table = self.table
        models = table[["family", *axes_of(table)]].drop(columns="batch_size").apply(as_text)
        folds = pd.factorize(models.agg("\t".join, axis="columns"))[0] % FOLDS
        folds = folds if folds.any() else np.arange(len(table)) % FOLDS
        errors = np.log(numbers(table["step_seconds"]))
        for fold in np.unique(folds):
            out = folds == fold
            errors[out] -= PooledModel(table[~out], self._family).log_seconds(table[out])
        return errors

    @property
    def error(self) -> float:
        return float(np.median(np.abs(np.expm1(-self._held_out))))

    def predict(self, table: pd.DataFrame) -> tuple[Floats, float]:
        """Log seconds, and half the width of their 90% interval."""
        return self.log_seconds(table), conformal_bound(np.abs(self._held_out))


def _tune(inputs: Floats, rest: Floats) -> Kernel:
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
