"""Pooling on a CPU, and on several devices."""

from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
from jax.lax import optimization_barrier

from paradnn.engine.formulations.rule import Formulation, Target
from paradnn.engine.formulations.windows import Window


def pool_per_device(equation: Any, target: Target) -> Formulation | None:
    """XLA does not split a max pool's gradient. It would send the whole batch to every device."""
    if equation.primitive.name not in ("reduce_window_max", "reduce_window_min"):
        return None
    placement, params = target.placement, equation.params
    replicas = placement.variant.replicas
    keeps_batch = params["window_dimensions"][0] == params["window_strides"][0] == 1
    if replicas == 1 or not keeps_batch or equation.invars[0].aval.shape[0] % replicas:
        return None
    pool = placement.on_each_device(partial(equation.primitive.bind, **params))
    return Formulation("pool-per-device", jax.jit(pool))


def average_pool(equation: Any, jaxpr: Any) -> Formulation | None:
    """For inference on a CPU. With a sum over a plane, YNNPACK takes the convolutions before it.

    It runs them at half of Eigen's rate, and some in bfloat16 give NaN.
    """
    is_over_a_plane = tuple(equation.params.get("axes", (1, 2))) in ((1, 2), (2, 3))
    if equation.invars[0].aval.ndim != 4 or not is_over_a_plane:
        return None
    pool = partial(equation.primitive.bind, **equation.params)
    return Formulation("separate-average-pool", jax.jit(lambda x: pool(optimization_barrier(x))))


def max_pool(equation: Any, jaxpr: Any) -> Formulation | None:
    """A CPU's 3x3 window of stride 2. Its gradient follows stored indices, and is no scatter."""
    params, x = equation.params, equation.invars[0].aval
    padding = tuple(map(tuple, params["padding"]))
    is_usual = (
        (params["window_dimensions"], params["window_strides"]) == ((1, 3, 3, 1), (1, 2, 2, 1))
        and {*params["base_dilation"], *params["window_dilation"]} == {1}
        and padding[0] == padding[3] == (0, 0)
        and {*padding[1], *padding[2]} <= {0, 1}
    )
    if not (is_usual and jnp.issubdtype(x.dtype, jnp.floating) and equation.outvars[0].aval.size):
        return None
    return Formulation("indexed-max-pool", partial(_jitted_pool, padding=padding[1:3]))


@partial(jax.jit, static_argnames="padding")
def _jitted_pool(x: jax.Array, padding: tuple[tuple[int, int], ...]) -> jax.Array:
    return _pool(x, Window((3, 3), (2, 2), padding), x.shape)


@partial(jax.custom_vjp, nondiff_argnums=(1, 2))
def _pool(x: jax.Array, window: Window, shape: tuple[int, ...]) -> jax.Array:
    return _forward(x, window, shape)[0]


def _forward(x: jax.Array, window: Window, shape: tuple[int, ...]) -> tuple[jax.Array, jax.Array]:
    candidates = window.positions(window.padded(x, -jnp.inf))
    best = reduce(jnp.maximum, candidates)
    # Among equal values the first wins, as in XLA's own gradient.
    winner = jnp.full(best.shape, 8, jnp.float32)
    for position in reversed(range(8)):
        winner = jnp.where(candidates[position] == best, position, winner)
    return best, winner


def _backward(
    window: Window, shape: tuple[int, ...], winner: jax.Array, grad: jax.Array
) -> tuple[jax.Array]:
    # A pixel at (2m + a, 2n + b) is position (a, b) of window (m, n). If a is 0 it is also in the
    # last row of the window above, and likewise for b. So each of the four parities is a short sum.
    border = ((0, 0), (1, 1), (1, 1), (0, 0))
    grad, winner = optimization_barrier((jnp.pad(grad, border), jnp.pad(winner, border)))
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
    (top, _), (left, _) = window.padding
    return (
        total.reshape(batch, 2 * height, 2 * width, channels)[
            :, top : top + shape[1], left : left + shape[2]
        ],
    )


_pool.defvjp(_forward, _backward)
