"""Building a forward pass layer by layer, for the closed forms."""

from collections.abc import Sequence
from functools import lru_cache, partial

from paradnn.costs.operations import (
    Activation,
    Array,
    Band,
    HeldArrays,
    Kind,
    Operation,
    Role,
    Shape,
)
from paradnn.costs.step import MASTER_BYTES, Execution
from paradnn.number_formats import number_format
from paradnn.spec.variant import Variant

ID_BITS = 32


# The variants of a grid have most of their operations in common, so these two are cached.
@lru_cache(maxsize=2**16)
def _by_weight(
    kind: Kind,
    inputs: int,
    shape: Shape,
    bits: int,
    times: int,
    activation: Activation,
    is_first: bool,
) -> Operation:
    batch, rows, inner, columns = shape
    weight = Array(batch * inner * columns, bits, is_weight=True)
    operands = Array(inputs, bits, not is_first), weight
    result = Array(batch * rows * columns, bits)
    is_dense = kind == Kind.MATMUL
    return Operation(kind, operands, (result,), times, shape, activation, is_dense=is_dense)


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
        self.bits = number_format(variant["dtype"]).bits
        has_masters = self.training or execution.float32_weights
        self.weight_bits = 8 * MASTER_BYTES if has_masters else self.bits
        self.is_tuned = execution.is_tuned
        self.held: list[HeldArrays] = []
        self.touched_elements = self.stacked_params = 0
        self.tokens: int | None = None
        self.operations: list[Operation] = []

    def add(self, operation: Operation) -> None:
        if operation.repeats:
            self.operations.append(operation)

    def hold(
        self, role: Role, size: int, bits: int, times: int = 1, is_dense: bool = False
    ) -> None:
        self.held.append(HeldArrays(role, bits, is_dense, size * times, times))

    def parameters(self, size: int, times: int = 1, is_dense: bool = False) -> None:
        """`is_dense` marks the matrices that dense layers multiply by."""
        self.hold(Role.WEIGHT, size, self.weight_bits, times, is_dense)

    def matmul(
        self,
        rows: int,
        inner: int,
        columns: int,
        times: int = 1,
        *,
        activation: Activation = Activation.NONE,
        is_first: bool = False,
    ) -> None:
        """By a weight that `parameters` has counted. A first layer's input needs no gradient."""
        shape, inputs = (1, rows, inner, columns), rows * inner
        if is_first:
            self.hold(Role.BATCH, inputs, self.bits)
        self.add(_by_weight(Kind.MATMUL, inputs, shape, self.bits, times, activation, is_first))

    def dense(
        self,
        rows: int,
        inner: int,
        width: int,
        times: int = 1,
        *,
        activation: Activation = Activation.NONE,
        is_first: bool = False,
    ) -> None:
        self.parameters(inner * width, times, is_dense=True)
        self.parameters(width, times)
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
        self.parameters(inner * width, times)
        if is_first:
            self.hold(Role.BATCH, inputs, self.bits)
        shape = (1, pixels, inner, width)
        self.add(
            _by_weight(Kind.CONVOLUTION, inputs, shape, self.bits, times, Activation.NONE, is_first)
        )

    def attention(
        self,
        shape: Shape,
        times: int,
        *,
        causal: bool,
        window: int = 0,
        value_dim: int = 0,
        operands: Sequence[Array] = (),
    ) -> None:
        """`shape` is that of the scores' matmul, and `operands` are the stored keys and values."""
        batch, rows, key_dim, keys = shape
        query, result = (
            Array(batch * rows * n, self.bits) for n in (key_dim, value_dim or key_dim)
        )
        key, value = operands or [Array(batch * keys * key_dim, self.bits)] * 2
        scores = Array(batch * rows * keys, self.bits, is_scores=True)
        half = partial(
            Operation,
            Kind.ATTENTION,
            repeats=times,
            masked_length=keys if causal and keys > 1 else 0,
            band=Band(window - 1, 0) if causal and window else None,
        )
        self.add(half((query, key), (scores,), shape=shape))
        self.add(half((scores, value), (result,), shape=(batch, rows, keys, value_dim or key_dim)))

    def embedding(self, tokens: int, vocabulary: int, width: int, is_tied: bool = False) -> None:
        """The rows are read here, and written by whatever pass they go on to."""
        self.parameters(vocabulary * width, is_dense=is_tied)
        self.tokens = tokens
        self.hold(Role.BATCH, tokens, ID_BITS)
        self.add(Operation(Kind.GATHER, (Array(tokens * width, self.bits),)))

    def elementwise(self, reads: list[int], writes: list[int], times: int = 1) -> None:
        """Without `writes` it has joined the last matmul, as adding a residual does."""
        self.add(_pass(Kind.ELEMENTWISE, tuple(reads), tuple(writes), self.bits, times))

    def reduction(self, reads: list[int], writes: list[int], times: int = 1) -> None:
        self.add(_pass(Kind.REDUCTION, tuple(reads), tuple(writes), self.bits, times))

    def cross_entropy(self, logits: int) -> None:
        if self.training:
            self.reduction([logits], [])
        else:
            self.hold(Role.BATCH, logits, self.bits)
