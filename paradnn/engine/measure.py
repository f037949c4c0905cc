"""One variant, from its executable to its samples."""

import dataclasses
import time
from typing import Any

import jax
import numpy as np

from paradnn.engine.compiling import Compiler, Program, Tell, finish, trace
from paradnn.engine.conditions import ENERGY_WINDOW_SECONDS, Sampler, gpus_of
from paradnn.engine.feeding import FedStepper
from paradnn.engine.timing import Rules, Stepper, time_steps
from paradnn.engine.values import fill
from paradnn.protocol import Failure, Job, Progress
from paradnn.spec.variant import Variant
from paradnn.stats import FEWEST_STEPS
from paradnn.units import duration, si

# XLA's CPU kernels take scratch memory that its analysis does not show.
CPU_MEMORY_MARGIN = 1.15
REFERENCE_RULES = Rules(least_seconds=0.3, most_seconds=0.6)


def load(program: Program, job: Job, tell: Tell) -> Stepper:
    """Put the step's arrays on the device, unless that is bound to fail."""
    tell(Progress("initialising", program.fields))
    _refuse_if_hopeless(program, job)
    trees = fill(program.step, by_family=job.variant.plugin is not None)
    return Stepper(program.code, *map(jax.tree.leaves, trees))


def _refuse_if_hopeless(program: Program, job: Job) -> None:
    needed = program.fields["memory_bytes"]
    if needed is not None and job.memory_bytes is not None:
        if program.devices[0].platform == "cpu":
            # Virtual devices share the one memory.
            needed = round(needed * CPU_MEMORY_MARGIN * len(_local(program)))
        if needed > job.memory_bytes:
            detail = f"needs {si(needed, 'B')} and {si(job.memory_bytes, 'B')} are free; not run"
            raise Failure("oom", detail, clean=True)
    least = (program.fields.get("flops") or 0) / job.best_flops_per_second
    if least * FEWEST_STEPS > job.seconds:
        raise Failure("timeout", f"a step would take over {duration(least)}; not run", clean=True)


def _local(program: Program) -> list[Any]:
    return [device for device in program.devices if device.process_index == jax.process_index()]


def results_of(program: Program, stepper: Stepper) -> list[Any]:
    """This host's part of the last step's loss or outputs."""
    carried = jax.tree.unflatten(jax.tree.structure(program.step.carried), stepper.carried)
    arrays = jax.tree.leaves(carried["result"])
    return [np.asarray(shard.data) for array in arrays for shard in array.addressable_shards]


def measure(job: Job, compiler: Compiler, tell: Tell, rules: Rules | None = None) -> dict[str, Any]:
    """The measured fields of the job's record. Raises `Failure` for what cannot be run."""
    deadline = time.perf_counter() + job.seconds
    program = compiler.program(job)
    stepper = load(program, job, tell)
    local = _local(program)
    gpus = gpus_of(local)
    sampler = Sampler(local, gpus, whole=len(local) == len(program.devices))
    if rules is None:
        rules = Rules(least_seconds=ENERGY_WINDOW_SECONDS) if gpus else Rules()
        rules = dataclasses.replace(rules, most_seconds=job.sampling_seconds)

    tell(Progress("stepping"))
    start, per_call = time.perf_counter(), program.step.steps_per_call
    fields = dict(program.fields)
    if job.variant["feed"] == "host":
        halved = dataclasses.replace(rules, most_seconds=rules.most_seconds / 2)
        fields["resident_samples"] = _rounded(
            time_steps(stepper, halved, job.seconds / 2).samples, 1
        )
        stepper = FedStepper(program.step, stepper)
    timing = time_steps(stepper, rules, deadline - time.perf_counter(), sampler)
    return fields | {
        "conditions": sampler.finish(),
        "stepping_seconds": time.perf_counter() - start,
        "samples": _rounded(timing.samples, per_call),
        "steps_per_sample": timing.steps_per_sample * per_call,
        "finite": all(np.isfinite(part).all() for part in results_of(program, stepper)),
    }


def reference(job: Job, compiler: Compiler, tell: Tell) -> dict[str, Any]:
    """A brief measurement of the variant that is timed again and again."""
    compiler.keep(job)
    return measure(job, compiler, tell, REFERENCE_RULES)


def _rounded(seconds_per_call: list[float], steps_per_call: int) -> list[float]:
    return [float(f"{seconds / steps_per_call:.6g}") for seconds in seconds_per_call]


def losses(variant: Variant, steps: int, learning_rate: float) -> list[float]:
    """The loss at each of a few training steps, to hold one device or layout against another."""
    job = Job(variant)
    program = finish(trace(job, learning_rate=learning_rate))
    trees = fill(program.step, by_family=True)
    stepper = Stepper(program.code, *map(jax.tree.leaves, trees))
    if variant["feed"] == "host":
        stepper = FedStepper(program.step, stepper)
    found = []
    for _ in range(steps):
        stepper(1)
        found.append(float(results_of(program, stepper)[0]))
    return found
