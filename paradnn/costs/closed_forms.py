"""The costs of the generated families without JAX. A property test holds them to the trace."""

import math
import pkgutil
from collections.abc import Callable
from functools import cache

from paradnn.costs.totals import Costs, Matmul, total_costs
from paradnn.spec.families import FAMILIES
from paradnn.spec.validity import why_no_model
from paradnn.spec.variant import Variant

_GATES = {"basic": 1, "gru": 3, "lstm": 4}


class Tally:
    """Parameters and forward matmuls, added layer by layer."""

    def __init__(self) -> None:
        self.params = 0
        self.matmuls: list[Matmul] = []

    def matmul(self, rows: int, inner: int, columns: int, times: int, gradients: int = 2) -> None:
        operands = rows * inner + inner * columns
        self.matmuls.append(
            Matmul(rows * inner * columns, operands, rows * columns, gradients, times)
        )

    def dense(self, rows: int, inner: int, width: int, times: int = 1, gradients: int = 2) -> None:
        """A matmul with its weights and bias. `gradients` is 1 where the input needs none."""
        self.params += (inner + 1) * width * times
        self.matmul(rows, inner, width, times, gradients)

    def conv(
        self,
        shape: tuple[int, int, int],
        width: int,
        kernel: int,
        stride: int = 1,
        times: int = 1,
        gradients: int = 2,
    ) -> tuple[int, int, int]:
        """A convolution with batch norm, from and to a shape (batch, side, channels)."""
        batch, side, channels = shape
        new_side = math.ceil(side / stride)
        weights = kernel * kernel * channels * width
        operands, pixels = batch * side**2 * channels + weights, batch * new_side**2
        self.params += (weights + 2 * width) * times
        self.matmuls.append(Matmul(pixels * weights, operands, pixels * width, gradients, times))
        return batch, new_side, width


def fc(variant: Variant, tally: Tally) -> None:
    batch, nodes = variant["batch_size"], variant["nodes"]
    tally.dense(batch, variant["input_size"], nodes, gradients=1)
    tally.dense(batch, nodes, nodes, times=variant["layers"] - 1)
    tally.dense(batch, nodes, variant["output_size"])


def cnn(variant: Variant, tally: Tally) -> None:
    image = (variant["batch_size"], variant["image_size"], 3)
    batch, side, channels = tally.conv(image, variant["filters"], 7, stride=2, gradients=1)
    shape = (batch, math.ceil(side / 2), channels)
    bottleneck = variant["block"] == "bottleneck"
    for group in range(4):
        width, first_stride = variant["filters"] * 2**group, 2 if group else 1
        tally.conv(shape, 4 * width if bottleneck else width, 1, first_stride)
        for stride, times in ((first_stride, 1), (1, variant["blocks"] - 1)):
            if bottleneck:
                shape = tally.conv(shape, width, 1, times=times)
                shape = tally.conv(shape, width, 3, stride, times)
                shape = tally.conv(shape, 4 * width, 1, times=times)
            else:
                shape = tally.conv(shape, width, 3, stride, times)
                shape = tally.conv(shape, width, 3, times=times)
    _, side, channels = shape
    tally.dense(batch, max(side - 6, 1) ** 2 * channels, variant["output_size"])


def rnn(variant: Variant, tally: Tally) -> None:
    batch, length, width = variant["batch_size"], variant["length"], variant["embedding_size"]
    layers, gates = variant["layers"], _GATES[variant["cell"]] * width
    tally.params += variant["vocab_size"] * width + layers * width * gates
    tally.dense(batch * length, width, gates, times=layers)
    tally.matmul(batch, width, gates, times=layers * length)
    tally.dense(batch * length, width, variant["vocab_size"])


def transformer(variant: Variant, tally: Tally) -> None:
    batch, length, width = variant["batch_size"], variant["length"], variant["width"]
    layers, tokens = variant["layers"], batch * length
    # The embeddings of tokens and positions, and the layer norms.
    tally.params += (variant["vocab_size"] + length) * width + (2 * layers + 1) * 2 * width
    for inner, outer in ((1, 3), (1, 1), (1, 4), (4, 1)):
        tally.dense(tokens, inner * width, outer * width, times=layers)
    heads, scores = tokens * width, tokens * length * variant["heads"]
    for operands, results in ((2 * heads, scores), (heads + scores, heads)):
        tally.matmuls.append(Matmul(heads * length, operands, results, repeats=layers))
    tally.matmul(tokens, width, variant["vocab_size"], times=1)


@cache
def _resolve(path: str) -> Callable[[Variant, Tally], None]:
    form: Callable[[Variant, Tally], None] = pkgutil.resolve_name(path)
    return form


def closed_form(variant: Variant) -> Costs:
    """Unknown for a family without a closed form, an unknown axis, or axes that make no model."""
    path = FAMILIES[variant.family].closed_form if variant.family in FAMILIES else None
    if path is None or None in variant.own_axes.values() or why_no_model(variant):
        return Costs()
    tally = Tally()
    _resolve(path)(variant, tally)
    return total_costs(variant, tally.params, tally.matmuls)
