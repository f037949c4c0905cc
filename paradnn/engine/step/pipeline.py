"""GPipe (Huang et al., 2019): a model's `Stack` in stages, with microbatches flowing through.

What comes before and after the stack is split by batch, as in data parallelism.
"""

from collections.abc import Callable
from operator import itemgetter
from typing import Any

import jax
import jax.numpy as jnp
from flax import linen as nn
from jax.sharding import PartitionSpec

from paradnn.engine.step.placement import AXIS, STAGES, Placement
from paradnn.engine.tracing.model import Model, Tree
from paradnn.families.layers import Stack


def in_stages(params: Tree, stages: int, stack: Callable[[Any], Any] = jnp.stack) -> Tree:
    """`params` with the stack's layers as a list of slots, each holding that slot of every stage.

    The first layer of `fc` has another shape and is outside the stack. Its slot holds a copy of
    the next layer, which is never applied.
    """
    if "stack" not in params:
        return params
    layers = [params["stack"][f"layer_{n}"] for n in range(len(params["stack"]))]
    layers = layers[: -len(layers) % stages] + layers
    per_stage = len(layers) // stages
    slots = [jax.tree.map(lambda *xs: stack(xs), *layers[n::per_stage]) for n in range(per_stage)]
    return {name: part for name, part in params.items() if name != "stack"} | {STAGES: slots}


def pipelined(model: Model, placement: Placement) -> Model:
    """The same function of parameters that are laid out by `in_stages`."""
    stages = len(placement.devices)

    def apply(params: Tree, state: Tree, inputs: Tree) -> tuple[Tree, Tree]:
        def intercept(call: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
            if isinstance(context.module, Stack) and context.method_name == "__call__":
                if not context.module.count:
                    return args[0]
                return _flow(context.module, params[STAGES], args[0], placement)
            return call(*args, **kwargs)

        with nn.intercept_methods(intercept):
            return model.apply({n: p for n, p in params.items() if n != STAGES}, state, inputs)

    # All layers of a stack are drawn alike.
    distributions = model.distributions and in_stages(model.distributions, stages, itemgetter(0))
    return model.with_params(
        lambda params: in_stages(params, stages), apply=apply, distributions=distributions
    )


def _flow(stack: Stack, slots: list[Tree], x: jax.Array, placement: Placement) -> jax.Array:
    stages, microbatches = len(placement.devices), placement.variant["microbatches"]
    layer = stack.layer(parent=None)
    first_slot_is_empty = stack.count % stages != 0

    def stage(slots: list[Tree], is_first: jax.Array, x: jax.Array) -> jax.Array:
        for number, params in enumerate(slots):
            y: Any = layer.apply({"params": params}, x)
            x = jnp.where(is_first, x, y) if first_slot_is_empty and not number else y
        return x

    run_stage = jax.checkpoint(stage) if placement.variant["remat"] else stage

    def on_device(slots: list[Tree], batches: jax.Array) -> jax.Array:
        slots = jax.tree.map(lambda part: part[0], slots)
        is_first = jax.lax.axis_index(AXIS) == 0

        def tick(received: jax.Array, fresh: jax.Array) -> tuple[jax.Array, jax.Array]:
            done = run_stage(slots, is_first, jnp.where(is_first, fresh, received))
            return jax.lax.ppermute(
                done, AXIS, [(n, (n + 1) % stages) for n in range(stages)]
            ), done

        # M + K - 1 ticks. While the pipeline drains, the first stage is fed repeats, not zeros.
        feed = batches[jnp.arange(microbatches + stages - 1) % microbatches]
        return jax.lax.scan(tick, batches[0], feed)[1][None, stages - 1 :]

    by_stage, whole = PartitionSpec(AXIS), PartitionSpec()
    flow = jax.shard_map(
        on_device,
        mesh=placement.mesh,
        in_specs=(by_stage, whole),
        out_specs=by_stage,
        check_vma=False,
    )
    y = flow(slots, x.reshape(microbatches, -1, *x.shape[1:]))[-1].reshape(x.shape)
    return jax.lax.with_sharding_constraint(y, placement.split(0))  # type: ignore[no-any-return]
