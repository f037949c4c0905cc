"""Estimates for variants on a chip of the catalogue, or on a platform that a table describes."""

from collections.abc import Sequence
from itertools import islice

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from paradnn.arrays import Flags, Floats, Words
from paradnn.costs.attention import AttentionForm, choose_attention
from paradnn.costs.operations import ForwardPass, Kind
from paradnn.costs.step import Execution
from paradnn.costs.totals import Costs
from paradnn.estimation.datasheet.constants import Fitted, Software, shipped
from paradnn.estimation.datasheet.kernel_sums import kernel_sums, units_of
from paradnn.estimation.datasheet.kernels import Kernels, gather_kernels, work_of
from paradnn.estimation.datasheet.step_parts import by_bound, step_parts
from paradnn.hardware.arithmetic import arithmetic_on, auto_dtype_on
from paradnn.hardware.catalogue import GIGA, TERA, Chip
from paradnn.hardware.chip_names import chip_called
from paradnn.number_formats import DTYPES, matmul_format
from paradnn.spec.plugin import Framework
from paradnn.spec.variant import Variant
from paradnn.table.axes import numbers

# A table does not say what kind of device an unknown one is, but no CPU of ours has this bandwidth.
ACCELERATOR_BANDWIDTH = 200e9
# FLOPs per byte, for a device whose bandwidth is unknown.
USUAL_RIDGE = 50
# No network between hosts was timed on its own, and clusters differ far more in it than in their
# chips. So each doubling of the hosts widens an interval by this much, in logs.
MARGIN_PER_DOUBLING = 0.02


def resolve_on(chip: Chip, variant: Variant) -> Variant:
    """`all` is the devices of one chip."""
    return variant.resolved(auto_dtype_on(chip), chip.devices_per_chip)


def chip_of_platform(records: pd.DataFrame) -> Chip:
    """Its entry in the catalogue, or else one made from its ceilings, peaks or best rate."""
    if (chip := chip_called(next(iter(records["hardware"].dropna()), None))) and chip.tflops:
        return chip
    devices = np.nan_to_num(numbers(records["devices"]), nan=1)

    def best(*columns: str, among: Flags | bool = True) -> float:
        found = (np.nan_to_num(numbers(records[name]) / devices * among).max() for name in columns)
        return float(next(filter(None, found), 0))

    columns = ("ceiling_flops_per_second", "peak_flops_per_second", "flops_per_second")
    rate = best(*columns) or TERA
    rates = {d: best(*columns, among=records["dtype"].isin([d]).to_numpy()) or rate for d in DTYPES}
    bandwidth = best("ceiling_bytes_per_second", "peak_bytes_per_second") or rate / USUAL_RIDGE
    is_cpu = bandwidth < ACCELERATOR_BANDWIDTH
    return Chip(
        name="CPU" if is_cpu else "unknown",
        kinds=[],
        devices_per_chip=1,
        tflops={dtype: rate / TERA for dtype, rate in rates.items()},
        memory_gb=np.nan_to_num(numbers(records["device_memory_bytes"])).max() / GIGA,
        bandwidth_gbs=bandwidth / GIGA,
        sources=[],
        architecture="CPU" if is_cpu else "unknown",
        board="unknown",
        cores=1 if is_cpu else 80,
        link_gbs=bandwidth / GIGA if is_cpu else 32,
    )


def execution_on(chip: Chip, variant: Variant, forward: ForwardPass | None) -> Execution:
    """With the form of attention that the engine would choose."""
    scores = (op for op in (forward.operations if forward else ()) if op.kind == Kind.ATTENTION)
    shapes = [each.shape for each in islice(scores, 2) if each.shape]
    if not shapes:
        return Execution()
    is_translated = variant.plugin is not None and variant.plugin.framework == Framework.PYTORCH
    if variant.built_in is None and not is_translated:
        # The engine swaps the attention of its own families and of PyTorch's models alone.
        return Execution(AttentionForm.PLAIN)
    (_, _, head_dim, keys), value_dim = shapes[0], shapes[-1][-1]
    head_dims = head_dim, value_dim
    name = choose_attention(chip.backend, chip.capability, variant["dtype"], [keys], head_dims)
    return Execution(AttentionForm.of([name]))


def kernels_on(chip: Chip, variants: Sequence[Variant], costs: Sequence[Costs]) -> list[Kernels]:
    """Of our own steps."""
    executions = [execution_on(chip, v, c.forward) for v, c in zip(variants, costs, strict=True)]
    return gather_kernels(variants, executions, list(map(work_of, variants, costs, executions)))


def hosts_of(chip: Chip, devices: ArrayLike) -> Floats:
    return np.asarray(np.ceil(np.divide(devices, chip.host_chips * chip.devices_per_chip)))


def estimate_parts(
    chip: Chip, variants: Sequence[Variant], costs: Sequence[Costs], fitted: Fitted | None = None
) -> Floats:
    """A row of seconds for each variant, and a column for each part of our own step."""
    fitted = fitted or shipped()
    sums = kernel_sums(kernels_on(chip, variants, costs), len(variants), chip, fitted)
    hosts = hosts_of(chip, [variant.device_count for variant in variants])
    return step_parts(sums, hosts, fitted.stack(chip, Software.OURS))


def margin_of(
    chip: Chip, dtype: str, quantization: str, devices: ArrayLike, software: Software
) -> Floats:
    """Half the width of an estimate's 90% interval, in logs, for each number of devices."""
    arithmetic = arithmetic_on(chip, dtype, matmul_format(quantization)).name
    on_one_host = shipped().margin(chip, units_of(chip, arithmetic, quantization), software)
    return on_one_host + MARGIN_PER_DOUBLING * np.log2(hosts_of(chip, devices))


def margin_on(chip: Chip, variants: Sequence[Variant]) -> Floats:
    """The same for our own steps."""
    setups = [(v["dtype"] or "float32", v["quantization"], v.device_count) for v in variants]
    by_setup = {setup: margin_of(chip, *setup, Software.OURS) for setup in set(setups)}
    return np.array([by_setup[setup] for setup in setups])


def bounds_of(parts: Floats) -> Words:
    seconds = by_bound(parts)
    largest = np.argmax(list(seconds.values()), axis=0)
    return np.asarray(np.array(list(seconds))[largest], dtype=object)
