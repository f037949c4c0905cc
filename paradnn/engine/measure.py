"""One variant, from its axes to its samples."""

import time
from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any

import jax
import numpy as np

from paradnn.engine.counting import count_costs
from paradnn.engine.model import build_model
from paradnn.engine.step import Step, build_step
from paradnn.engine.timing import Rules, Stepper, time_steps
from paradnn.engine.values import fill
from paradnn.protocol import FEWEST_STEPS, Failure, Job, Progress
from paradnn.spec.variant import Variant
from paradnn.units import duration, si

# XLA's CPU kernels take scratch memory that its analysis does not show.
CPU_MEMORY_MARGIN = 1.15
REFERENCE_RULES = Rules(most_seconds=1.0)

Tell = Callable[[Progress], None]


@dataclass(frozen=True)
class Program:
    """A compiled step, and the fields of its record that are known before it runs."""

    step: Step
    executable: Any
    fields: dict[str, Any]


def compile_variant(variant: Variant, tell: Tell) -> Program:
    tell(Progress("tracing"))
    start = time.perf_counter()
    model = build_model(variant)
    fields = asdict(count_costs(variant, model))
    step = build_step(variant, model)
    lowered = step.lower()
    fields["trace_seconds"] = time.perf_counter() - start

    tell(Progress("compiling", fields))
    start = time.perf_counter()
    executable = lowered.compile()
    fields["compile_seconds"] = time.perf_counter() - start
    fields["memory_bytes"] = memory_needed(executable)
    return Program(step, executable, fields)


def memory_needed(executable: Any) -> int | None:
    """The bytes that a step holds on one device, by the compiler's account."""
    sizes = executable.memory_analysis()
    if sizes is None:
        return None
    held = sizes.argument_size_in_bytes + sizes.output_size_in_bytes + sizes.temp_size_in_bytes
    return int(held - sizes.alias_size_in_bytes)


def load(program: Program) -> Stepper:
    """Put the step's arrays on the device."""
    return Stepper(program.executable, *map(jax.tree.leaves, fill(program.step)))


def result_of(program: Program, stepper: Stepper) -> Any:
    """The last step's loss or logits, on the host."""
    carried = jax.tree.unflatten(jax.tree.structure(program.step.carried), stepper.carried)
    return np.asarray(carried["result"], dtype=np.float32)


def measure(job: Job, tell: Tell, rules: Rules | None = None) -> dict[str, Any]:
    """The measured fields of the job's record. Raises `Failure` for what cannot be run."""
    deadline = time.perf_counter() + job.seconds
    program = compile_variant(job.variant, tell)
    tell(Progress("allocating", program.fields))
    _refuse_if_hopeless(job, program.fields["memory_bytes"])
    stepper = load(program)

    tell(Progress("stepping"))
    start = time.perf_counter()
    timing = time_steps(stepper, rules or Rules(), deadline - start)
    return program.fields | {
        "stepping_seconds": time.perf_counter() - start,
        "samples": [float(f"{sample:.6g}") for sample in timing.samples],
        "steps_per_sample": timing.steps_per_sample,
        "finite": bool(np.isfinite(result_of(program, stepper)).all()),
    }


def _refuse_if_hopeless(job: Job, needed: int | None) -> None:
    if needed is not None and job.memory_bytes is not None:
        needed = round(needed * CPU_MEMORY_MARGIN) if jax.default_backend() == "cpu" else needed
        if needed > job.memory_bytes:
            detail = f"needs {si(needed, 'B')} and {si(job.memory_bytes, 'B')} are free; not run"
            raise Failure("oom", detail, clean=True)
    if job.least_step_seconds * FEWEST_STEPS > job.seconds:
        detail = f"a step would take over {duration(job.least_step_seconds)}; not run"
        raise Failure("timeout", detail, clean=True)


def losses(variant: Variant, steps: int, learning_rate: float) -> list[float]:
    """The loss at each of a few training steps, to hold one device against another."""
    step = build_step(variant, build_model(variant), learning_rate)
    program = Program(step, step.lower().compile(), {})
    stepper = load(program)
    found = []
    for _ in range(steps):
        stepper(1)
        found.append(float(result_of(program, stepper)))
    return found
