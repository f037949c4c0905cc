"""From a variant to an executable, one at a time or several at once."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from paradnn.engine.counting import count_costs
from paradnn.engine.device_loop import looped, steps_per_call
from paradnn.engine.formulations import compiler_options, reformulate
from paradnn.engine.model import build_model
from paradnn.engine.placement import Placement, pick_devices
from paradnn.engine.step import TIMING_LEARNING_RATE, Step, build_step
from paradnn.protocol import Job, Progress
from paradnn.spec.variant import Key, Variant

Tell = Callable[[Progress], None]


@dataclass(frozen=True)
class Program:
    """A lowered or compiled step, and the fields of its record that are known before it runs."""

    step: Step
    code: Any
    devices: Sequence[Any]
    fields: dict[str, Any]
    options: dict[str, Any] = field(default_factory=dict)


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
    fields = count_costs(variant, model)
    used: set[str] = set()
    if job.formulations:
        model = reformulate(model, devices[0], used)
    step = build_step(model, Placement(devices, variant), learning_rate)
    if (steps := steps_per_call(job, fields)) > 1:
        step = looped(step, steps)
    lowered = step.lower()
    options = (
        compiler_options(lowered, devices[0], model.training, used) if job.formulations else {}
    )
    fields |= {"formulations": sorted(used), "steps_per_call": steps}
    fields["trace_seconds"] = time.perf_counter() - start
    return Program(step, lowered, devices, fields, options)


def finish(traced: Program, options: dict[str, Any] | None = None) -> Program:
    start = time.perf_counter()
    executable = traced.code.compile(compiler_options=traced.options | (options or {}))
    known = {"compile_seconds": time.perf_counter() - start, "memory_bytes": _memory(executable)}
    return Program(traced.step, executable, traced.devices, traced.fields | known)


def _memory(executable: Any) -> int | None:
    """The bytes that a step holds on one device, by the compiler's account."""
    sizes = executable.memory_analysis()
    if sizes is None:
        return None
    held = sizes.argument_size_in_bytes + sizes.output_size_in_bytes + sizes.temp_size_in_bytes
    return int(held - sizes.alias_size_in_bytes)


class Compiler:
    """Gives each job its program, from those compiled ahead if it is there."""

    def __init__(self, tell: Tell) -> None:
        self._tell = tell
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
        self._tell(Progress("tracing"))
        traced = trace(job)
        self._tell(Progress("compiling", traced.fields))
        return finish(traced)

    def prepare(self, jobs: list[Job], threads: int) -> None:
        """Compile on several threads, and return only when all are idle: nothing is
        timed meanwhile.

        A failure is dropped here. The job is then compiled alone, which tells its real cause.
        """
        self._ready.clear()
        self._tell(Progress("compiling ahead"))

        def store(key: Key, traced: Program) -> None:
            self._ready[key] = finish(traced)

        # Tracing holds the interpreter's lock and compiling does not, so only the latter is spread.
        with ThreadPoolExecutor(threads) as pool:
            for job in jobs:
                with suppress(Exception):
                    pool.submit(store, job.variant.key, trace(job))
