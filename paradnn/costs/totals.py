"""What a step costs, from the matmuls of its forward pass. The rules are in docs/method.md."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from paradnn.number_formats import number_format
from paradnn.spec.variant import Variant

WEIGHT_BYTES = 4
# Arrays of the parameters' size that each optimizer keeps between steps.
OPTIMIZER_SLOTS = {"sgd": 0, "momentum": 1, "rmsprop": 2, "adam": 2}


class Matmul(NamedTuple):
    """A matmul or convolution of the forward pass."""

    multiply_adds: int
    operands: int  # elements
    results: int  # elements
    gradients: int = 2  # operands that depend on the parameters
    repeats: int = 1
    # That of its wider operand, where it was traced.
    dtype: str | None = None


@dataclass(frozen=True)
class Costs:
    """A variant's parameters, and its FLOPs and bytes per step. None means unknown."""

    params: int | None = None
    flops: int | None = None
    bytes: int | None = None
    # For predicting: the matmuls that the forward pass runs, and the elements of their results.
    products: int | None = None
    activations: int | None = None


def total_costs(variant: Variant, params: int, matmuls: Iterable[Matmul]) -> Costs:
    """Add up the forward matmuls, and in training their gradients and the optimizer's traffic."""
    training = variant["mode"] == "train"
    flops = elements = depth = activations = 0
    for matmul in matmuls:
        passes = matmul.repeats * (1 + matmul.gradients if training else 1)
        flops += 2 * matmul.multiply_adds * passes
        elements += (matmul.operands + matmul.results) * passes
        depth += matmul.repeats
        activations += matmul.results * matmul.repeats
    if variant["dtype"] is None:
        return Costs(params, flops, None, depth, activations)
    moved = elements * number_format(variant["dtype"]).bits // 8
    if training:
        # The gradient is read; the weight and each slot are read and written.
        moved += params * WEIGHT_BYTES * (3 + 2 * OPTIMIZER_SLOTS[variant["optimizer"]])
    return Costs(params, flops, moved, depth, activations)


def state_bytes(variant: Variant, params: int) -> int:
    """The weights and optimizer state on one device: a floor on the memory that a step needs."""
    slots = OPTIMIZER_SLOTS[variant["optimizer"]] if variant["mode"] == "train" else 0
    shards = 1 if variant["parallelism"] == "data" else variant["devices"]
    return int(params * WEIGHT_BYTES * (1 + slots) // shards)
