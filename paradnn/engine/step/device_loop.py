"""Many steps in one call, for steps so short that Python would be timed in their place."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp

from paradnn.costs.totals import Costs
from paradnn.engine.step.build import Step
from paradnn.engine.tracing.model import Tree
from paradnn.protocol import Job

# A loop has no more steps than might fit in this time.
LOOP_SECONDS = 0.02


def steps_per_call(job: Job, costs: Costs) -> int:
    """As many as the job allows, but fewer of a long step, which gains nothing from a loop."""
    least = max(
        (costs.flops or 0) / job.best_flops_per_second,
        (costs.bytes or 0) / job.best_bytes_per_second,
    )
    if not least:
        return job.steps_per_call
    return max(int(min(LOOP_SECONDS / least, job.steps_per_call)), 1)


def looped(step: Step, steps: int) -> Step:
    """`steps` steps in a loop on the device, none of whose work can be hoisted or dropped."""

    def once(_: Any, state: tuple[Tree, Tree]) -> tuple[Tree, Tree]:
        carried, fixed = state
        # An inference step needs nothing from the last, so its inputs are made to: one element of
        # each takes on the last result, if that is NaN. The barrier ties the weights to them too,
        # or their conversion to 16 bits would be done once for the whole loop.
        last = jax.tree.leaves(carried["result"])[0].ravel()[0]
        inputs = jax.tree.map(lambda x: _touch(x, last != last), fixed["inputs"])
        fixed = jax.lax.optimization_barrier(fixed | {"inputs": inputs})
        return step.advance(carried, fixed), fixed

    def advance(carried: Tree, fixed: Tree) -> Tree:
        if step.model.training:
            return jax.lax.fori_loop(0, steps, lambda _, last: step.advance(last, fixed), carried)
        return jax.lax.fori_loop(0, steps, once, (carried, fixed))[0]

    return dataclasses.replace(step, advance=advance, steps_per_call=steps)


def _touch(x: jax.Array, never: jax.Array) -> jax.Array:
    corner = (0,) * x.ndim
    return x.at[corner].set(jnp.where(never, jnp.zeros((), x.dtype), x[corner]))
