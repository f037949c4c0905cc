"""The kinds of operation that a platform is tuned for, and the candidates for computing each.

Which library or kernel is fastest depends on the chip, the dtype and the version of XLA. So each
platform times its candidates on a small probe of each kind, and a step gets its own kind's winner.
"""

from collections import Counter
from collections.abc import Iterable, Mapping
from enum import StrEnum

from paradnn.costs.attention import CUDNN, KERNELS, PALLAS
from paradnn.costs.operations import Kind, Operation


class ProbedKind(StrEnum):
    """A kind of operation that has a probe."""

    MATMUL = "matmul"
    # Few rows by large weights, so that reading the weights takes much of the time.
    THIN_MATMUL = "thin matmul"
    # So small that launching it takes much of the time, as in a recurrent cell.
    SMALL_MATMUL = "small matmul"
    MATVEC = "matrix-vector product"
    CONVOLUTION = "convolution"
    SHORT_ATTENTION = "short attention"
    LONG_ATTENTION = "long attention"


# The candidate that leaves the operation to XLA. Each of the others names a formulation.
XLA = "xla"
ONEDNN, SPLIT_MATVEC = "onednn", "split-matvec"
EIGEN_MATMUL, EIGEN_CONVOLUTION = "eigen-matmul", "eigen-convolution"
# These call a library that may fail on some software or shape. A step then goes without.
FALLIBLE = KERNELS | {ONEDNN}

# By backend. The first candidate is the default, which another has to beat beyond the noise.
CANDIDATES: dict[str, dict[ProbedKind, tuple[str, ...]]] = {
    "cpu": {
        ProbedKind.MATMUL: (XLA, EIGEN_MATMUL, ONEDNN),
        ProbedKind.THIN_MATMUL: (XLA, EIGEN_MATMUL, ONEDNN),
        ProbedKind.SMALL_MATMUL: (XLA, EIGEN_MATMUL),
        ProbedKind.MATVEC: (XLA, SPLIT_MATVEC, ONEDNN),
        ProbedKind.CONVOLUTION: (EIGEN_CONVOLUTION, XLA, ONEDNN),
    },
    "gpu": {ProbedKind.SHORT_ATTENTION: (CUDNN, XLA), ProbedKind.LONG_ATTENTION: (CUDNN, XLA)},
    "tpu": {ProbedKind.SHORT_ATTENTION: (PALLAS, XLA), ProbedKind.LONG_ATTENTION: (PALLAS, XLA)},
}

# The winners for a step's dtype and mode. A kind that is missing has its default.
Winners = Mapping[ProbedKind, str]

MOST_THIN_ROWS = 128
MOST_SMALL_MULTIPLY_ADDS = 2**23


def winner(backend: str, kind: ProbedKind, winners: Winners) -> str:
    return winners.get(kind) or CANDIDATES.get(backend, {}).get(kind, (XLA,))[0]


def main_kind(operations: Iterable[Operation]) -> ProbedKind:
    """The kind that should take most of a step. A compiler option holds for all of a step."""
    amounts: Counter[ProbedKind] = Counter()
    for operation in operations:
        if operation.shape:
            batch, rows, inner, columns = operation.shape
            # Reading a weight takes about as long as multiplying it by a few dozen rows.
            amount = batch * (rows + MOST_THIN_ROWS // 4) * inner * columns * operation.repeats
            amounts[_kind_of(operation, rows)] += amount
    return max(amounts, key=amounts.__getitem__, default=ProbedKind.MATMUL)


def _kind_of(operation: Operation, rows: int) -> ProbedKind:
    if operation.kind == Kind.CONVOLUTION:
        return ProbedKind.CONVOLUTION
    if rows == 1:
        return ProbedKind.MATVEC
    if operation.multiply_adds <= MOST_SMALL_MULTIPLY_ADDS:
        return ProbedKind.SMALL_MATMUL
    return ProbedKind.THIN_MATMUL if rows <= MOST_THIN_ROWS else ProbedKind.MATMUL
