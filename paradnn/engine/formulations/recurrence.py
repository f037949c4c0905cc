"""Recurrent layers. In training, the weights' gradient is one large matmul after the loop.

That is what cuDNN does. Differentiating the scan would add to that gradient at every position,
reading and writing all of it.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from flax import linen as nn

from paradnn.engine.formulations.rule import Formulation, Target
from paradnn.families.rnn import CELLS, Recurrent, State, project

# It pays once the weights outweigh a position's activations, which it has to store.
WIDTH_PER_EXAMPLE = 4


def recurrence(
    module: nn.Module, method: str, args: tuple[Any, ...], kwargs: dict[str, Any], target: Target
) -> Formulation | None:
    if not isinstance(module, Recurrent) or method != "unroll":
        return None
    (_, batch, _), width = args[0].shape, len(args[1])
    on_cpu, variant = target.device.platform == "cpu", target.placement.variant
    if variant["mode"] != "train":
        return Formulation("copied-positions", partial(_infer, module.cell)) if on_cpu else None
    # With sharded weights, each position's gradient would be sent to the other devices.
    is_sharded = variant["parallelism"] == "fsdp" and variant.replicas > 1
    pays = on_cpu and width >= WIDTH_PER_EXAMPLE * batch
    if not (pays or is_sharded):
        return None
    return Formulation("batched-recurrent-gradient", partial(_jitted_unroll, module.cell))


@partial(jax.jit, static_argnums=0)
def _infer(
    name: str, projected_input: jax.Array, kernel: jax.Array, first: State, bias: Any
) -> Any:
    def advance(state: State, input_now: jax.Array) -> tuple[State, jax.Array]:
        # XLA would fuse the slicing of the sequence into the cell, and then not vectorise it.
        copy = jax.lax.optimization_barrier(input_now)
        state = CELLS[name].update(state, copy, project(state, kernel, bias))
        return state, state[0]

    return jax.lax.scan(advance, first, projected_input)[::-1]


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def _unroll(
    name: str, projected_input: jax.Array, kernel: jax.Array, first: State, bias: Any
) -> Any:
    return _forward(name, projected_input, kernel, first, bias)[0]


def _forward(
    name: str, projected_input: jax.Array, kernel: jax.Array, first: State, bias: Any
) -> Any:
    def advance(state: State, input_now: jax.Array) -> tuple[State, Any]:
        recurrent = project(state, kernel, bias)
        return CELLS[name].update(state, input_now, recurrent), (state, recurrent)

    last, (states, recurrents) = jax.lax.scan(advance, first, projected_input)
    outputs = jnp.concatenate([states[0][1:], last[0][None]])
    return (outputs, last), (states, projected_input, recurrents, kernel, bias)


def _backward(name: str, saved: Any, result_grads: Any) -> tuple[Any, ...]:
    cell, (output_grads, last_grads) = CELLS[name], result_grads
    states, projected_input, recurrents, kernel, bias = saved
    transposed = kernel.T

    def step_back(grads: State, now: Any) -> tuple[State, tuple[jax.Array, ...]]:
        output_grad, *inputs = now
        pull_back = jax.vjp(cell.update, *inputs)[1]
        earlier, input_grad, recurrent_grad = pull_back((grads[0] + output_grad, *grads[1:]))
        # Unless the cell gates the recurrent matmul, it and the input have one gradient.
        kept = (input_grad, recurrent_grad) if name == "gru" else (recurrent_grad,)
        return (earlier[0] + recurrent_grad @ transposed, *earlier[1:]), kept

    first_grads, grads = jax.lax.scan(
        step_back, last_grads, (output_grads, states, projected_input, recurrents), reverse=True
    )
    # The batch keeps its own dimension, which devices may have split.
    kernel_grad = jnp.einsum("tbi,tbo->io", states[0], grads[-1])
    return grads[0], kernel_grad, first_grads, None if bias is None else grads[-1].sum((0, 1))


_unroll.defvjp(_forward, _backward)
# Layers of one shape then share a trace.
_jitted_unroll = jax.jit(_unroll, static_argnums=0)
