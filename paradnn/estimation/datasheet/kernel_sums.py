"""The seconds that a step's kernels take on a chip, added up by their kind."""

from collections.abc import Sequence
from enum import IntEnum, auto

import numpy as np

from paradnn.arrays import Flags, Floats, Indices
from paradnn.costs.attention import AttentionForm
from paradnn.costs.operations import Kind
from paradnn.estimation.datasheet import kernel_time
from paradnn.estimation.datasheet.constants import Fitted
from paradnn.estimation.datasheet.kernels import Kernels
from paradnn.hardware.arithmetic import arithmetic_on, auto_dtype_on
from paradnn.hardware.catalogue import TERA, Chip
from paradnn.number_formats import NUMBER_FORMATS


class Sum(IntEnum):
    """The columns of `kernel_sums`. A matmul counts towards whichever of its two limits binds."""

    MATMUL_ARITHMETIC = 0
    EXPERT_ARITHMETIC = auto()
    ATTENTION_ARITHMETIC = auto()
    CONVOLUTION_ARITHMETIC = auto()
    MATMUL_TRAFFIC = auto()
    EXPERT_TRAFFIC = auto()
    ATTENTION_TRAFFIC = auto()
    PASSES = auto()
    OPTIMIZER = auto()
    GATHERS = auto()
    # Of activations, which the next kernel waits for, and of weights and their gradients.
    SENDING_ACTIVATIONS = auto()
    SENDING_WEIGHTS = auto()
    LINK_LATENCY = auto()
    LAUNCHES = auto()


# Each kind of kernel that only moves bytes, with its sum and its share of the bandwidth.
_STREAMS = {
    Kind.ELEMENTWISE: (Sum.PASSES, "stream_share"),
    Kind.REDUCTION: (Sum.PASSES, "reduction_share"),
    Kind.OPTIMIZER: (Sum.OPTIMIZER, "stream_share"),
    Kind.GATHER: (Sum.GATHERS, "reduction_share"),
}
# Each kind that multiplies, with its sums when the arithmetic binds and when the memory does.
_MULTIPLYING = {
    Kind.MATMUL: (Sum.MATMUL_ARITHMETIC, Sum.MATMUL_TRAFFIC),
    Kind.CONVOLUTION: (Sum.CONVOLUTION_ARITHMETIC, Sum.MATMUL_TRAFFIC),
    Kind.ATTENTION: (Sum.ATTENTION_ARITHMETIC, Sum.ATTENTION_TRAFFIC),
}


def units_of(chip: Chip, arithmetic: str, quantization: str = "none") -> str:
    """Which of a chip's fits applies."""
    if NUMBER_FORMATS[arithmetic].bits == 8:
        return "8-bit"
    if arithmetic == "float32" or chip.architecture in ("Pascal", "CPU"):
        return "vector"
    return "int8-weights" if quantization.endswith("-weights") else "matrix"


def kernel_sums(kernels: Sequence[Kernels], count: int, chip: Chip, fitted: Fitted) -> Floats:
    """With a row for each of `count` variants, and a column for each `Sum`."""
    sums = np.zeros((count, len(Sum)))
    # The timings of plain float32 had the host's latency in them, which a compiled step lacks.
    fit = fitted.constants(chip, "matrix")
    for group in kernels:
        seconds, places = _kernel_seconds(group, chip, fitted)
        is_convolution = group.kinds == Kind.CONVOLUTION
        waiting = group.launches * (fit["latency"] + is_convolution * fit["convolution_latency"])
        if (own := group.kinds == Kind.COLLECTIVE).any():
            each = kernel_time.collective(group.names[own], group.shapes[:, own], chip, fit)
            seconds[own], waiting[own] = np.array(each) * group.launches[own]
            overlaps = group.can_overlap[own]
            places[own] = np.where(overlaps, Sum.SENDING_WEIGHTS, Sum.SENDING_ACTIVATIONS)
        waits = np.where(own, Sum.LINK_LATENCY, Sum.LAUNCHES)
        for amounts, columns in ((seconds, places), (waiting, waits)):
            cells = group.users * len(Sum) + columns[group.uses]
            sums += np.bincount(cells, amounts[group.uses], sums.size).reshape(sums.shape)
    return sums


def _kernel_seconds(kernels: Kernels, chip: Chip, fitted: Fitted) -> tuple[Floats, Indices]:
    """Each kernel's time without its launch, and the sum that it belongs to."""
    kinds = kernels.kinds
    seconds, places = np.zeros(len(kinds)), np.zeros(len(kinds), dtype=int)
    fit = fitted.constants(chip, "vector")
    for kind, (place, share) in _STREAMS.items():
        own = kinds == kind
        seconds[own] = kernels.bytes[own] / (chip.bytes_per_second * min(fit[share], 1))
        places[own] = place
    for kind, sums in _MULTIPLYING.items():
        of_kind = kinds == kind
        for precision in set(kernels.precisions[of_kind].tolist()):
            own = of_kind & (kernels.precisions == precision)
            seconds[own], is_compute = _multiplying(kernels, own, kind, precision, chip, fitted)
            of_experts = np.where(is_compute, Sum.EXPERT_ARITHMETIC, Sum.EXPERT_TRAFFIC)
            places[own] = np.where(kernels.is_expert[own], of_experts, np.where(is_compute, *sums))
    return seconds, places


def _multiplying(
    kernels: Kernels, own: Flags, kind: Kind, precision: str, chip: Chip, fitted: Fitted
) -> tuple[Floats, Flags]:
    """The seconds of some kernels of one kind and precision, and whether arithmetic bounds each."""
    setup = kernels.setup
    dtype = auto_dtype_on(chip) if setup.dtype == "auto" else setup.dtype
    arithmetic = arithmetic_on(chip, dtype, precision or None).name
    units = units_of(chip, arithmetic, setup.quantization if kind == Kind.MATMUL else "none")
    fit = fitted.constants(chip, units)
    rate = chip.tflops.get(arithmetic, np.nan) * TERA / chip.devices_per_chip
    time = kernel_time.convolution if kind == Kind.CONVOLUTION else kernel_time.matmul
    if kind == Kind.ATTENTION and setup.attention == AttentionForm.FUSED:
        time = kernel_time.fused_attention
    flops = kernels.flops[own]
    compute, memory = time(kernels.shapes[:, own], flops, kernels.bytes[own], rate, chip, fit)
    # Padding is no arithmetic that the model needs, so it does not decide the bound.
    is_compute = flops / (rate * fit["rate_share"]) >= memory
    # Winograd's method does fewer FLOPs than are counted, but no estimate relies on that.
    compute = np.maximum(compute, flops / rate)
    return kernel_time.overlapped(compute, memory, fit["overlap"]), is_compute
