"""A recurrent layer whose weight gradient is one large product after the loop, as in cuDNN.

Differentiating the scan would add to that gradient at every position, reading and
writing all of it.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from flax import linen as nn

from paradnn.engine.formulations.cpu_product import kernel_gradient, multiply
from paradnn.engine.formulations.rule import Formulation
from paradnn.families.rnn import CELLS, Recurrent, State

# It pays once the weights outweigh a position's activations, which it has to store.
WIDTH_PER_EXAMPLE = 4


def recurrence(
    module: nn.Module, method: str, args: tuple[Any, ...], device: Any
) -> Formulation | None:
    if not isinstance(module, Recurrent) or method != "unroll":
        return None
    (_, batch, _), width = args[0].shape, len(args[1])
    if width < WIDTH_PER_EXAMPLE * batch:
        return None
    return Formulation("batched-recurrent-gradient", lambda: _unroll(module.cell, *args))


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def _unroll(name: str, driven: jax.Array, kernel: jax.Array) -> jax.Array:
    return _forward(name, driven, kernel)[0]


def _forward(name: str, driven: jax.Array, kernel: jax.Array) -> tuple[jax.Array, Any]:
    cell = CELLS[name]

    def advance(state: State, driven_now: jax.Array) -> tuple[State, Any]:
        recurrent = multiply(state[0], kernel)
        return cell.update(state, driven_now, recurrent), (state, recurrent)

    rest = jnp.zeros((driven.shape[1], len(kernel)), driven.dtype)
    last, kept = jax.lax.scan(advance, (rest,) * cell.states, driven)
    states, recurrents = kept
    return jnp.concatenate([states[0][1:], last[0][None]]), (states, driven, recurrents, kernel)


def _backward(name: str, saved: Any, output_grads: jax.Array) -> tuple[jax.Array, jax.Array]:
    cell = CELLS[name]
    states, driven, recurrents, kernel = saved
    transposed = kernel.T

    def retreat(grads: State, now: Any) -> tuple[State, tuple[jax.Array, ...]]:
        output_grad, *inputs = now
        pull_back = jax.vjp(cell.update, *inputs)[1]
        earlier, driven_grad, recurrent_grad = pull_back((grads[0] + output_grad, *grads[1:]))
        # Unless the cell gates the recurrent product, it and the input have one gradient.
        kept = (driven_grad, recurrent_grad) if name == "gru" else (recurrent_grad,)
        return (earlier[0] + multiply(recurrent_grad, transposed), *earlier[1:]), kept

    none = tuple(jnp.zeros_like(part[0]) for part in states)
    grads = jax.lax.scan(retreat, none, (output_grads, states, driven, recurrents), reverse=True)[1]
    rows = states[0].reshape(-1, len(kernel))
    return grads[0], kernel_gradient(rows, grads[-1].reshape(len(rows), -1))


_unroll.defvjp(_forward, _backward)
