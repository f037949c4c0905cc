"""A model's arrays, and the operations of its forward pass as a well-fused program runs them.

A closed form or a trace gives this list. Everything else about a step's cost follows from it.
"""

import math
from collections import Counter
from collections.abc import Iterable
from enum import IntEnum, StrEnum
from typing import NamedTuple

# Of a matmul, a convolution or either half of attention: (batch, rows, inner, columns).
Shape = tuple[int, int, int, int]


class Kind(StrEnum):
    MATMUL = "matmul"
    CONVOLUTION = "convolution"
    ATTENTION = "attention"
    GATHER = "gather"
    ELEMENTWISE = "element-wise"
    REDUCTION = "reduction"
    OPTIMIZER = "optimizer"
    COLLECTIVE = "collective"


class Activation(IntEnum):
    NONE = 0
    # Its gradient follows from its result, as that of ReLU or tanh does.
    PLAIN = 1
    # Its argument is multiplied by a function of itself, as in GELU, and training keeps both.
    GATED = 2


class Array(NamedTuple):
    """What an operation reads or writes, in the type that it is stored in."""

    elements: int
    bits: int
    has_gradient: bool = True
    # Every replica reads a weight in full, whereas the batch is split among them.
    is_weight: bool = False
    # Fused attention never stores its scores.
    is_scores: bool = False
    # The matrices of experts, which devices may share out among them.
    is_expert: bool = False


class Band(NamedTuple):
    """How many positions before and after its own a query can see."""

    before: int
    after: int


class Operation(NamedTuple):
    """An element-wise operation without results has joined a matmul, and only adds reads to it."""

    kind: Kind
    operands: tuple[Array, ...]
    results: tuple[Array, ...] = ()
    repeats: int = 1
    shape: Shape | None = None
    # The function that has joined it. With one, its backward pass reads the result again.
    activation: Activation = Activation.NONE
    # Of attention under a mask: the length of its sequences.
    masked_length: int = 0
    # A matmul of activations by a weight as it is stored, which is what quantization narrows.
    is_dense: bool = False
    # The rest is known only from a trace: the wider operand's dtype, and the number format that
    # the model's `precision` or its 8-bit operands ask for.
    dtype: str | None = None
    precision: str | None = None
    layer: str = ""
    # What that mask leaves visible. None is a causal mask without a window.
    band: Band | None = None

    @property
    def multiply_adds(self) -> int:
        return math.prod(self.shape) if self.shape else 0


class Role(StrEnum):
    """What an array that outlasts a step is for."""

    # In training it has a gradient and the optimizer's state.
    WEIGHT = "weight"
    # A parameter that gets no gradient: an integer, or one behind `stop_gradient`.
    FROZEN = "frozen"
    # The matrices of experts that no token is routed to.
    IDLE = "idle"
    # Those of quantized weights, where each group of rows has its own.
    SCALES = "scales"
    # An embedding table that is read and updated row by row.
    TABLE = "table"
    CACHE = "cache"
    # Any other variable, such as running statistics, or weights that are no parameters.
    STATE = "state"
    # The inputs, and the outputs of inference.
    BATCH = "batch"


PARAMETERS = Role.WEIGHT, Role.FROZEN, Role.IDLE, Role.TABLE


class HeldArrays(NamedTuple):
    """Like arrays that stay on the device between steps, in the type that they are stored in."""

    role: Role
    bits: int
    # Whether they are dense layers' matrices, which is what quantization narrows.
    is_dense: bool
    # Of all of them together.
    elements: int
    arrays: int
    is_expert: bool = False

    @property
    def bytes(self) -> int:
        return self.elements * self.bits // 8


def grouped(held: Iterable[HeldArrays]) -> tuple[HeldArrays, ...]:
    """One entry for each role and type."""
    totals: dict[HeldArrays, tuple[int, int]] = {}
    for each in held:
        elements, arrays = totals.get(key := each._replace(elements=0, arrays=0), (0, 0))
        totals[key] = elements + each.elements, arrays + each.arrays
    sums = sorted(totals.items())
    return tuple(key._replace(elements=size, arrays=count) for key, (size, count) in sums if size)


class ForwardPass(NamedTuple):
    """A record stores this by position, so a new field of any part goes last, with a default."""

    held: tuple[HeldArrays, ...]
    operations: list[Operation]
    tokens: int | None = None
    # The elements of the tables' rows that a step reads.
    touched_elements: int = 0
    # The parameters in the `Stack` that a pipeline would split.
    stacked_params: int = 0

    def having_role(self, *roles: Role) -> list[HeldArrays]:
        return [each for each in self.held if each.role in roles]

    @property
    def params(self) -> int:
        return sum(each.elements for each in self.having_role(*PARAMETERS))

    @property
    def output_layer(self) -> Operation | None:
        """The last operation that multiplies."""
        return next((each for each in reversed(self.operations) if each.shape), None)

    def compacted(self) -> "ForwardPass":
        """With each distinct operation once, whichever layers it belongs to."""
        repeats: Counter[Operation] = Counter()
        for operation in self.operations:
            repeats[operation._replace(layer="", repeats=0)] += operation.repeats
        return self._replace(operations=[op._replace(repeats=n) for op, n in repeats.items()])
