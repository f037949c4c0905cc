"""From a variant to an executable."""

import os
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

import jax

from paradnn.costs.step import Execution, Work
from paradnn.engine.compat import Options, supported
from paradnn.engine.formulations import compiler_options, reformulate
from paradnn.engine.step.build import TIMING_LEARNING_RATE, Step, build_step
from paradnn.engine.step.device_loop import looped, steps_per_call
from paradnn.engine.step.placement import Placement, pick_devices
from paradnn.engine.step.quantization import quantized
from paradnn.engine.tracing.counting import Count
from paradnn.engine.tracing.model import build_model
from paradnn.error_text import cause_of
from paradnn.protocol import Job, Progress, StepInfo

Report = Callable[[Progress], None]
# Quantization would not find a dense layer's matmul inside these formulations.
_HIDE_DENSE_LAYERS = ("long-product", "batched-recurrent-gradient")


@dataclass(frozen=True)
class Program:
    """A lowered or compiled step, with what is known of it so far."""

    step: Step
    code: Any
    devices: Sequence[Any]
    info: StepInfo
    work: list[Work]
    options: Options = field(default_factory=dict)
    # Options that only save compiling time, and are dropped if the compiler fails with them.
    shortcuts: Options = field(default_factory=dict)


def trace(
    job: Job, devices: Sequence[Any] | None = None, learning_rate: float = TIMING_LEARNING_RATE
) -> Program:
    """`devices` may be those of a topology that is not here."""
    try:
        return _trace(job, devices, learning_rate)
    except TypeError as error:
        # A formulation has a backward pass only, and a model may differentiate itself forwards.
        if job.formulations and "custom_vjp" in str(error):
            return _trace(replace(job, formulations=False), devices, learning_rate)
        raise


def _trace(job: Job, devices: Sequence[Any] | None, learning_rate: float) -> Program:
    start, variant = time.perf_counter(), job.variant
    devices = devices or pick_devices(variant["devices"])
    model = build_model(variant)
    count = Count(variant, model)
    used: set[str] = set()
    is_quantized = variant["quantization"] != "none"
    if job.formulations:
        without = (*job.without, *(_HIDE_DENSE_LAYERS if is_quantized else ()))
        model = reformulate(model, devices[0], used, without)
    if is_quantized:
        model = quantized(model, variant["quantization"], count.dense_weights)
    step = build_step(model, Placement(devices, variant), learning_rate)
    arrays = len(jax.tree.leaves((step.carried, step.fixed)))
    call_seconds = job.speeds.seconds_to_call(arrays) if job.speeds else None
    if (steps := steps_per_call(job, count.info().costs, call_seconds)) > 1:
        step = looped(step, steps)
    lowered = step.lower()
    options = (
        compiler_options(lowered, devices[0], model.training, used, job.without)
        if job.formulations
        else {}
    )
    execution = Execution.of(used)
    seconds = time.perf_counter() - start
    info = replace(
        count.info(execution),
        formulations=tuple(sorted(used)),
        steps_per_call=steps,
        call_seconds=call_seconds,
        trace_seconds=seconds,
    )
    return Program(
        step, lowered, devices, info, count.work(execution), options, _shortcuts(job, devices[0])
    )


def _shortcuts(job: Job, device: Any) -> Options:
    if device.platform == "cpu":
        # LLVM's further passes take a tenth of the compile time, and make no step faster.
        level = "xla_backend_optimization_level"
        chosen_by_user = level in os.environ.get("XLA_FLAGS", "")
        return supported({level: 1}) if job.formulations and not chosen_by_user else {}
    # The folder is the parent's, so a worker on another host may not have it.
    folder = job.autotune_cache
    if folder and device.platform == "gpu" and jax.process_count() == 1 and os.path.isdir(folder):
        return supported({"xla_gpu_per_fusion_autotune_cache_dir": folder})
    return {}


def compile_program(traced: Program, extra_options: Options | None = None) -> Program:
    options = {**traced.options, **supported(extra_options or {})}
    start = time.perf_counter()
    try:
        executable = traced.code.compile(compiler_options={**traced.shortcuts, **options})
    except jax.errors.JaxRuntimeError as error:
        if not traced.shortcuts or cause_of(str(error)):
            raise
        executable = traced.code.compile(compiler_options=options)
    seconds = time.perf_counter() - start
    info = replace(traced.info, compile_seconds=seconds, memory_bytes=_memory(executable))
    return replace(traced, code=executable, info=info)


def compile_for_tpu(job: Job, topology: str) -> Program:
    """It needs libtpu but no TPU, and raises an out-of-memory error for what does not fit."""
    return compile_program(trace(job, _tpu_devices(topology)[: job.variant["devices"]]))


@cache
def _tpu_devices(topology: str) -> list[Any]:
    from jax.experimental import topologies

    return list(topologies.get_topology_desc(platform="tpu", topology_name=topology).devices)


def _memory(executable: Any) -> int | None:
    """The bytes that a step holds on one device, by the compiler's account."""
    sizes = executable.memory_analysis()
    if sizes is None:
        return None
    held = sizes.argument_size_in_bytes + sizes.output_size_in_bytes + sizes.temp_size_in_bytes
    return int(held - sizes.alias_size_in_bytes)
