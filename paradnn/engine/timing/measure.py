"""One variant, from its executable to its samples."""

import dataclasses
import time
from statistics import median
from typing import Any, NamedTuple

import jax
import numpy as np

from paradnn.costs.seconds import HOST_BOUND_CALLS
from paradnn.engine.step.compiler import Compiler
from paradnn.engine.step.compiling import Program, Report, compile_program, trace
from paradnn.engine.step.values import fill
from paradnn.engine.timing.conditions import ENERGY_SAMPLING_SECONDS, Sampler, gpus_of
from paradnn.engine.timing.feeding import FedStepper
from paradnn.engine.timing.timer import Rules, Stepper, time_steps
from paradnn.protocol import Failure, Job, Measurement, Progress
from paradnn.stats import FEWEST_STEPS
from paradnn.store.records import Cause
from paradnn.units import duration, si

# XLA's CPU kernels take scratch memory that its analysis does not show.
CPU_MEMORY_MARGIN = 1.15
REFERENCE_RULES = Rules(least_seconds=0.3, most_seconds=0.6)


def load(program: Program, job: Job, report: Report) -> Stepper:
    """Put the step's arrays on the device, unless that is bound to fail."""
    report(Progress("initialising", program.info))
    _require_room_and_time(program, job)
    trees = fill(program.step)
    return Stepper(program.code, *map(jax.tree.leaves, trees))


def _require_room_and_time(program: Program, job: Job) -> None:
    needed = program.info.memory_bytes
    if needed is not None and job.memory_bytes is not None:
        if program.devices[0].platform == "cpu":
            # Virtual devices share the one memory.
            needed = round(needed * CPU_MEMORY_MARGIN * len(_local(program)))
        if needed > job.memory_bytes:
            room = "its share of the memory" if job.shares_memory else "free"
            detail = f"needs {si(needed, 'B')} and {si(job.memory_bytes, 'B')} are {room}; not run"
            raise Failure(Cause.TOO_LARGE, detail)
    least = (program.info.costs.flops or 0) / job.best_flops_per_second
    if least * FEWEST_STEPS > job.seconds:
        raise Failure(Cause.TOO_SLOW, f"a step would take over {duration(least)}; not run")


def _local(program: Program) -> list[Any]:
    return [device for device in program.devices if device.process_index == jax.process_index()]


def results_of(program: Program, stepper: Stepper) -> list[Any]:
    """This host's part of the last step's loss or outputs."""
    carried = jax.tree.unflatten(jax.tree.structure(program.step.carried), stepper.carried)
    arrays = jax.tree.leaves(carried["result"])
    return [np.asarray(shard.data) for array in arrays for shard in array.addressable_shards]


class Loaded(NamedTuple):
    """A program with its arrays on the device."""

    program: Program
    stepper: Stepper


def measure(job: Job, compiler: Compiler, report: Report) -> tuple[Measurement, Loaded]:
    """Raises `Failure` for what cannot be run."""
    deadline = time.perf_counter() + job.seconds
    found, loaded = _time_program(compiler.program(job), job, report, deadline)
    if _needs_loop(job, found):
        del loaded
        # The model took the step for a longer one, or could not count it.
        in_loop = compiler.program(dataclasses.replace(job, loop_only_if_short=False))
        found, loaded = _time_program(in_loop, job, report, deadline)
    return found, loaded


def _needs_loop(job: Job, found: Measurement) -> bool:
    may_loop = job.loop_only_if_short and found.step.steps_per_call == 1 < job.steps_per_call
    return may_loop and median(found.samples) < HOST_BOUND_CALLS * (found.step.call_seconds or 0)


def _time_program(
    program: Program, job: Job, report: Report, deadline: float, rules: Rules | None = None
) -> tuple[Measurement, Loaded]:
    stepper = load(program, job, report)
    local = _local(program)
    gpus = gpus_of(local)
    if rules is None:
        rules = Rules(most_seconds=job.sampling_seconds, spread=job.settled_spread)
        if any(gpu.joules() for gpu in gpus):
            rules = dataclasses.replace(rules, least_seconds=ENERGY_SAMPLING_SECONDS)

    report(Progress("stepping"))
    start, per_call = time.perf_counter(), program.step.steps_per_call
    resident_samples = []
    if job.variant["feed"] == "host":
        halved = dataclasses.replace(rules, most_seconds=rules.most_seconds / 2)
        resident_samples = _rounded(time_steps(stepper, halved, job.seconds / 2).samples, 1)
        stepper = FedStepper(program.step, stepper)
    sampler = Sampler(local, gpus, whole=len(local) == len(program.devices))
    timing = time_steps(stepper, rules, deadline - time.perf_counter(), sampler)
    stepping_seconds = time.perf_counter() - start
    found = Measurement(
        program.info,
        samples=_rounded(timing.samples, per_call),
        steps_per_sample=timing.steps_per_sample * per_call,
        resident_samples=resident_samples,
        conditions=sampler.finish(),
        finite=all(np.isfinite(part).all() for part in results_of(program, stepper)),
        stepping_seconds=stepping_seconds,
    )
    return found, Loaded(program, stepper)


def measure_reference(job: Job, compiler: Compiler, report: Report) -> Measurement:
    deadline = time.perf_counter() + job.seconds
    compiler.keep(job)
    return _time_program(compiler.program(job), job, report, deadline, REFERENCE_RULES)[0]


def _rounded(seconds_per_call: list[float], steps_per_call: int) -> list[float]:
    return [float(f"{seconds / steps_per_call:.6g}") for seconds in seconds_per_call]


def losses(
    job: Job, steps: int, learning_rate: float, report: Report = lambda _: None
) -> list[float]:
    """The loss at each of a few training steps, to compare one device or layout with another."""
    variant = job.variant
    program = compile_program(trace(job, learning_rate=learning_rate, report=report))
    # A pipeline's arrays have other shapes, and only the family's initialisers give them the same
    # values. Those of a cnn would take longer to compile than its step.
    trees = fill(program.step, by_family=bool(variant.built_in and variant.built_in.can_pipeline))
    stepper = Stepper(program.code, *map(jax.tree.leaves, trees))
    if variant["feed"] == "host":
        stepper = FedStepper(program.step, stepper)
    found = []
    for _ in range(steps):
        stepper(1)
        found.append(float(results_of(program, stepper)[0]))
    return found
