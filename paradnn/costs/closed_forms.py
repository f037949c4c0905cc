"""The operations of the generated families without JAX. A property test holds them to the trace."""

import math
import pkgutil
from functools import cache

from paradnn.costs.operations import Activation, Array, ForwardPass, Kind, Operation, Role, grouped
from paradnn.costs.quantization import quantized_pass
from paradnn.costs.step import Execution, held_bytes
from paradnn.costs.tally import ID_BITS, Tally
from paradnn.costs.totals import Costs, total_costs
from paradnn.spec.validity import why_no_model
from paradnn.spec.variant import Variant

_GATES = {"basic": 1, "gru": 3, "lstm": 4}
_FINAL_POOL = 7
_DENSE_FEATURES = 13
_WELL_FUSED = Execution()
_resolve = cache(pkgutil.resolve_name)


def fc(variant: Variant, tally: Tally) -> None:
    batch, nodes = variant["batch_size"], variant["nodes"]
    tally.dense(batch, variant["input_size"], nodes, activation=Activation.PLAIN, is_first=True)
    tally.dense(batch, nodes, nodes, variant["layers"] - 1, activation=Activation.PLAIN)
    tally.stacked_params = (variant["layers"] - 1) * (nodes + 1) * nodes
    tally.dense(batch, nodes, variant["output_size"])
    tally.cross_entropy(batch * variant["output_size"])


def cnn(variant: Variant, tally: Tally) -> None:
    batch: int = variant["batch_size"]

    def conv_norm(
        side: int,
        channels: int,
        width: int,
        kernel: int,
        stride: int,
        times: int,
        is_first: bool = False,
    ) -> int:
        """Returns the size of its result."""
        pixels = batch * math.ceil(side / stride) ** 2
        tally.convolution(
            batch * side**2 * channels,
            pixels,
            kernel**2 * channels,
            width,
            times,
            is_first=is_first,
        )
        tally.parameters(width, 2 * times)
        # Batch norm's running mean and variance.
        tally.hold(Role.STATE, width, 32, 2 * times)
        if tally.training:
            tally.reduction([pixels * width], [], times)
        return pixels * width

    def normalise(sizes: list[int], times: int) -> None:
        """The batch's statistics need a pass of its own. Running ones let it join the last."""
        if tally.training:
            tally.elementwise(sizes, sizes[:1], times)
        elif sizes[1:]:
            tally.elementwise(sizes[1:], [], times)

    side, channels = math.ceil(variant["image_size"] / 4), variant["filters"]
    size = conv_norm(variant["image_size"], 3, channels, 7, 2, 1, is_first=True)
    normalise([size], 1)
    tally.reduction([size], [batch * side**2 * channels])
    for group in range(4):
        width, first_stride = variant["filters"] * 2**group, 2 if group else 1
        for stride, times, is_projected in (
            (first_stride, 1, True),
            (1, variant["blocks"] - 1, False),
        ):
            layers = [(width, 3, stride), (width, 3, 1)]
            if variant["block"] == "bottleneck":
                layers = [(width, 1, 1), (width, 3, stride), (4 * width, 1, 1)]
            if is_projected:
                conv_norm(side, channels, layers[-1][0], 1, stride, times)
            for number, (outputs, kernel, own_stride) in enumerate(layers, 1):
                size = conv_norm(side, channels, outputs, kernel, own_stride, times)
                side, channels = math.ceil(side / own_stride), outputs
                # The last adds the shortcut.
                normalise([size, size] if number == len(layers) else [size], times)
    features = max(side - _FINAL_POOL + 1, 1) ** 2 * channels
    tally.reduction([size], [batch * features])
    tally.dense(batch, features, variant["output_size"])
    tally.cross_entropy(batch * variant["output_size"])


def rnn(variant: Variant, tally: Tally) -> None:
    batch, length, width = variant["batch_size"], variant["length"], variant["embedding_size"]
    cell, layers, tokens = variant["cell"], variant["layers"], batch * length
    gates, state, positions = _GATES[cell] * width, batch * width, layers * length
    tally.embedding(tokens, variant["vocab_size"], width)
    tally.elementwise([], [tokens * width])
    tally.dense(tokens, width, gates, layers)
    tally.parameters(width * gates, layers, is_dense=True)
    tally.matmul(batch, width, gates, positions, activation=Activation(cell == "basic"))
    if cell == "gru":
        tally.elementwise([state] * 7, [state], positions)
    else:
        tally.elementwise([batch * gates], [], positions)
    if cell == "lstm":
        tally.elementwise([state] * 5, [state] * 2, positions)
    tally.dense(tokens, width, variant["vocab_size"])
    tally.cross_entropy(tokens * variant["vocab_size"])


def transformer(variant: Variant, tally: Tally) -> None:
    batch, length, width = variant["batch_size"], variant["length"], variant["width"]
    layers, heads, tokens = variant["layers"], variant["heads"], batch * length
    size, norms = tokens * width, 2 * layers + 1
    tally.embedding(tokens, variant["vocab_size"], width, is_tied=True)
    tally.parameters(length * width)
    positions = Array(length * width, tally.weight_bits, is_weight=True)
    tally.add(Operation(Kind.ELEMENTWISE, (positions,), (Array(size, tally.bits),)))
    tally.parameters(width, 2 * norms)
    tally.elementwise([size], [size], norms)
    tally.dense(tokens, width, 3 * width, layers)
    tally.attention(
        (batch * heads, length, width // heads, length), layers, causal=variant["causal"]
    )
    tally.dense(tokens, width, width, layers)
    tally.dense(tokens, width, 4 * width, layers, activation=Activation.GATED)
    tally.dense(tokens, 4 * width, width, layers)
    tally.elementwise([size], [], 2 * layers)
    # Four dense layers and two norms.
    tally.stacked_params = layers * (12 * width + 13) * width
    tally.matmul(tokens, width, variant["vocab_size"])
    tally.cross_entropy(tokens * variant["vocab_size"])


def dlrm(variant: Variant, tally: Tally) -> None:
    batch, tables, size = variant["batch_size"], variant["tables"], variant["embedding_size"]
    nodes, vectors = variant["nodes"], tables + 1

    def mlp(inputs: int, outputs: int, is_bottom: bool) -> None:
        tally.dense(batch, inputs, nodes, activation=Activation.PLAIN, is_first=is_bottom)
        tally.dense(batch, nodes, nodes, variant["layers"] - 1, activation=Activation.PLAIN)
        tally.dense(batch, nodes, outputs)

    mlp(_DENSE_FEATURES, size, is_bottom=True)
    rows = batch * variant["lookups"] * size
    tally.hold(Role.TABLE, variant["rows"] * size, tally.weight_bits, tables)
    tally.hold(Role.BATCH, batch * tables * variant["lookups"], ID_BITS)
    tally.touched_elements = tables * rows
    tally.add(Operation(Kind.GATHER, (Array(rows, tally.weight_bits),), repeats=tables))
    stacked, pairs = Array(batch * vectors * size, tally.bits), batch * vectors**2
    tally.elementwise([batch * size], [stacked.elements])
    shape = (batch, vectors, size, vectors)
    tally.add(Operation(Kind.MATMUL, (stacked, stacked), (Array(pairs, tally.bits),), 1, shape))
    features = size + vectors * tables // 2
    tally.add(Operation(Kind.GATHER, (Array(batch * (features - size), tally.bits),)))
    tally.elementwise([batch * size], [batch * features])
    mlp(features, 2, is_bottom=False)
    tally.cross_entropy(batch * 2)


def forward_pass(variant: Variant, execution: Execution = _WELL_FUSED) -> ForwardPass | None:
    """None for a family without a closed form, an unknown axis, or axes that make no model."""
    family = variant.built_in
    if family is None or family.closed_form is None:
        return None
    if any(variant.axes.get(name) is None for name in family.axes) or why_no_model(variant):
        return None
    variant = variant.one_pass()
    tally = Tally(variant, execution)
    _resolve(family.closed_form)(variant, tally)
    forward = ForwardPass(
        grouped(tally.held),
        tally.operations,
        tally.tokens,
        tally.touched_elements,
        tally.stacked_params,
    )
    return quantized_pass(forward, variant)


def closed_form(
    variant: Variant, execution: Execution = _WELL_FUSED, with_work: bool = True
) -> Costs:
    forward = forward_pass(variant, execution)
    return total_costs(variant, forward, execution, with_work) if forward else Costs()


def least_bytes(variant: Variant) -> int:
    """What a step holds on one device for certain, or 0 if only a trace could tell."""
    return held_bytes(variant, forward) if (forward := forward_pass(variant)) else 0
