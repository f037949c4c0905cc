"""Eight-bit weights in the layout that NVIDIA's matrix units read."""

from typing import Any, NamedTuple

import jax

from paradnn.engine.formulations.rule import Target
from paradnn.engine.step.narrow_weights import Quantized
from paradnn.engine.tracing.model import Model, Tree
from paradnn.number_formats import matmul_format

NAME = "transposed-weights"


class Transposed(NamedTuple):
    """A `Quantized` whose last two dimensions have changed places."""

    transposed: Any
    scale: Any


def with_transposed_weights(model: Model, target: Target, used: set[str]) -> Model:
    """Those units take only (outputs, inputs), so XLA would transpose each weight in each step."""
    in_8_bits = matmul_format(target.placement.variant["quantization"])
    if target.device.platform != "gpu" or not in_8_bits or NAME in target.without:
        return model
    used.add(NAME)
    return model.with_params(
        _turned,
        apply=lambda params, state, inputs: model.apply(_turned(params), state, inputs),
        distributions=model.distributions and _turned(model.distributions),
    )


def _turned(params: Tree) -> Tree:
    """There, or back again. An embedding that is also the output layer is laid out so already."""

    def turn(path: Any, weight: Any) -> Any:
        if not isinstance(weight, Quantized | Transposed) or "embedding" in str(path[-1]):
            return weight
        values = weight[0].swapaxes(-1, -2) if getattr(weight[0], "ndim", 0) > 1 else weight[0]
        return (Transposed if isinstance(weight, Quantized) else Quantized)(values, weight.scale)

    return jax.tree_util.tree_map_with_path(
        turn, params, is_leaf=lambda node: isinstance(node, Quantized | Transposed)
    )
