"""The kernels that one device runs in each of many variants' steps, as arrays."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import starmap
from typing import NamedTuple

import numpy as np

from paradnn.arrays import Flags, Floats, Indices, Words
from paradnn.costs.attention import AttentionForm
from paradnn.costs.operations import Kind
from paradnn.costs.step import Execution, Work, step_work
from paradnn.costs.totals import Costs
from paradnn.spec.variant import Variant

# A step that is known only by its totals is taken to launch this many kernels for each matmul.
LAUNCHES_PER_MATMUL = {True: 6, False: 2}
# The shape of a matmul that wastes nothing, for those whose own is unknown.
_LARGE = (1, 4096, 4096, 4096)


class Setup(NamedTuple):
    """What decides how fast the kernels of a variant are, whatever their shapes."""

    dtype: str
    quantization: str
    attention: AttentionForm


@dataclass(frozen=True)
class Kernels:
    """The distinct kernels of the variants of one setup, with one device's share of the work.

    The variant at place `users[n]` runs the kernel at place `uses[n]`.
    """

    setup: Setup
    kinds: Words
    precisions: Words
    # Of a collective, in place of a matmul's: (devices, stride, bytes, 0).
    shapes: Floats
    flops: Floats
    bytes: Floats
    launches: Floats
    is_expert: Flags
    # Of a collective: its name, and whether it can run beside the arithmetic.
    names: Words
    can_overlap: Flags
    users: Indices
    uses: Indices


class _Layout(NamedTuple):
    devices: int
    tensor_devices: int
    parallelism: str
    microbatches: int


def work_of(variant: Variant, costs: Costs, execution: Execution) -> list[Work]:
    if costs.forward is not None:
        return step_work(variant, costs.forward, execution)
    if costs.flops is None:
        return []
    launches = (costs.products or 1) * LAUNCHES_PER_MATMUL[variant["mode"] == "train"]
    return [Work(Kind.MATMUL, costs.flops, costs.bytes or 0, launches)]


def gather_kernels(
    variants: Sequence[Variant], executions: Sequence[Execution], works: Sequence[list[Work]]
) -> list[Kernels]:
    """`works` has each variant's work, on all of its devices together."""
    # For each setup: the place of each distinct kernel, and each (variant, kernel) pair of places.
    places: dict[Setup, dict[tuple[Work, _Layout], int]] = defaultdict(dict)
    runs: dict[Setup, list[tuple[int, int]]] = defaultdict(list)
    for user, variant in enumerate(variants):
        dtype, attention = variant["dtype"] or "float32", executions[user].attention
        setup = Setup(dtype, variant["quantization"], attention)
        layout = _Layout(
            variant.device_count,
            variant.tensor_devices,
            variant["parallelism"],
            variant["microbatches"],
        )
        known = places[setup]
        runs[setup] += [(user, known.setdefault((w, layout), len(known))) for w in works[user]]
    return [_as_arrays(setup, known, runs[setup]) for setup, known in places.items() if known]


class _Kernel(NamedTuple):
    work: Work
    shape: Sequence[float]
    # The share of the work's FLOPs and bytes that a device's time goes into.
    share: float
    launches: float


def _on_one_device(work: Work, layout: _Layout) -> _Kernel:
    if each := work.collective:
        return _Kernel(work, (each.devices, each.stride, each.bytes, 0), 0, each.times)
    shape, launches = list(map(float, work.shape or _LARGE)), float(work.launches)
    by_batch, pieces = work.batch_dimension, layout.devices // layout.tensor_devices
    share = 1 / layout.devices
    if layout.parallelism == "pipeline":
        # Each stage has its share of the layers, and runs them once for each microbatch. It also
        # waits while the pipeline fills and drains.
        pieces, ticks = layout.microbatches, layout.microbatches + layout.devices - 1
        launches, share = launches * ticks / layout.devices, share * ticks / pieces
    by_heads_or_columns = 0 if shape[0] > 1 else 3
    if work.experts:
        shape[0], shape[by_batch] = work.experts, shape[by_batch] / work.experts
        by_batch = 0 if layout.parallelism == "expert" else by_batch
    for dimension, parts in ((by_batch, pieces), (by_heads_or_columns, layout.tensor_devices)):
        shape[dimension] = max(shape[dimension] / parts, 1)
    return _Kernel(work, shape, share, launches)


def _as_arrays(
    setup: Setup, distinct: Iterable[tuple[Work, _Layout]], runs: list[tuple[int, int]]
) -> Kernels:
    work, shapes, shares, launches = zip(*starmap(_on_one_device, distinct), strict=True)
    users, uses = np.array(runs).T
    flops, moved = np.array([(each.flops, each.bytes) for each in work], float).T * shares
    return Kernels(
        setup,
        kinds=np.array([each.kind.value for each in work]),
        precisions=np.array([each.precision or "" for each in work]),
        shapes=np.array(shapes, float).T,
        flops=flops,
        bytes=moved,
        launches=np.array(launches, float),
        is_expert=np.array([each.experts > 0 for each in work]),
        names=np.array([each.collective.name if each.collective else "" for each in work]),
        can_overlap=np.array([bool(w.collective and w.collective.can_overlap) for w in work]),
        users=users,
        uses=uses,
    )
