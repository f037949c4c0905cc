"""The median of timing samples, and how far it can be trusted."""

import math
from collections.abc import Sequence
from functools import cache
from statistics import fmean, median, quantiles
from typing import NamedTuple

# The fewest samples that the timer takes, and with the warm-up, the fewest steps.
FEWEST_SAMPLES = 3
FEWEST_STEPS = 1 + FEWEST_SAMPLES
# How long it samples at most, unless it is told otherwise.
SAMPLING_SECONDS = 3.0
# It stops sooner once the median's interval is this tight.
SETTLED_SPREAD = 0.02
CONFIDENCE = 0.95
# The range of n samples holds the median with probability 1 - 2^(1-n): 95% needs six.
SAMPLES_FOR_CONFIDENCE = 6
# Iglewicz and Hoaglin's rule: a modified z-score, 0.6745 * deviation / MAD, above 3.5.
OUTLIER_MADS = 3.5 / 0.6745
PERCENTILES = (5, 25, 50, 75, 95)


class Estimate(NamedTuple):
    """A median with its confidence interval."""

    median: float
    low: float
    high: float

    @property
    def spread(self) -> float:
        """Half the interval's width, as a share of the median."""
        return (self.high - self.low) / 2 / self.median


@cache
def _rank(count: int) -> int:
    """How many samples can be cut from each end while the rest still bracket the median."""
    allowed = (1 - CONFIDENCE) / 2
    ways = 0
    for cut in range(count):
        ways += math.comb(count, cut)
        if ways / 2**count > allowed:
            return max(cut - 1, 0)
    return 0


def estimate(samples: Sequence[float]) -> Estimate:
    """The median with a distribution-free 95% interval; the whole range below six samples."""
    ordered = sorted(samples)
    cut = _rank(len(ordered))
    return Estimate(median(ordered), ordered[cut], ordered[-1 - cut])


def count_outliers(samples: Sequence[float]) -> int:
    """How many samples lie far from the median, by the median absolute deviation."""
    centre = median(samples)
    deviations = [abs(sample - centre) for sample in samples]
    bound = OUTLIER_MADS * median(deviations)
    return sum(deviation > bound for deviation in deviations) if bound else 0


def drift(samples: Sequence[float]) -> float:
    """The relative change from the first third of the samples to the last.

    It is 0 unless the two thirds have no value in common, since noise alone moves their medians.
    """
    third = len(samples) // 3
    if third < 3:
        return 0.0
    first, last = samples[:third], samples[-third:]
    if min(last) <= max(first) and min(first) <= max(last):
        return 0.0
    return median(last) / median(first) - 1


def summarise_series(values: Sequence[float]) -> dict[str, float]:
    """Range, moments and percentiles. A constant series has no skew or (excess) kurtosis."""
    summary = {"count": len(values), "min": min(values), "max": max(values), "mean": fmean(values)}
    if len(values) > 1:
        cuts = quantiles(values, n=100, method="inclusive")
        summary |= {f"p{rank}": cuts[rank - 1] for rank in PERCENTILES}
        summary["deviation"] = 0.0
    if not math.isclose(min(values), max(values)):
        # Imported late, since it takes a second and every command imports this module.
        from scipy.stats import describe

        moments = describe(values)
        summary["deviation"] = math.sqrt(moments.variance)
        summary |= {"skew": float(moments.skewness), "kurtosis": float(moments.kurtosis)}
    return summary
