"""How long a run expects to take, before it has timed a variant."""

import itertools
import math
from collections.abc import Sequence
from statistics import median
from typing import NamedTuple

from paradnn.costs.closed_forms import closed_form
from paradnn.estimation import wall_time
from paradnn.estimation.wall_time import Expected
from paradnn.runner.calibration import Calibration
from paradnn.runner.pruning import Pruner
from paradnn.runner.request import Request
from paradnn.spec.ladder import Outcome
from paradnn.spec.variant import Key, Variant
from paradnn.store.platforms import Platform
from paradnn.units import counted, rough_duration

# A step usually takes this many times as long as its work would at the ceilings.
USUAL_SLOWDOWN = 1.5
# Every prefix of a large sweep is a fair sample, so this many stand for the rest.
MOST_COUNTED = 400


class Forecast(NamedTuple):
    # From the command's start to its end, within the budget.
    seconds: float
    sentence: str


def forecast(
    variants: Sequence[Variant],
    pending: set[Key],
    request: Request,
    calibration: Calibration,
    platform: Platform,
    pruner: Pruner,
) -> Forecast:
    """For the `pending` ones of `variants`. A ladder's recorded rungs tell how far it will go."""

    def expected(variant: Variant) -> Expected:
        if variant.key not in pending:
            record = platform.records[variant.key]
            return Expected(variant, median(record.samples) if record.samples else record.status, 0)
        costs, failure = closed_form(variant), pruner.rule_out(variant)
        if failure:
            return Expected(variant, failure.status, 0)
        step: Outcome = USUAL_SLOWDOWN * calibration.speeds(variant).device_seconds(costs.work)
        found = wall_time.expect(variant, costs.forward, step, str(calibration.device.backend))
        return found._replace(seconds=min(found.seconds, request.budget.limit))

    to_do = [variant for variant in variants if variant.key in pending]
    if request.has_ladders:
        reached = wall_time.climbed(list(map(expected, variants)))
        sample = [each for each in reached if each.variant.key in pending]
        return _summed(sample, len(sample), request)
    return _summed(list(map(expected, to_do[:MOST_COUNTED])), len(to_do), request)


def _summed(sample: list[Expected], total: int, request: Request) -> Forecast:
    budget = request.budget
    seconds = [each.seconds * request.rounds for each in sample]
    measuring = sum(seconds) * total / max(len(sample), 1)
    whole = budget.clock() - budget.started + measuring + budget.reserve
    left = budget.left() + (1 - budget.part) * (budget.total or 0)
    ends = itertools.accumulate(itertools.islice(itertools.cycle(seconds), total))
    covered = sum(end <= left for end in ends) if budget.total else total
    text = f"It should take about {rough_duration(whole)}"
    if request.cluster:
        text += " on one worker."
    elif covered == total:
        text += ". The budget covers all of it." if budget.total else "."
    else:
        text = (
            f"The whole sweep would take about {rough_duration(whole)}. The budget covers about "
            f"{covered:,} of {counted(total, 'variant')} ({covered / total:.0%}), and the same "
            "command resumes."
        )
    if any(each.outcome is None for each in sample):
        text += " That is a rough guess, since some models have yet to be traced."
    return Forecast(min(whole, budget.total or math.inf), text)
