"""How long it takes to measure a variant: tracing, compiling, filling its arrays and stepping.

`benchmarks/wall_time.py` fits the constants of compiling, on two cores.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from paradnn.costs.operations import ForwardPass, Kind
from paradnn.costs.step import held_bytes
from paradnn.spec.ladder import LONGEST_STEP_SECONDS, End, Outcome, climb
from paradnn.spec.variant import Key, Variant
from paradnn.stats import FEWEST_SAMPLES, SAMPLING_SECONDS


class Compiling(NamedTuple):
    """The numbers of things in a step that take time to compile, or else the seconds for each."""

    # Arrays of weights, and distinct shapes. Training has three passes over each.
    arrays: float
    matmuls: float
    convolutions: float

    @classmethod
    def of(cls, variant: Variant, forward: ForwardPass) -> "Compiling":
        passes = 3 if variant["mode"] == "train" else 1
        shapes = {(each.kind, each.shape) for each in forward.operations if each.shape}
        convolutions = sum(kind == Kind.CONVOLUTION for kind, _ in shapes)
        arrays = sum(each.arrays for each in forward.held)
        return cls(passes * arrays, passes * (len(shapes) - convolutions), passes * convolutions)


# Nothing is known of a TPU's compiler but that it takes about as long as a GPU's.
COMPILING = {"cpu": Compiling(0.001, 0.094, 0.12), "gpu": Compiling(0.0048, 0.134, 0.176)}
# A real GPU also tries several kernels for each shape. This is from three records of an H200.
AUTOTUNING_SECONDS = 0.25
FILLED_BYTES_PER_SECOND = 0.6e9
# Freeing the last variant, storing a record, and now and then the noise variant.
OTHER_SECONDS = 0.6
# A step's median settles after about this long, and this many more samples.
SETTLING_SECONDS, SETTLING_SAMPLES = 0.9, 12
# Where the model sees no gain from a larger batch, a real step often has one, or noise feigns it.
CHANCE_TO_CLIMB_ON = 0.5
# For a model whose operations are unknown.
GUESSED_SECONDS = 6.0


class Expected(NamedTuple):
    """`outcome` is the step time, or the status of a failure. None is unknown."""

    variant: Variant
    outcome: Outcome
    seconds: float


def expect(variant: Variant, forward: ForwardPass | None, step: Outcome, backend: str) -> Expected:
    if isinstance(step, str):
        return Expected(variant, step, OTHER_SECONDS)
    if forward is None or step is None:
        return Expected(variant, None, GUESSED_SECONDS)
    counts = Compiling.of(variant, forward)
    costs = COMPILING["cpu" if backend == "cpu" else "gpu"]
    seconds = sum(count * cost for count, cost in zip(counts, costs, strict=True))
    if backend == "gpu":
        seconds += AUTOTUNING_SECONDS * (counts.matmuls + counts.convolutions)
    seconds += held_bytes(variant, forward) * variant.device_count / FILLED_BYTES_PER_SECOND
    sampling = min(SETTLING_SECONDS + SETTLING_SAMPLES * step, SAMPLING_SECONDS + step / 2)
    stepping = step + max(sampling, FEWEST_SAMPLES * step)
    return Expected(variant, step, seconds + stepping + OTHER_SECONDS)


def climbed(rungs: Sequence[Expected]) -> list[Expected]:
    """The rungs that a run may get to, with their seconds weighted by the chance of that."""
    ladders: dict[Key, list[Variant]] = {}
    for each in sorted(rungs, key=lambda each: each.variant["batch_size"]):
        ladders.setdefault(each.variant.having(batch_size=None).key, []).append(each.variant)
    outcomes, chances = {each.variant.key: each.outcome for each in rungs}, dict[Key, float]()

    def outcome_of(rung: Variant) -> Outcome:
        chances[rung.key] = 1
        # A step of unknown length is stepped over, like any failure that ends no climb.
        return outcomes[rung.key] or "unknown"

    for ladder in ladders.values():
        end = climb(ladder, outcome_of)
        for last, following in itertools.pairwise(ladder):
            step = outcomes[last.key]
            is_short = isinstance(step, float) and step < LONGEST_STEP_SECONDS
            if end == End.PLATEAU and is_short and last.key in chances:
                chances.setdefault(following.key, CHANCE_TO_CLIMB_ON * chances[last.key])
    reached = (each for each in rungs if each.variant.key in chances)
    return [each._replace(seconds=each.seconds * chances[each.variant.key]) for each in reached]
