"""Upgrading the results of an earlier format, in memory. The files stay as they are."""

import hashlib

from paradnn.costs.attention import ASSUMED_KERNEL, LONG_SEQUENCE
from paradnn.costs.closed_forms import closed_form
from paradnn.costs.loss import loss_chunks
from paradnn.costs.step import Execution
from paradnn.spec.axes import ADDED_AXES, COMMON_AXES
from paradnn.spec.columns import OUR_PREFIX
from paradnn.spec.variant import Variant
from paradnn.store.records import FORMAT_VERSION, Cause, Header, Record

# Format 1 had no causes. This is how its detail ended when the host's memory ran low.
_HOST_MEMORY_DETAIL = "as the host's memory ran low"


def upgrade(header: Header, records: list[Record]) -> tuple[Header, list[Record]]:
    if header.format_version < 2:
        header = header.having(user_peak_flops_per_second=_user_peaks(header, records))
        records = [_with_present_costs(header, _with_cause(record)) for record in records]
    if header.format_version < 3:
        header = header.having(run=_run_name(header), has_ladders=header.sweep == "core")
        if header.imported_from:
            records = list(map(with_assumed_attention, records))
    if header.timing_method == 2 and _is_untouched_by_method_3(header, records):
        header = header.having(timing_method=3, continues=header.stack)
    return header.having(format_version=FORMAT_VERSION), records


def _run_name(header: Header) -> str:
    """A resumed run kept its first ceilings, so their digits tell it from every other run."""
    mark = header.ceilings.bytes_per_second if header.ceilings else header.created
    digest = hashlib.sha256(f"{header.platform} {mark}".encode()).hexdigest()[:6]
    return f"{'imported' if header.imported_from else header.sweep or 'run'}-{digest}"


def with_assumed_attention(record: Record) -> Record:
    """Other tools run attention as a fused kernel, which skips the work that a mask hides."""
    variant = record.variant.having(dtype=record.axes.get("dtype"))
    if "heads" not in variant.axes or variant["mode"] == "decode":
        return record
    costs = closed_form(variant, Execution.of([ASSUMED_KERNEL]))
    if costs.params is None:
        return record
    return record.having(formulations=[ASSUMED_KERNEL], bytes=costs.bytes, work=costs.work)


def _is_untouched_by_method_3(header: Header, records: list[Record]) -> bool:
    """On one CPU device, with its formulations, only the steps of a few variants have changed."""
    return (
        header.device.backend == "cpu"
        and header.device.count == 1
        and "formulations" not in header.settings
        and not any(_has_another_step(record.variant) for record in records)
    )


def _has_another_step(variant: Variant) -> bool:
    length = variant.axes.get("length") if "heads" in variant.axes else None
    has_experts = variant.built_in is not None and variant.axes.get("experts", 1) > 1
    is_long = isinstance(length, int) and length >= LONG_SEQUENCE
    return is_long or has_experts or variant.recomputes_layers or loss_chunks(variant) > 1


def upgrade_axes(header: Header, record: Record) -> Record:
    """An axis with the name of a common one that its format lacked is a plug-in's field."""
    ours = {
        OUR_PREFIX + name: COMMON_AXES[name].default
        for name, version in ADDED_AXES.items()
        if header.format_version < version and name in record.axes
    }
    return record.having(axes=record.axes | ours) if ours else record


def _user_peaks(header: Header, records: list[Record]) -> dict[str, float]:
    """Format 1 had --peak-tflops in each record. An imported table's peaks stay in its rows."""
    if header.imported_from:
        return {}
    return {
        record.arithmetic: record.peak_flops_per_second
        / header.device.units(record.variant["devices"] or 1)
        for record in records
        if record.peak_source == "user" and record.arithmetic and record.peak_flops_per_second
    }


def _with_cause(record: Record) -> Record:
    if record.status == "oom" and _HOST_MEMORY_DETAIL in str(record.detail):
        return record.having(cause=Cause.HOST_MEMORY)
    return record


def _with_present_costs(header: Header, record: Record) -> Record:
    """Format 1 counted only the bytes of matmuls and of one replica's optimizer."""
    variant, execution = record.variant, Execution()
    if header.imported_from is None:
        is_narrow = variant["mode"] == "infer" and variant["dtype"] != "float32"
        execution = Execution.of(record.formulations)._replace(float32_weights=is_narrow)
    record = record.having(has_float32_weights=execution.float32_weights)
    costs = closed_form(variant.having(dtype=record.axes.get("dtype")), execution)
    if costs.params is None:
        return record.having(has_old_bytes=record.bytes is not None)
    return record.having(
        bytes=costs.bytes, masked_flops=costs.masked_flops, work=costs.work, tokens=costs.tokens
    )
