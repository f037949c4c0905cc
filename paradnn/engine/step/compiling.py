"""From a variant to an executable."""

import os
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import jax

from paradnn.costs.closed_forms import closed_form
from paradnn.costs.step import Execution
from paradnn.costs.tuning import SPLIT_MATVEC, main_kind
from paradnn.engine.compat import Options, accept_four_bit_arrays, lacks_triton, supported
from paradnn.engine.formulations import compiler_options, reformulate
from paradnn.engine.formulations.chunked_loss import with_chunked_loss
from paradnn.engine.formulations.gpu_weights import with_transposed_weights
from paradnn.engine.formulations.rule import Target
from paradnn.engine.frameworks.building import build_model
from paradnn.engine.step.absent_devices import absent_devices
from paradnn.engine.step.build import TIMING_LEARNING_RATE, Step, build_step
from paradnn.engine.step.device_loop import looped, steps_per_call
from paradnn.engine.step.placement import Placement, pick_devices
from paradnn.engine.step.quantization import quantized
from paradnn.engine.tracing.counting import Count
from paradnn.engine.tracing.model import Model
from paradnn.error_text import cause_of
from paradnn.hardware.catalogue import Chip
from paradnn.protocol import Job, Progress, StepInfo

Report = Callable[[Progress], None]


@dataclass(frozen=True)
class Program:
    """A lowered or compiled step, with what is known of it so far."""

    step: Step
    code: Any
    devices: Sequence[Any]
    info: StepInfo
    options: Options = field(default_factory=dict)
    # Options that only save compiling time, and are dropped if the compiler fails with them.
    shortcuts: Options = field(default_factory=dict)


def trace(
    job: Job,
    chip: Chip | None = None,
    learning_rate: float = TIMING_LEARNING_RATE,
    report: Report = lambda _: None,
) -> Program:
    """For this machine's devices, or else for a `chip` that it need not have."""
    report(Progress("tracing"))
    # This thread's own time, without its waits for the threads that compile earlier variants.
    start, variant = time.thread_time(), job.variant
    devices = absent_devices(chip, variant["devices"]) if chip else pick_devices(variant["devices"])
    target = Target(Placement(devices, variant), job.without, chip is not None, job.winners)
    model = build_model(variant)
    try:
        traced = trace_model(job, model, target, learning_rate, report)
    except TypeError as error:
        # A formulation has a backward pass only, and a model may differentiate itself forwards.
        if not (job.formulations and "custom_vjp" in str(error)):
            raise
        traced = trace_model(replace(job, formulations=False), model, target, learning_rate, report)
    info = replace(traced.info, trace_seconds=time.thread_time() - start)
    report(Progress("compiling", info))
    return replace(traced, info=info)


def trace_model(
    job: Job,
    model: Model,
    target: Target,
    learning_rate: float = TIMING_LEARNING_RATE,
    report: Report = lambda _: None,
) -> Program:
    variant, devices = job.variant, target.placement.devices
    is_quantized = variant["quantization"] != "none"
    # A closed form saves tracing the model once more, but cannot say which weights to quantize.
    count = None if variant.has_closed_form and not is_quantized else Count(variant, model)

    def counted(used: set[str]) -> StepInfo:
        execution = Execution.of(used)
        info = count.info(execution) if count else StepInfo(closed_form(variant, execution))
        return replace(info, formulations=tuple(sorted(used)))

    used: set[str] = set()
    if count:
        model = replace(model, frozen=count.frozen)
    if is_quantized:
        # Quantization would not find a dense layer's matmul in that form.
        target = target._replace(without=(*target.without, SPLIT_MATVEC))
    if job.formulations:
        model = reformulate(with_chunked_loss(model, target, used), target, used)
    if count and is_quantized:
        weights = count.dense_weights
        if model.training:
            weights = {place: weights[place] for place in model.frozen.intersection(weights)}
        model = quantized(model, variant, weights)
    if job.formulations:
        model = with_transposed_weights(model, target, used)
    step, costs = build_step(model, target.placement, learning_rate), counted(used).costs
    arrays = len(jax.tree.leaves((step.carried, step.fixed)))
    call_seconds = job.speeds.seconds_to_call(arrays) if job.speeds else None
    if (steps := steps_per_call(job, costs, call_seconds)) > 1:
        step = looped(step, steps)
    try:
        lowered = step.lower()
    except Exception:
        # The parent can then tell whether a kernel may be to blame.
        report(Progress("tracing", counted(used)))
        raise
    kind = main_kind(costs.forward.operations if costs.forward else ())
    options = compiler_options(lowered, target, kind, used) if job.formulations else {}
    info = replace(counted(used), tuned_for=kind, steps_per_call=steps, call_seconds=call_seconds)
    return Program(step, lowered, devices, info, options, _shortcuts(job, devices[0]))


def _shortcuts(job: Job, device: Any) -> Options:
    wanted: dict[str, Any] = {}
    if job.formulations and device.platform == "cpu":
        # LLVM's further passes take a tenth of the compile time, and make no step faster.
        wanted["xla_backend_optimization_level"] = 1
    if job.formulations and lacks_triton(device):
        # That tuner compiles every kernel once more, to choose between XLA's code and Triton's.
        # These cards cannot run Triton's.
        wanted["xla_gpu_experimental_enable_fusion_autotuner"] = False
    # The folder is the parent's, so a worker on another host may not have it.
    folder = job.autotune_cache
    if folder and device.platform == "gpu" and jax.process_count() == 1 and os.path.isdir(folder):
        wanted["xla_gpu_per_fusion_autotune_cache_dir"] = folder
    chosen_by_user = os.environ.get("XLA_FLAGS", "")
    return supported({name: value for name, value in wanted.items() if name not in chosen_by_user})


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
    arrays = jax.tree.leaves((traced.step.carried, traced.step.fixed))
    if any(each.dtype == "int4" for each in arrays):
        accept_four_bit_arrays(executable)
    info = replace(traced.info, compile_seconds=seconds, memory_bytes=_memory(executable))
    return replace(traced, code=executable, info=info)


def _memory(executable: Any) -> int | None:
    """The bytes that a step holds on one device, by the compiler's account."""
    sizes = executable.memory_analysis()
    if sizes is None:
        return None
    held = sizes.argument_size_in_bytes + sizes.output_size_in_bytes + sizes.temp_size_in_bytes
    return int(held - sizes.alias_size_in_bytes)
