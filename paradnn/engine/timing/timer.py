"""The timer: blocks of steps, until their median is known well enough."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax

from paradnn.protocol import Failure
from paradnn.stats import FEWEST_SAMPLES, SAMPLING_SECONDS, SETTLED_SPREAD, estimate
from paradnn.store.records import Cause
from paradnn.units import duration

# A first step pays for page faults and library set-up, so later ones may be this much faster.
AFTER_WARM_UP = 0.7
MOST_GROWTH = 10
# A block this much shorter than planned is sized again.
SHORTEST_BLOCK = 0.5
MOST_SAMPLES = 250
# A CPU device queues 32 calls. A further call blocks a thread that a collective of an earlier call
# may need, and jax 0.10 then deadlocks.
MOST_QUEUED_CPU_STEPS = 16


@dataclass(frozen=True)
class Rules:
    """When to stop. docs/method/errors.md has the experiment behind the defaults."""

    block_seconds: float = 0.02
    # Sampling ends once the interval is this tight, but not before both of the next two are met.
    spread: float = SETTLED_SPREAD
    settled_samples: int = 8
    least_seconds: float = 0.5
    most_seconds: float = SAMPLING_SECONDS


@dataclass(frozen=True)
class Timing:
    samples: list[float]
    steps_per_sample: int


class Stepper:
    """A compiled `function(carried, fixed)` with its arrays. Calling it runs a block of steps."""

    def __init__(self, function: Callable[[Any, Any], Any], carried: Any, fixed: Any) -> None:
        self.function, self.carried, self.fixed = function, carried, fixed
        devices = jax.tree.leaves(carried)[0].sharding.device_set
        self._on_several_cpus = len(devices) > 1 and next(iter(devices)).platform == "cpu"

    def __call__(self, steps: int) -> None:
        chunk = MOST_QUEUED_CPU_STEPS if self._on_several_cpus else steps
        for done in range(0, steps, chunk):
            self.run_and_wait(min(chunk, steps - done))

    def run_and_wait(self, steps: int) -> None:
        function, carried, fixed = self.function, self.carried, self.fixed
        for _ in range(steps):
            carried = function(carried, fixed)
        self.carried = jax.block_until_ready(carried)


def agreed(*seconds: float) -> tuple[float, ...]:
    """The first host's times, so that all hosts of one model decide alike and stay in step."""
    if jax.process_count() == 1:
        return seconds
    from jax.experimental import multihost_utils

    return tuple(map(float, multihost_utils.broadcast_one_to_all(seconds)))


def time_steps(
    run: Callable[[int], object],
    rules: Rules,
    seconds: float = math.inf,
    between: Callable[[], None] = lambda: None,
    clock: Callable[[], float] = time.perf_counter,
) -> Timing:
    """Time `run(steps)`, which must wait for its steps, within `seconds` from now.

    `between` is called after each sample.
    """
    origin = clock()
    elapsed, left = 0.0, seconds

    def timed(steps: int) -> float:
        nonlocal elapsed, left
        start = clock()
        run(steps)
        end = clock()
        block, elapsed, left = agreed(end - start, end - origin, seconds - (end - origin))
        return block

    def require_time(step: float, steps: float) -> None:
        if step * steps > left:
            detail = f"a step took {duration(step)}: too slow for {FEWEST_SAMPLES} samples in time"
            raise Failure(Cause.TOO_SLOW, detail)

    # A short first step says little: it is mostly set-up.
    if (first := timed(1)) > rules.most_seconds / FEWEST_SAMPLES:
        require_time(first, FEWEST_SAMPLES * AFTER_WARM_UP)

    def calibrated(steps: int) -> tuple[int, float]:
        while (block := timed(steps)) < rules.block_seconds:
            growth = 1.2 * rules.block_seconds / block if block > 0 else MOST_GROWTH
            steps = math.ceil(steps * min(growth, MOST_GROWTH))
        return steps, block

    steps, block = calibrated(1)
    started, opened = elapsed - block, elapsed
    samples = [block / steps]
    while True:
        between()
        if len(samples) < FEWEST_SAMPLES:
            require_time(min(samples), steps * (FEWEST_SAMPLES - len(samples)))
        elif (
            2 * block > left
            or elapsed - started >= rules.most_seconds
            or (elapsed - opened >= rules.least_seconds and _is_settled(samples, rules))
        ):
            break
        block = timed(steps)
        if block < SHORTEST_BLOCK * rules.block_seconds:
            # A stall made too few steps look long enough, and the wait would be timed with them.
            samples, (steps, block) = [], calibrated(2 * steps)
        samples.append(block / steps)
    return Timing(samples, steps)


def _is_settled(samples: list[float], rules: Rules) -> bool:
    tight = len(samples) >= rules.settled_samples and estimate(samples).spread <= rules.spread
    return tight or len(samples) >= MOST_SAMPLES
