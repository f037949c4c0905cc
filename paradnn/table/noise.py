"""How noisy a platform is: the share by which a step time moves when nothing has changed."""

import math
import statistics
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtrit

from paradnn import stats
from paradnn.arrays import Floats
from paradnn.spec.variant import Key
from paradnn.store.platforms import Platform, Run
from paradnn.store.records import Record

FEWEST_REFERENCES = 3
LEAST_NOISE_FLOOR = 0.02
# For a run too short to have measured its own, and for imported results that do not show theirs.
ASSUMED_NOISE_FLOOR = 0.10
# A floor above this is said beside every comparison.
NOISY_FLOOR = 0.15
# A run with a floor above this is not fit to quote.
MOST_NOISE = 0.3


def noise_floor(platform: Platform) -> float | None:
    """That of its noisiest run, or of all together. It is None for an import that shows none."""
    if platform.header.imported_from:
        return _imported_noise_floor(platform)
    runs = {each.run for records in platform.history.values() for each in records}
    floors = [_from_references(run.references) or ASSUMED_NOISE_FLOOR for run in runs]
    together = _from_references(platform.references)
    return max([*floors, together or 0]) or ASSUMED_NOISE_FLOOR


def measured_noise_floor(platform: Platform) -> float | None:
    """What its timings of the noise variant show, with nothing assumed."""
    timings = [platform.references, *(run.references for run in platform.runs.values())]
    return max(filter(None, map(_from_references, timings)), default=None)


def _from_references(references: list[Record]) -> float | None:
    """From the noise variant with the most timings. A platform has two if its engine changed."""
    medians = defaultdict(list)
    for record in references:
        if record.samples:
            medians[record.key].append(stats.estimate(record.samples).median)
    repeats = max(medians.values(), key=len, default=[])
    return spread_of_repeats(repeats) if len(repeats) >= FEWEST_REFERENCES else None


def _imported_noise_floor(platform: Platform) -> float | None:
    """The one that an export stated, or the spread of repeated rows, in the noisiest import."""
    repeats: dict[tuple[Run, Key], list[float]] = defaultdict(list)
    for key, records in platform.history.items():
        for run, _, record in records:
            repeats[run, key] += record.samples
    floors = []
    for run in platform.runs.values():
        own = [times for (of, _), times in repeats.items() if of is run and len(times) > 1]
        spread = spread_of_repeats(*own) if sum(map(len, own)) >= FEWEST_REFERENCES else 0
        floors.append(run.headers[-1].stated_noise_floor or spread)
    return max(floor or ASSUMED_NOISE_FLOOR for floor in floors) if any(floors) else None


def spread_of_repeats(*variants: Sequence[float]) -> float:
    """How far one more measurement may fall from the true time, at 95% confidence."""
    return max(math.expm1(_log_margin(*variants)), LEAST_NOISE_FLOOR)


def across_rounds(rounds: Sequence[stats.Estimate]) -> stats.Estimate:
    """The median of several rounds' medians, with a 95% interval.

    Too few of them for order statistics get Student's t on their logarithms, and never an interval
    tighter than their own samples support.
    """
    medians = [each.median for each in rounds]
    found = stats.estimate(medians)
    if len(rounds) >= stats.SAMPLES_FOR_CONFIDENCE:
        return found
    within = statistics.fmean(each.spread for each in rounds)
    factor = math.exp(max(_log_margin(medians), math.log1p(within)) / math.sqrt(len(rounds)))
    return stats.Estimate(found.median, found.median / factor, found.median * factor)


def _log_margin(*variants: Sequence[float]) -> float:
    """Student's t times the pooled deviation of the logarithms of each variant's times."""
    freedoms = [len(times) - 1 for times in variants]
    variances = [statistics.variance(map(math.log, times)) for times in variants]
    quantile = float(stdtrit(sum(freedoms), (1 + stats.CONFIDENCE) / 2))
    return quantile * math.sqrt(statistics.fmean(variances, freedoms))


def log_noise(floors: ArrayLike) -> Floats:
    """Noise floors in logs, with the assumed one for each that is unknown."""
    known = np.nan_to_num(np.asarray(floors, dtype=float), nan=ASSUMED_NOISE_FLOOR)
    return np.asarray(np.log1p(known))
