"""From a worker's result to a record."""

from collections.abc import Mapping

from paradnn.costs.attention import KERNELS
from paradnn.costs.closed_forms import closed_form
from paradnn.costs.operations import Kind
from paradnn.error_text import shorten
from paradnn.protocol import Failure, Measurement, StepInfo
from paradnn.runner.calibration import Calibration
from paradnn.spec.variant import Variant
from paradnn.store.records import Record, now


def make_record(
    calibration: Calibration,
    variant: Variant,
    outcome: Measurement | Failure,
    failed_kernels: Mapping[str, str] | None = None,
) -> Record:
    # A failure before the step was traced leaves only the closed form.
    step = outcome.step or StepInfo(closed_form(variant))
    failure = outcome if isinstance(outcome, Failure) else None
    measurement = outcome if isinstance(outcome, Measurement) else Measurement(step, samples=[])
    arithmetic = calibration.arithmetic(variant["dtype"], step.costs.precision)
    peak = calibration.peak(variant["dtype"], step.costs.precision)
    units = calibration.device.units(variant["devices"])
    forward = step.costs.forward
    has_attention = any(kind == Kind.ATTENTION for kind, *_ in step.costs.work)
    return Record.of(
        variant,
        status=failure.cause.status if failure else "ok",
        cause=failure.cause if failure else None,
        detail=shorten(failure.detail) if failure else step.note,
        finished=now(),
        # A record has each of these under the same name, except for the forward pass.
        **vars(step.costs),
        forward_pass=forward.compacted() if forward and not variant.has_closed_form else None,
        samples=measurement.samples,
        steps_per_sample=measurement.steps_per_sample,
        steps_per_call=step.steps_per_call,
        call_seconds=step.call_seconds,
        formulations=list(step.formulations),
        tuned_for=step.tuned_for,
        failed_kernels={
            name: error
            for name, error in (failed_kernels or {}).items()
            if has_attention or name not in KERNELS
        },
        resident_samples=measurement.resident_samples,
        conditions=measurement.conditions,
        finite=measurement.finite,
        arithmetic=arithmetic.name,
        emulated=arithmetic.emulated,
        peak_flops_per_second=peak.value * units if peak else None,
        peak_source=peak.source if peak else None,
        source_digest=variant.plugin.digest if variant.plugin else None,
        framework=variant.plugin.framework if variant.plugin else None,
        model_digest=step.model_digest,
        memory_bytes=step.memory_bytes,
        trace_seconds=step.trace_seconds,
        compile_seconds=step.compile_seconds,
        stepping_seconds=measurement.stepping_seconds,
    )
