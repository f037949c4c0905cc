"""Building a forward pass layer by layer, for the closed forms."""

from functools import lru_cache

from paradnn.costs.operations import Array, Kind, Operation, Shape
from paradnn.costs.step import Execution, weight_bits
from paradnn.number_formats import number_format
from paradnn.spec.variant import Variant


# The variants of a grid have most of their operations in common, so these two are cached.
@lru_cache(maxsize=2**16)
def _by_weight(
    kind: Kind, inputs: int, shape: Shape, bits: int, times: int, activation: bool, is_first: bool
) -> Operation:
    _, rows, inner, columns = shape
    operands = Array(inputs, bits, not is_first), Array(inner * columns, bits, is_weight=True)
    return Operation(kind, operands, (Array(rows * columns, bits),), times, shape, activation)


@lru_cache(maxsize=2**16)
def _pass(
    kind: Kind, reads: tuple[int, ...], writes: tuple[int, ...], bits: int, times: int
) -> Operation:
    operands, results = (tuple(Array(size, bits) for size in sizes) for sizes in (reads, writes))
    return Operation(kind, operands, results, times)


class Tally:
    """Sizes are in elements. `times` is how many such layers there are."""

    def __init__(self, variant: Variant, execution: Execution) -> None:
        self.training = variant["mode"] == "train"
        self.bits = number_format(variant["dtype"] or "auto").bits
        self.weight_bits = weight_bits(variant, execution)
        self.params = self.param_arrays = 0
        self.operations: list[Operation] = []

    def add(self, operation: Operation) -> None:
        if operation.repeats:
            self.operations.append(operation)

    def parameters(self, *sizes: int, times: int = 1) -> None:
        self.params += sum(sizes) * times
        self.param_arrays += len(sizes) * times

    def matmul(
        self,
        rows: int,
        inner: int,
        columns: int,
        times: int = 1,
        *,
        activation: bool = False,
        is_first: bool = False,
    ) -> None:
        """By a weight that `parameters` has counted. A first layer's input needs no gradient."""
        shape = (1, rows, inner, columns)
        self.add(
            _by_weight(Kind.MATMUL, rows * inner, shape, self.bits, times, activation, is_first)
        )

    def dense(
        self,
        rows: int,
        inner: int,
        width: int,
        times: int = 1,
        *,
        activation: bool = False,
        is_first: bool = False,
    ) -> None:
        self.parameters(inner * width, width, times=times)
        self.matmul(rows, inner, width, times, activation=activation, is_first=is_first)

    def convolution(
        self,
        inputs: int,
        pixels: int,
        inner: int,
        width: int,
        times: int = 1,
        *,
        is_first: bool = False,
    ) -> None:
        """`inner` is the size of a patch, and `pixels` counts those of the output."""
        self.parameters(inner * width, times=times)
        shape = (1, pixels, inner, width)
        self.add(_by_weight(Kind.CONVOLUTION, inputs, shape, self.bits, times, False, is_first))

    def attention(
        self, batch: int, length: int, heads: int, head: int, causal: bool, times: int
    ) -> None:
        each = Array(batch * length * heads * head, self.bits)
        scores = Array(batch * heads * length**2, self.bits, is_scores=True)
        for operands, result, shape in (
            ((each, each), scores, (batch * heads, length, head, length)),
            ((scores, each), each, (batch * heads, length, length, head)),
        ):
            self.add(Operation(Kind.ATTENTION, operands, (result,), times, shape, is_causal=causal))

    def embedding(self, tokens: int, vocabulary: int, width: int) -> None:
        """The rows are read here, and written by whatever pass they go on to."""
        self.parameters(vocabulary * width)
        self.add(Operation(Kind.GATHER, (Array(tokens * width, self.bits),)))

    def elementwise(self, reads: list[int], writes: list[int], times: int = 1) -> None:
        """Without `writes` it has joined the last matmul, as adding a residual does."""
        self.add(_pass(Kind.ELEMENTWISE, tuple(reads), tuple(writes), self.bits, times))

    def reduction(self, reads: list[int], writes: list[int], times: int = 1) -> None:
        self.add(_pass(Kind.REDUCTION, tuple(reads), tuple(writes), self.bits, times))

    def cross_entropy(self, logits: int) -> None:
        if self.training:
            self.reduction([logits], [])
