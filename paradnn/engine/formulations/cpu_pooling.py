"""A max pool whose gradient follows stored indices, where XLA's CPU backend would scatter."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from flax import linen as nn

from paradnn.engine.formulations.cpu_convolution import windows
from paradnn.engine.formulations.rule import Formulation
from paradnn.families.layers import MaxPool


def max_pool(
    module: nn.Module, method: str, args: tuple[Any, ...], device: Any
) -> Formulation | None:
    if not isinstance(module, MaxPool) or method != "__call__":
        return None
    return Formulation("indexed-max-pool", lambda: _pool(args[0], module.padding, args[0].shape))


def _windows(x: jax.Array, padding: tuple[int, int]) -> list[jax.Array]:
    padded = jnp.pad(x, ((0, 0), padding, padding, (0, 0)), constant_values=-jnp.inf)
    padded = jax.lax.optimization_barrier(padded)
    return windows(padded, 3, 2, tuple((side - 1) // 2 for side in padded.shape[1:3]))


@partial(jax.custom_vjp, nondiff_argnums=(1, 2))
def _pool(x: jax.Array, padding: tuple[int, int], shape: tuple[int, ...]) -> jax.Array:
    return _forward(x, padding, shape)[0]


def _forward(
    x: jax.Array, padding: tuple[int, int], shape: tuple[int, ...]
) -> tuple[jax.Array, jax.Array]:
    candidates = _windows(x, padding)
    best = candidates[0]
    for candidate in candidates[1:]:
        best = jnp.maximum(best, candidate)
    # Among equal values the first wins, as in XLA's own gradient.
    winner = jnp.full(best.shape, 8, jnp.float32)
    for position in reversed(range(8)):
        winner = jnp.where(candidates[position] == best, position, winner)
    return best, winner


def _backward(
    padding: tuple[int, int], shape: tuple[int, ...], winner: jax.Array, grad: jax.Array
) -> tuple[jax.Array]:
    # A pixel at (2m + a, 2n + b) is position (a, b) of window (m, n). If a is 0 it is also in the
    # last row of the window above, and likewise for b. So each of the four parities is a short sum.
    border = ((0, 0), (1, 1), (1, 1), (0, 0))
    grad, winner = jax.lax.optimization_barrier((jnp.pad(grad, border), jnp.pad(winner, border)))
    here, before = slice(1, None), slice(None, -1)
    parity = jnp.arange(2, dtype=winner.dtype)
    row, column = parity[:, None, None, None], parity[:, None]
    total = jnp.zeros((), grad.dtype)
    for rows, down in ((here, 0), (before, 2)):
        for columns, across in ((here, 0), (before, 2)):
            inside = (row + down < 3) & (column + across < 3)
            position = jnp.where(inside, 3 * (row + down) + column + across, -1)
            won = winner[:, rows, None, columns, None] == position
            total += jnp.where(won, grad[:, rows, None, columns, None], 0)
    batch, height, _, width, _, channels = total.shape
    start = padding[0]
    return (
        total.reshape(batch, 2 * height, 2 * width, channels)[
            :, start : start + shape[1], start : start + shape[2]
        ],
    )


_pool.defvjp(_forward, _backward)
