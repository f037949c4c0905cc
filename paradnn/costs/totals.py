"""A step's costs as a record holds them."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from paradnn.costs.operations import ForwardPass, Kind
from paradnn.costs.step import Execution, Work, masked_flops, step_work
from paradnn.spec.variant import Variant

# A kind of operation, with the FLOPs, bytes and launches of some operations of that kind.
WorkGroup = tuple[Kind, int, int, int]


@dataclass(frozen=True)
class Costs:
    """A variant's parameters, and its FLOPs and bytes per step. None means unknown."""

    params: int | None = None
    flops: int | None = None
    bytes: int | None = None
    # For predicting: the matmuls that the forward pass runs, and the elements of their results.
    products: int | None = None
    activations: int | None = None
    masked_flops: int | None = None
    work: tuple[WorkGroup, ...] = ()
    tokens: int | None = None
    # The number format that most of its FLOPs run in, where that is not up to its dtype.
    precision: str | None = None
    # The arrays and operations behind these, for estimates.
    forward: ForwardPass | None = field(default=None, compare=False, repr=False)


def total_costs(
    variant: Variant, forward: ForwardPass, execution: Execution, with_work: bool = True
) -> Costs:
    """Grouping the `work` takes a third of the time, which a plan of a whole grid can spare."""
    training = variant["mode"] == "train"
    flops = masked = products = activations = 0
    precisions: dict[str | None, int] = {}
    for operation in forward.operations:
        if operation.shape:
            gradients = sum(array.has_gradient for array in operation.operands) if training else 0
            repeats = operation.repeats * variant.passes
            own = 2 * operation.multiply_adds * repeats * (1 + gradients)
            flops, masked = flops + own, masked + masked_flops(operation, own)
            precisions[operation.precision] = precisions.get(operation.precision, 0) + own
            products += repeats
            activations += operation.results[0].elements * repeats
    moved, groups = None, group_work(())
    if variant["dtype"] is not None:
        work = step_work(variant, forward, execution)
        moved, groups = sum([each.bytes for each in work]), group_work(work if with_work else ())
    precision = max(precisions, key=precisions.__getitem__, default=None)
    return Costs(
        forward.params,
        flops,
        moved,
        products,
        activations,
        masked,
        groups,
        forward.tokens and forward.tokens * variant.passes,
        precision,
        forward,
    )


def group_work(work: Iterable[Work]) -> tuple[WorkGroup, ...]:
    """Operations of one kind and much the same intensity have the same bound, so they add up."""
    groups: dict[tuple[Kind, int], list[int]] = {}
    for kind, flops, moved, launches, *_ in work:
        if moved or flops:
            octave = (flops // max(moved, 1)).bit_length()
            sums = groups.setdefault((kind, octave), [0, 0, 0])
            sums[0] += flops
            sums[1] += moved
            sums[2] += launches
    return tuple((kind, a, b, c) for (kind, _), (a, b, c) in sorted(groups.items()))
