"""What quantization does to the arrays and operations of a forward pass."""

import math
from collections.abc import Iterator

from paradnn.costs.operations import ForwardPass, HeldArrays, Kind, Operation, Role, grouped
from paradnn.number_formats import QUANTIZATIONS, Quantization
from paradnn.spec.variant import Variant


def quantized_pass(forward: ForwardPass, variant: Variant) -> ForwardPass:
    """Training narrows only the weights that are frozen."""
    if not (scheme := QUANTIZATIONS.get(variant["quantization"])):
        return forward
    training = variant["mode"] == "train"
    operations: list[Operation] = []
    held: list[HeldArrays] = []
    for operation in forward.operations:
        is_narrowed = operation.is_dense and not (training and operation.operands[1].has_gradient)
        operations += _narrow_matmul(operation, scheme) if is_narrowed else [operation]
    for each in forward.held:
        is_narrowed = each.is_dense and not (training and each.role == Role.WEIGHT)
        held += _narrow_arrays(each, scheme) if is_narrowed else [each]
    return forward._replace(held=grouped(held), operations=operations)


def _narrow_arrays(weights: HeldArrays, scheme: Quantization) -> Iterator[HeldArrays]:
    yield weights._replace(bits=scheme.bits)
    if scheme.group:
        scales = math.ceil(weights.elements / scheme.group)
        yield weights._replace(role=Role.SCALES, is_dense=False, elements=scales)


def _narrow_matmul(operation: Operation, scheme: Quantization) -> Iterator[Operation]:
    activations, weight = operation.operands
    repeats, layer = operation.repeats, operation.layer
    if scheme.matmul:
        wide, activations = activations, activations._replace(bits=scheme.bits)
        yield Operation(Kind.ELEMENTWISE, (wide,), (activations,), repeats, layer=layer)
    if scheme.group:
        scales = weight._replace(elements=math.ceil(weight.elements / scheme.group))
        yield Operation(Kind.ELEMENTWISE, (scales,), (), repeats, layer=layer)
    operands = activations, weight._replace(bits=scheme.bits)
    yield operation._replace(operands=operands, precision=scheme.matmul or operation.precision)
