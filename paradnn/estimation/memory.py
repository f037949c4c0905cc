"""The memory that a step needs on one device, as NVIDIA's compiler accounts for it.

What the model holds between steps is counted. The working memory is a weighted sum of sizes in the
forward pass, and `benchmarks/fit_memory.py` fits those weights.
"""

import json
import math
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from paradnn.arrays import Floats
from paradnn.costs.operations import ForwardPass
from paradnn.costs.step import held_bytes
from paradnn.estimation.memory_sizes import THROUGHOUT, Phases, layer_inputs, phases_of
from paradnn.hardware.catalogue import Chip
from paradnn.spec.variant import Variant

FILE = Path(__file__).with_name("memory.json")
# An estimate errs by about this much, in logs.
DEVIATION = 0.15


class MemoryNeed(NamedTuple):
    held_bytes: float
    working_bytes: float


def estimate_memory(chip: Chip, variant: Variant, forward: ForwardPass | None) -> MemoryNeed:
    if forward is None or not forward.operations:
        return MemoryNeed(math.nan, math.nan)
    weights = _shipped_weights()["train" if variant["mode"] == "train" else "infer"]
    working = working_bytes(phases_of(chip, variant, forward), weights)
    return MemoryNeed(counted_bytes(variant, forward), working)


def counted_bytes(variant: Variant, forward: ForwardPass) -> float:
    """The part of one device's memory that needs no fit."""
    return held_bytes(variant, forward) + layer_inputs(variant, forward) / variant.replicas


def chance_to_fit(needs: Floats, capacity: float, deviation: float = DEVIATION) -> Floats:
    return np.asarray(ndtr(np.log(capacity / needs) / deviation))


def working_bytes(phases: Phases, weights: Mapping[str, float]) -> float:
    sums = {
        phase: sum(weights[name] * size for name, size in sizes.items())
        for phase, sizes in phases.items()
    }
    return sums.pop(THROUGHOUT) + max([0, *sums.values()])


@cache
def _shipped_weights() -> dict[str, dict[str, float]]:
    weights: dict[str, dict[str, float]] = json.loads(FILE.read_text(encoding="utf-8"))
    return weights
