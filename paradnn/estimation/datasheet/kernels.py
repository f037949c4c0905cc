"""The kernels that one device runs in each of many variants' steps, as arrays."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from paradnn.arrays import Floats, Indices, Words
from paradnn.costs.attention import AttentionForm
from paradnn.costs.operations import Kind
from paradnn.costs.step import Execution, Work, step_work
from paradnn.costs.totals import Costs
from paradnn.spec.variant import Variant

# A step that is known only by its totals is taken to launch this many kernels for each matmul.
LAUNCHES_PER_MATMUL = {True: 6, False: 2}
# The shape of a matmul that wastes nothing, for those whose own is unknown.
_LARGE = (1, 4096, 4096, 4096)


class Layout(NamedTuple):
    """What a variant's kernels have in common."""

    dtype: str
    quantization: str
    devices: int
    tensor_devices: int
    parallelism: str
    microbatches: int
    attention: AttentionForm

    @classmethod
    def of(cls, variant: Variant, execution: Execution) -> "Layout":
        return cls(
            dtype=variant["dtype"] or "float32",
            quantization=variant["quantization"],
            devices=variant["devices"] or 1,
            tensor_devices=variant.tensor_devices,
            parallelism=variant["parallelism"],
            microbatches=variant["microbatches"],
            attention=execution.attention,
        )


@dataclass(frozen=True)
class Kernels:
    """The distinct kernels of the variants of one layout, with one device's share of the work.

    The variant at place `users[n]` runs the kernel at place `uses[n]`.
    """

    layout: Layout
    kinds: Words
    precisions: Words
    shapes: Floats
    flops: Floats
    bytes: Floats
    launches: Floats
    users: Indices
    uses: Indices


def work_of(variant: Variant, costs: Costs, execution: Execution) -> list[Work]:
    if costs.forward is not None:
        return step_work(variant, costs.forward, execution)
    if costs.flops is None:
        return []
    launches = (costs.products or 1) * LAUNCHES_PER_MATMUL[variant["mode"] == "train"]
    return [Work(Kind.MATMUL, costs.flops, costs.bytes or 0, launches)]


def gather_kernels(layouts: Sequence[Layout], works: Sequence[list[Work]]) -> list[Kernels]:
    """`works` has each variant's work, on all of its devices together."""
    found: dict[Layout, tuple[dict[Work, int], list[int], list[int]]] = {}
    for place, (layout, work) in enumerate(zip(layouts, works, strict=True)):
        distinct, users, uses = found.setdefault(layout, ({}, [], []))
        users += [place] * len(work)
        uses += [distinct.setdefault(each, len(distinct)) for each in work]
    return [_kernels(layout, list(each[0]), *each[1:]) for layout, each in found.items() if each[0]]


def _kernels(layout: Layout, work: list[Work], users: list[int], uses: list[int]) -> Kernels:
    flops, moved, launches = np.array([(w.flops, w.bytes, w.launches) for w in work], float).T
    shapes = np.array([each.shape or _LARGE for each in work], dtype=float)
    pieces = layout.devices // layout.tensor_devices
    if layout.parallelism == "pipeline":
        # Each stage has its share of the layers, and runs them once for each microbatch.
        pieces, launches = layout.microbatches, launches * layout.microbatches / layout.devices
    by_batch = np.array([each.batch_dimension for each in work])
    by_heads_or_columns = np.where(shapes[:, 0] > 1, 0, 3)
    for split, parts in ((by_batch, pieces), (by_heads_or_columns, layout.tensor_devices)):
        cut = np.arange(len(work)), split
        shapes[cut] = np.ceil(shapes[cut] / parts)
    return Kernels(
        layout,
        kinds=np.array([each.kind.value for each in work]),
        precisions=np.array([each.precision or "" for each in work]),
        shapes=shapes.T,
        flops=flops / layout.devices,
        bytes=moved / layout.devices,
        launches=launches,
        users=np.array(users),
        uses=np.array(uses),
    )
