"""One probe, compiled with each candidate: their results are checked, and then they are timed."""

import math
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from statistics import median
from typing import Any

import jax
import numpy as np

from paradnn.costs.tuning import XLA
from paradnn.engine.formulations.rule import Target
from paradnn.engine.frameworks.building import build_model
from paradnn.engine.step.compiling import Program, compile_program, trace_model
from paradnn.engine.step.placement import Placement
from paradnn.engine.step.values import fill
from paradnn.engine.timing.timer import Stepper
from paradnn.engine.tuning.probes import PROBES
from paradnn.error_text import shorten
from paradnn.protocol import REFERENCE, Entrant, Job, TimeCandidates, Trial

ROUNDS = 10
BLOCK_SECONDS = 0.005
# From this round on, a candidate that was always this much slower than a rival is left out.
FEWEST_ROUNDS = 3
HOPELESS = 1.5
# How far results may lie from the reference, as a share of its norm. Rounding alone moves 16-bit
# gradients by 15% through batch norm. An accelerator multiplies float32 in fewer bits too.
FLOAT32_TOLERANCE, NARROW_TOLERANCE = 0.01, 0.25


def time_candidates(task: TimeCandidates) -> Trial:
    """It uses one device of this host, so the hosts of a pod need not keep in step."""
    steppers, results, rejected = {}, {}, dict[Entrant, str]()
    compiling: dict[Entrant, Future[Program]] = {}
    with ThreadPoolExecutor() as pool:
        for entrant in task.entrants:
            with _rejecting(entrant, rejected):
                traced = _trace(task, entrant)
                if entrant.candidate in (XLA, *traced.info.formulations):
                    compiling[entrant] = pool.submit(compile_program, traced)
    for entrant, program in compiling.items():
        with _rejecting(entrant, rejected):
            steppers[entrant], results[entrant] = _first_step(program.result())
    for entrant, found in results.items():
        is_exact = entrant.dtype == "float32" and jax.default_backend() == "cpu"
        distance = _distance(found, results.get(REFERENCE, found))
        if not distance <= (FLOAT32_TOLERANCE if is_exact else NARROW_TOLERANCE):
            rejected[entrant] = (
                f"its results differ from plain float32's by {distance:.0%}"
                if math.isfinite(distance)
                else "its results are not finite"
            )
            del steppers[entrant]
    return Trial(take_turns(steppers), rejected)


@contextmanager
def _rejecting(entrant: Entrant, rejected: dict[Entrant, str]) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        rejected[entrant] = f"it failed: {shorten(str(error), 200)}"


def _trace(task: TimeCandidates, entrant: Entrant) -> Program:
    probe, mode = PROBES[task.kind], "train" if task.training else "infer"
    # After one step, this optimizer's state is the gradient.
    variant = probe.variant.having(mode=mode, dtype=entrant.dtype, optimizer="momentum")
    placement = Placement(jax.local_devices()[:1], variant)
    target = Target(placement, winners={task.kind: entrant.candidate})
    job = Job(variant, formulations=task.formulations)
    return trace_model(job, build_model(variant, probe.module), target)


def _first_step(program: Program) -> tuple[Stepper, list[Any]]:
    """The stepper, and its outputs, or else its loss and its gradient."""
    stepper = Stepper(program.code, *map(jax.tree.leaves, fill(program.step)))
    stepper(1)
    carried = jax.tree.unflatten(jax.tree.structure(program.step.carried), stepper.carried)
    parts = (carried[name] for name in ("result", "slots") if name in carried)
    flat = ([np.ravel(leaf) for leaf in jax.tree.leaves(part)] for part in parts)
    return stepper, [np.concatenate(leaves, dtype=np.float32) for leaves in flat]


def _distance(found: list[Any], expected: list[Any]) -> float:
    """That of the part which differs most. It is NaN if any value is."""
    pairs = zip(found, expected, strict=True)
    return float(np.max([np.linalg.norm(a - b) / (np.linalg.norm(b) or 1) for a, b in pairs]))


def take_turns(
    runs: Mapping[Entrant, Callable[[int], object]], clock: Callable[[], float] = time.perf_counter
) -> dict[Entrant, list[float]]:
    """Seconds per step in each round. A machine's speed drifts, but little within one round."""

    def timed(entrant: Entrant, steps: int) -> float:
        start = clock()
        runs[entrant](steps)
        return (clock() - start) / steps

    steps = {entrant: math.ceil(BLOCK_SECONDS / timed(entrant, 1)) for entrant in runs}
    samples: dict[Entrant, list[float]] = {entrant: [] for entrant in runs}
    for number in range(ROUNDS):
        entrants = [each for each in runs if number < FEWEST_ROUNDS or _has_hope(each, samples)]
        # In both orders, so that none gains from what ran just before it.
        for entrant in entrants[:: -1 if number % 2 else 1]:
            samples[entrant].append(timed(entrant, steps[entrant]))
    return samples


def _has_hope(entrant: Entrant, samples: Mapping[Entrant, list[float]]) -> bool:
    rivals = (times for other, times in samples.items() if other.dtype == entrant.dtype)
    return min(samples[entrant]) < HOPELESS * min(map(median, rivals))
