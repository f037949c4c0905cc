"""A step's estimated time on a chip, as the sum of its kernels' times."""

from collections.abc import Sequence
from itertools import islice

import numpy as np

from paradnn.arrays import Flags, Floats, Indices
from paradnn.costs.attention import AttentionForm, choose_attention
from paradnn.costs.operations import ForwardPass, Kind
from paradnn.costs.step import Execution
from paradnn.estimation.datasheet import kernel_time
from paradnn.estimation.datasheet.constants import Fitted
from paradnn.estimation.datasheet.kernels import Kernels, Layout
from paradnn.hardware.arithmetic import arithmetic_on
from paradnn.hardware.catalogue import TERA, Chip
from paradnn.number_formats import NUMBER_FORMATS
from paradnn.spec.variant import Variant

# Each part of a step, and the bound that it counts towards. A platform's records rescale each.
PARTS = {
    "matmul arithmetic": "compute",
    "convolution arithmetic": "compute",
    "matmul traffic": "memory",
    "passes": "memory",
    "optimizer": "memory",
    "gathers": "memory",
    "collectives": "memory",
    "launches": "overhead",
}
_PLACE = {name: place for place, name in enumerate(PARTS)}
# The part of each kind of kernel that only moves bytes, and its share of the bandwidth.
_STREAMS = {
    Kind.ELEMENTWISE: ("passes", "stream_share"),
    Kind.REDUCTION: ("passes", "reduction_share"),
    Kind.OPTIMIZER: ("optimizer", "stream_share"),
    Kind.GATHER: ("gathers", "reduction_share"),
}


def units_of(chip: Chip, arithmetic: str, quantization: str = "none") -> str:
    """Which of a chip's fits applies."""
    if NUMBER_FORMATS[arithmetic].bits == 8:
        return "8-bit"
    if arithmetic == "float32" or chip.architecture in ("Pascal", "CPU"):
        return "vector"
    return "int8-weights" if quantization.endswith("-weights") else "matrix"


def execution_on(chip: Chip, variant: Variant, forward: ForwardPass | None) -> Execution:
    """With the form of attention that the engine would choose."""
    scores = (op for op in (forward.operations if forward else ()) if op.kind == Kind.ATTENTION)
    shapes = [each.shape for each in islice(scores, 2) if each.shape]
    if not shapes:
        return Execution()
    if variant.built_in is None:
        # The engine swaps the attention of its own families alone.
        return Execution(AttentionForm.PLAIN)
    (_, _, head_dim, keys), value_dim = shapes[0], shapes[-1][-1]
    head_dims = head_dim, value_dim
    name = choose_attention(chip.backend, chip.capability, variant["dtype"], [keys], head_dims)
    return Execution(AttentionForm.of([name]))


def step_parts(kernels: Sequence[Kernels], count: int, chip: Chip, fitted: Fitted) -> Floats:
    """Seconds, with a row for each of `count` variants and a column for each of `PARTS`."""
    parts = np.zeros((count, len(PARTS)))
    for group in kernels:
        seconds, places = _kernel_seconds(group, chip, fitted)
        # The timings of plain float32 had the host's latency in them, which a compiled step lacks.
        fit = fitted.constants(chip, "matrix")
        is_convolution = group.kinds == Kind.CONVOLUTION
        launching = group.launches * (fit["latency"] + is_convolution * fit["convolution_latency"])
        stretch = _pipeline_stretch(group.layout)
        # The count of the collectives has a pipeline's filling in it already.
        seconds *= np.where(group.kinds == Kind.COLLECTIVE, 1, stretch)
        np.add.at(parts, (group.users, places[group.uses]), seconds[group.uses])
        np.add.at(parts[:, _PLACE["launches"]], group.users, stretch * launching[group.uses])
    return parts


def _pipeline_stretch(layout: Layout) -> float:
    """A pipeline's stages wait while it fills and drains."""
    if layout.parallelism != "pipeline":
        return 1
    return (layout.microbatches + layout.devices - 1) / layout.microbatches


def _kernel_seconds(kernels: Kernels, chip: Chip, fitted: Fitted) -> tuple[Floats, Indices]:
    """Each kernel's time without its launch, and the place of the part that it belongs to."""
    kinds = kernels.kinds
    seconds, places = np.zeros(len(kinds)), np.zeros(len(kinds), dtype=int)
    fit = fitted.constants(chip, "vector")
    for kind, (part, share) in _STREAMS.items():
        own = kinds == kind
        seconds[own] = kernels.bytes[own] / (chip.bytes_per_second * fit[share])
        places[own] = _PLACE[part]
    own = kinds == Kind.COLLECTIVE
    seconds[own] = kernel_time.sending(kernels.bytes[own] / 2, chip, fit)
    places[own] = _PLACE["collectives"]

    for kind in (Kind.MATMUL, Kind.CONVOLUTION, Kind.ATTENTION):
        for precision in np.unique(kernels.precisions[kinds == kind]):
            own = (kinds == kind) & (kernels.precisions == precision)
            seconds[own], is_compute = _multiplying(kernels, own, kind, precision, chip, fitted)
            part = "convolution arithmetic" if kind == Kind.CONVOLUTION else "matmul arithmetic"
            places[own] = np.where(is_compute, _PLACE[part], _PLACE["matmul traffic"])
    return seconds, places


def _multiplying(
    kernels: Kernels, own: Flags, kind: Kind, precision: str, chip: Chip, fitted: Fitted
) -> tuple[Floats, Flags]:
    """The seconds of some kernels of one kind and precision, and whether arithmetic bounds each."""
    layout = kernels.layout
    arithmetic = arithmetic_on(chip, layout.dtype, precision or None).name
    units = units_of(chip, arithmetic, layout.quantization if kind == Kind.MATMUL else "none")
    fit = fitted.constants(chip, units)
    rate = chip.tflops.get(arithmetic, np.nan) * TERA / chip.devices_per_chip
    shapes, amounts = kernels.shapes[:, own], (kernels.flops[own], kernels.bytes[own])
    if kind == Kind.ATTENTION and layout.attention == AttentionForm.FUSED:
        keys = np.maximum(shapes[2], shapes[3])
        compute, memory = kernel_time.fused_attention(keys, *amounts, rate, chip, fit)
    else:
        compute, memory = kernel_time.matmul(shapes, *amounts, rate, chip, fit)
    if kind == Kind.CONVOLUTION:
        # Plain float32 gains from Winograd's method, which matrix units do not use.
        compute *= fit["convolution"] if units == "vector" else max(fit["convolution"], 1)
    # Padding is no arithmetic that the model needs, so it does not decide the bound.
    is_compute = amounts[0] / (rate * fit["rate_share"]) >= memory
    return kernel_time.overlapped(compute, memory, fit), is_compute
