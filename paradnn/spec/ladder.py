"""A ladder: one model at rising batch sizes, its rungs, and the rule that ends the climb."""

from collections.abc import Callable, Sequence
from enum import StrEnum

from paradnn.spec.variant import Variant

# A rung must beat the best rate below it by this factor, or the climb ends.
LEAST_GAIN = 1.05
# So does a step of this length. The rule is on the step and not on the clock, so that a slow
# compiler costs a device no rung.
LONGEST_STEP_SECONDS = 2.0

# A rung's step time, the status of its failure, or None if it has not been tried.
Outcome = float | str | None


class End(StrEnum):
    """Why a climb has ended."""

    PLATEAU = "plateau"
    MEMORY = "memory"
    TIME = "time"
    TOP = "top rung"
    FAILURE = "failure"


def climb(rungs: Sequence[Variant], outcome_of: Callable[[Variant], Outcome]) -> Variant | End:
    """The rung to measure next, or why there is none. Other failures are stepped over."""
    best_rate, outcome = 0.0, None
    for rung in rungs:
        outcome = outcome_of(rung)
        if outcome is None:
            return rung
        if outcome in ("oom", "timeout"):
            return End.MEMORY if outcome == "oom" else End.TIME
        if isinstance(outcome, str):
            continue
        rate = rung["batch_size"] / outcome
        if rate < LEAST_GAIN * best_rate:
            return End.PLATEAU
        if outcome >= LONGEST_STEP_SECONDS and rung is not rungs[-1]:
            return End.TIME
        best_rate = rate
    return End.FAILURE if isinstance(outcome, str) else End.TOP
