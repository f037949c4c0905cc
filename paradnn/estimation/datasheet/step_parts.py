"""A step's estimated time by part, from the sums of its kernels' times."""

from collections.abc import Mapping

import numpy as np

from paradnn.arrays import Floats
from paradnn.estimation.datasheet.constants import Constants
from paradnn.estimation.datasheet.kernel_sums import Sum
from paradnn.estimation.datasheet.kernel_time import overlapped

# Each part of a step, and the bound that it counts towards. A platform's records rescale each.
PARTS = {
    "matmul arithmetic": "compute",
    "convolution arithmetic": "compute",
    "matmul traffic": "memory",
    "passes": "memory",
    "optimizer": "memory",
    "gathers": "memory",
    "collectives": "communication",
    "launches": "overhead",
}
_PLACE = {name: place for place, name in enumerate(PARTS)}
_BOUNDS = list(dict.fromkeys(PARTS.values()))
_IN_BOUND = np.array(list(PARTS.values()))[:, None] == np.array(_BOUNDS)
# The part that each sum belongs to, and the constant by which a tuned stack's kernels differ.
_SUMS: Mapping[Sum, tuple[str, str | None]] = {
    Sum.MATMUL_ARITHMETIC: ("matmul arithmetic", "matmul_factor"),
    Sum.EXPERT_ARITHMETIC: ("matmul arithmetic", "expert_factor"),
    Sum.ATTENTION_ARITHMETIC: ("matmul arithmetic", "attention_factor"),
    Sum.CONVOLUTION_ARITHMETIC: ("convolution arithmetic", None),
    Sum.MATMUL_TRAFFIC: ("matmul traffic", None),
    Sum.EXPERT_TRAFFIC: ("matmul traffic", "expert_factor"),
    Sum.ATTENTION_TRAFFIC: ("matmul traffic", None),
    Sum.PASSES: ("passes", "pass_factor"),
    Sum.OPTIMIZER: ("optimizer", None),
    Sum.GATHERS: ("gathers", None),
    Sum.SENDING_ACTIVATIONS: ("collectives", "sending_factor"),
    Sum.LINK_LATENCY: ("collectives", "link_latency_factor"),
    Sum.LAUNCHES: ("launches", "launch_factor"),
}


def step_parts(sums: Floats, hosts: Floats, stack: Constants) -> Floats:
    """Seconds, with a row for each variant and a column for each of `PARTS`.

    `stack` has the constants of the software that runs the step. It need not have any factors.
    """
    parts = np.zeros((len(sums), len(PARTS)))
    for column, (part, factor) in _SUMS.items():
        parts[:, _PLACE[part]] += sums[:, column] * stack.get(factor or "", 1)
    busy = parts.sum(axis=1)
    together = overlapped(busy, sums[:, Sum.SENDING_WEIGHTS], stack["link_overlap"])
    # Every host waits for the slowest, which gets slower with each doubling of their number.
    whole = together * (1 + stack["straggling"] * np.log2(hosts))
    parts[:, _PLACE["collectives"]] += np.where(busy > 0, whole - busy, 0)
    return parts


def by_bound(parts: Floats) -> dict[str, Floats]:
    """The seconds of each row that count towards each bound."""
    return dict(zip(_BOUNDS, (parts @ _IN_BOUND).T, strict=True))
