"""From a forward pass to the work of a whole step. docs/method/measuring.md has the rules."""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

from paradnn.costs.attention import AttentionForm
from paradnn.costs.collectives import Collective, collectives
from paradnn.costs.operations import Array, ForwardPass, HeldArrays, Kind, Operation, Role, Shape
from paradnn.number_formats import number_format
from paradnn.spec.variant import Variant

# Training keeps its weights, their gradients and the optimizer's state in float32.
MASTER_BYTES = 4
# Arrays of the parameters' size that each optimizer keeps between steps.
OPTIMIZER_SLOTS = {"sgd": 0, "momentum": 1, "rmsprop": 2, "adam": 2}
# A softmax on its own reads the scores twice and writes them once. So does its backward pass.
SOFTMAX_PASSES = 3


class Work(NamedTuple):
    """What some like operations do in one step, on all devices together."""

    kind: Kind
    flops: int
    bytes: int
    launches: int
    layer: str = ""
    # Of matmuls: their shape, the dimension of it that holds the examples, and their number format.
    shape: Shape | None = None
    batch_dimension: int = 0
    precision: str | None = None
    # Of a matmul by experts, whose rows they share: how many there are.
    experts: int = 0
    collective: Collective | None = None


class Execution(NamedTuple):
    """How a step runs, where that is not up to its variant."""

    attention: AttentionForm = AttentionForm.FUSED
    # Inference held float32 weights before results format 2.
    float32_weights: bool = False
    # By a tuned stack with kernels of its own, such as vLLM or MaxText, and not by our step.
    is_tuned: bool = False

    @classmethod
    def of(cls, formulations: Iterable[str]) -> "Execution":
        return cls(AttentionForm.of(formulations))


def masked_flops(operation: Operation, flops: int) -> int:
    """Of L × L scores, a mask hides a triangle on each side of its band."""
    if not (length := operation.masked_length):
        return 0
    sides = (length - 1 - reach for reach in operation.band or (length - 1, 0))
    return flops * sum(side * (side + 1) // 2 for side in sides) // length**2


class _Repetition(NamedTuple):
    """How often a step does what a forward pass lists once."""

    # The parts of the batch that run in turn, each with its backward pass in training.
    passes: int
    # 2 with recomputation.
    forward_passes: int
    # How many times a pass reads a weight, on all devices together, and an expert's.
    weight_reads: int
    expert_reads: int


def step_work(variant: Variant, forward: ForwardPass, execution: Execution) -> list[Work]:
    devices, training = variant.device_count, variant["mode"] == "train"
    reads = variant.device_groups
    if variant["parallelism"] == "pipeline":
        reads = variant["microbatches"]
    repetition = _Repetition(
        passes=variant.passes,
        forward_passes=2 if training and variant["remat"] else 1,
        weight_reads=reads,
        expert_reads=1 if variant["parallelism"] == "expert" else reads,
    )
    work: list[Work] = []
    for operation in forward.operations:
        work += _known_work(operation, repetition, training, execution.attention)
    for each in collectives(variant, forward, execution.is_tuned):
        # What is sent is read on one device, and written on another.
        moved = round(2 * each.sent * devices)
        work.append(Work(Kind.COLLECTIVE, 0, moved, each.times, f"({each.name})", collective=each))
    return [*work, *_parameter_work(variant, forward)]


@lru_cache(maxsize=2**16)
def _known_work(
    operation: Operation, repetition: _Repetition, training: bool, attention: AttentionForm
) -> tuple[Work, ...]:
    """The variants of a grid have most of their operations in common."""
    return tuple(_operation_work(operation, repetition, training, attention))


def _operation_work(
    operation: Operation, repetition: _Repetition, training: bool, attention: AttentionForm
) -> Iterator[Work]:
    kind, layer = operation.kind, operation.layer
    repeats, passes = operation.repeats * repetition.passes, repetition.forward_passes
    fused = attention == AttentionForm.FUSED

    def unmasked(amount: int) -> int:
        return amount - (masked_flops(operation, amount) if attention.skips_masked else 0)

    def size(array: Array, weight_bits: int | None = None) -> int:
        if array.is_weight:
            reads = repetition.expert_reads if array.is_expert else repetition.weight_reads
            return array.elements * (weight_bits or array.bits) * reads // 8
        if array.is_scores:
            return 0 if fused else unmasked(array.elements * array.bits // 8)
        return array.elements * array.bits // 8

    read, written = sum(map(size, operation.operands)), sum(map(size, operation.results))
    flops = unmasked(2 * operation.multiply_adds)
    has_joined = kind == Kind.ELEMENTWISE and not operation.results
    count = passes * repeats
    shape, precision = operation.shape, operation.precision
    split = 0 if not shape or shape[0] > 1 else 1
    launches, weight = 0 if has_joined else count, operation.operands[-1:]
    experts = weight[0].elements // (shape[2] * shape[3]) if shape and weight[0].is_expert else 0
    # A fused kernel is one whole, so both halves and their gradients have the shape of the scores.
    kernel_shape = _scores_shape(operation) if kind == Kind.ATTENTION and fused else None
    amounts = flops * count, (read + written) * count, launches
    yield Work(kind, *amounts, layer, kernel_shape or shape, split, precision, experts)

    learned = [array for array in operation.operands if array.has_gradient] if training else []
    if kind == Kind.ATTENTION and not fused and operation.results[0].is_scores:
        count = (passes + bool(learned)) * repeats
        yield Work(Kind.ELEMENTWISE, 0, SOFTMAX_PASSES * written * count, count, layer)
    if not learned:
        return
    if shape:
        # Each gradient is a matmul of the result's gradient with the other operand.
        extra = written if operation.activation else 0
        batch, rows, inner, columns = shape
        for array in learned:
            moved = read - size(array) + written + size(array, 8 * MASTER_BYTES) + extra
            # The second operand's gradient sums over the rows, so they become its inner dimension.
            turned, own_split = (batch, inner, rows, columns), 2 * split
            if array is operation.operands[0]:
                turned, own_split = (batch, rows, columns, inner), split
            amounts = flops * repeats, moved * repeats, repeats
            own_split = split if kernel_shape else own_split
            yield Work(kind, *amounts, layer, kernel_shape or turned, own_split, precision, experts)
            extra = 0
    elif has_joined:
        yield Work(kind, 0, read * repeats, 0, layer)
    elif kind == Kind.GATHER:
        # The rows' gradients are read, and added to those of the table.
        added = 2 * MASTER_BYTES * sum(array.elements for array in learned)
        yield Work(kind, 0, (read + added) * repeats, repeats, layer)
    else:
        gradients = sum(size(array, 8 * MASTER_BYTES) for array in learned)
        yield Work(kind, 0, (read + written + gradients) * repeats, repeats, layer)


def _scores_shape(attention: Operation) -> Shape | None:
    """(batch, queries, head_dim, the keys that a query can see)"""
    if attention.shape is None:
        return None
    batch, rows, head_dim, keys = attention.shape
    if not attention.results[0].is_scores:
        head_dim, keys = keys, head_dim
    return batch, rows, head_dim, min(sum(attention.band or [keys]) + 1, keys)


def copies(variant: Variant, arrays: HeldArrays) -> int:
    """How many of the devices hold each element."""
    devices, parallelism = variant.device_count, variant["parallelism"]
    if arrays.role in (Role.CACHE, Role.BATCH, Role.STATE):
        return {Role.CACHE: 1, Role.BATCH: devices // variant.replicas}.get(arrays.role, devices)
    is_split = parallelism in ("fsdp", "pipeline") or (parallelism == "expert" and arrays.is_expert)
    return 1 if is_split else variant.device_groups


def _parameter_work(variant: Variant, forward: ForwardPass) -> Iterator[Work]:
    used = number_format(variant["dtype"]).bits
    if wide := [each for each in forward.having_role(Role.WEIGHT, Role.FROZEN) if each.bits > used]:
        cast = sum(copies(variant, w) * (w.bytes + w.elements * used // 8) for w in wide)
        yield Work(Kind.ELEMENTWISE, 0, cast, sum(each.arrays for each in wide), "(weight casts)")
    if variant["mode"] != "train":
        return
    trained = forward.having_role(Role.WEIGHT)
    size = sum(copies(variant, each) * each.bytes for each in trained)
    arrays = sum(each.arrays for each in trained)
    if (passes := variant.passes) > 1:
        # Each pass's gradient is read, and the sum is read and written.
        yield Work(Kind.ELEMENTWISE, 0, 3 * size * passes, arrays * passes, "(accumulation)")
    # The gradient is read. The weight and each slot are read and written.
    visits = 3 + 2 * OPTIMIZER_SLOTS[variant["optimizer"]]
    yield Work(Kind.OPTIMIZER, 0, visits * size, arrays, "optimizer")


def held_bytes(variant: Variant, forward: ForwardPass) -> int:
    """The weights, their state, the cache and the batch on one device. A step needs more."""
    slots = OPTIMIZER_SLOTS[variant["optimizer"]] if variant["mode"] == "train" else 0
    # With `accumulation`, the sum of the gradients is held too.
    times = {Role.WEIGHT: 1 + slots + (variant.passes > 1), Role.BATCH: variant.passes}
    return sum(
        times.get(each.role, 1) * each.bytes * copies(variant, each) // variant.device_count
        for each in forward.held
    )
