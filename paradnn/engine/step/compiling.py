"""From a variant to an executable, one at a time or several at once."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

from paradnn.costs.step import Execution, Work
from paradnn.engine.compat import Options, supported
from paradnn.engine.formulations import compiler_options, reformulate
from paradnn.engine.step.build import TIMING_LEARNING_RATE, Step, build_step
from paradnn.engine.step.device_loop import looped, steps_per_call
from paradnn.engine.step.placement import Placement, pick_devices
from paradnn.engine.step.quantization import quantized
from paradnn.engine.tracing.counting import Count
from paradnn.engine.tracing.model import build_model
from paradnn.protocol import Job, Progress, StepInfo
from paradnn.spec.variant import Key, Variant

Report = Callable[[Progress], None]


@dataclass(frozen=True)
class Program:
    """A lowered or compiled step, with what is known of it so far."""

    step: Step
    code: Any
    devices: Sequence[Any]
    info: StepInfo
    work: list[Work]
    options: Options = field(default_factory=dict)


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
        model = reformulate(model, devices[0], used, keep_matmuls=is_quantized)
    if is_quantized:
        model = quantized(model, variant["quantization"], count.dense_weights)
    step = build_step(model, Placement(devices, variant), learning_rate)
    if (steps := steps_per_call(job, count.info().costs)) > 1:
        step = looped(step, steps)
    lowered = step.lower()
    options = (
        compiler_options(lowered, devices[0], model.training, used) if job.formulations else {}
    )
    execution = Execution.of(used)
    seconds = time.perf_counter() - start
    info = replace(
        count.info(execution),
        formulations=tuple(sorted(used)),
        steps_per_call=steps,
        trace_seconds=seconds,
    )
    return Program(step, lowered, devices, info, count.work(execution), options)


def compile_program(traced: Program, extra_options: Options | None = None) -> Program:
    options = {**traced.options, **supported(extra_options or {})}
    start = time.perf_counter()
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


class Compiler:
    """Gives each job its program, from those compiled ahead if it is there."""

    def __init__(self, report: Report) -> None:
        self._report = report
        self._ready: dict[Key, Program] = {}
        self._kept: tuple[Variant, Program] | None = None

    def keep(self, job: Job) -> None:
        """Hold on to the program of a job that will come again."""
        self._kept = job.variant, self.program(job)

    def program(self, job: Job) -> Program:
        if self._kept and self._kept[0] == job.variant:
            return self._kept[1]
        if job.variant.key in self._ready:
            return self._ready.pop(job.variant.key)
        self._report(Progress("tracing"))
        traced = trace(job)
        self._report(Progress("compiling", traced.info))
        return compile_program(traced)

    def compile_ahead(self, jobs: list[Job], threads: int) -> None:
        """Compile on several threads, and wait for all, so that nothing is timed meanwhile.

        A failure is dropped here. The job is then compiled alone, which shows its real cause.
        """
        self._ready.clear()
        self._report(Progress("compiling ahead"))

        def store(key: Key, traced: Program) -> None:
            self._ready[key] = compile_program(traced)

        # Tracing holds the interpreter's lock and compiling does not, so only the latter is spread.
        with ThreadPoolExecutor(threads) as pool:
            for job in jobs:
                with suppress(Exception):
                    pool.submit(store, job.variant.key, trace(job))
