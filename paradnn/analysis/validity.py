"""How far a measurement can be trusted: named warnings, and a run's noise floor."""

import math
import statistics
from collections.abc import Sequence

from scipy.special import stdtrit

from paradnn import stats
from paradnn.store.platforms import Platform
from paradnn.store.records import Record

NOISY_SPREAD = 0.05
DRIFT = 0.05
OUTLIER_SHARE = 0.25

FEWEST_REFERENCES = 3
LEAST_NOISE_FLOOR = 0.02
# For a run too short to have measured its own.
ASSUMED_NOISE_FLOOR = 0.10

ADVICE = {
    "noisy": f"The step time's interval is wider than ±{NOISY_SPREAD:.0%}. "
    "Close other programs and measure again.",
    "drifting": f"The step time moved by over {DRIFT:.0%} while it was sampled. "
    "Check the cooling and other load, and measure again.",
    "few_samples": f"There was time for fewer than {stats.SAMPLES_FOR_CONFIDENCE} samples, so the "
    "interval is their range, with under 95% confidence. Repeat the run before you quote it.",
    "outliers": f"Over {OUTLIER_SHARE:.0%} of the samples lie far from the median. "
    "Look for a program that wakes now and then.",
    "non_finite": "The loss or the logits overflowed, and hardware may run at another speed on "
    "such values. Try bfloat16 or float32.",
    "over_peak": "The rate is above the peak. Either the peak is too low (set it with "
    "--peak-tflops), or the library found a way with fewer multiplications than the model counts.",
}


def warnings_for(record: Record, estimate: stats.Estimate, outliers: int, over_peak: bool) -> str:
    """The names of an ok record's warnings, joined by semicolons."""
    samples = record.samples
    sampled = record.steps_per_sample is not None
    found = {
        "noisy": estimate.spread > NOISY_SPREAD,
        "drifting": abs(stats.drift(samples)) > DRIFT,
        "few_samples": sampled and len(samples) < stats.SAMPLES_FOR_CONFIDENCE,
        "outliers": outliers > max(OUTLIER_SHARE * len(samples), 1),
        "non_finite": record.finite is False,
        "over_peak": over_peak,
    }
    names = [name for name, applies in found.items() if applies]
    return ";".join(dict.fromkeys(names + record.stated_warnings))


def noise_floor(platform: Platform) -> float | None:
    """The share by which a step time moves when nothing has changed; None if nobody knows."""
    if platform.header.imported_from:
        return None
    medians = [stats.estimate(r.samples).median for r in platform.references if r.samples]
    return spread_of_repeats(medians) if len(medians) >= FEWEST_REFERENCES else ASSUMED_NOISE_FLOOR


def spread_of_repeats(times: Sequence[float]) -> float:
    """How far one more measurement may fall from the true time, at 95% confidence."""
    deviation = statistics.stdev(map(math.log, times))
    quantile = float(stdtrit(len(times) - 1, (1 + stats.CONFIDENCE) / 2))
    return max(math.expm1(quantile * deviation), LEAST_NOISE_FLOOR)
