"""A mixture of experts as one batched matmul, which every backend has a quick kernel for.

XLA would run a grouped matmul as a dense one under a mask, with every row through every expert.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn

from paradnn.arrays import Indices
from paradnn.engine.formulations.rule import Formulation, Target
from paradnn.engine.step.placement import Placement
from paradnn.families.llm.feed_forward import Experts


def batched_experts(
    module: nn.Module, method: str, args: tuple[Any, ...], kwargs: dict[str, Any], target: Target
) -> Formulation | None:
    if not isinstance(module, Experts) or method != "routing":
        return None
    return Formulation("batched-experts", partial(BatchedRouting, target.placement, module.touched))


class BatchedRouting:
    """The rows are (experts, replicas, capacity, width).

    An expert with one token fewer than the others gets a spare row, whose result is dropped.
    """

    def __init__(self, placement: Placement, touched: int, chosen: Indices) -> None:
        self._placement, self._touched, self._shape = placement, touched, chosen.shape
        experts = chosen.reshape(placement.variant.replicas, -1)
        order = np.argsort(experts, axis=1, kind="stable")
        loads = np.stack([np.bincount(each, minlength=touched) for each in experts])
        # Each expert's rows start at a multiple of the capacity, and not where the last one's end.
        self._capacity = int(loads.max())
        shifts = np.arange(touched) * self._capacity - (loads.cumsum(1) - loads)
        self._row_of_choice = np.argsort(order, axis=1) + np.take_along_axis(shifts, experts, 1)
        self._token_of_row = np.zeros((len(experts), touched * self._capacity), np.intp)
        tokens = np.arange(experts.shape[1]) // chosen.shape[1]
        np.put_along_axis(self._token_of_row, self._row_of_choice, tokens, 1)

    def dispatch(self, x: jax.Array) -> jax.Array:
        replicas, width = len(self._token_of_row), x.shape[-1]
        rows = _own_rows(x.reshape(replicas, -1, width), self._token_of_row)
        rows = rows.reshape(replicas, self._touched, self._capacity, width).swapaxes(0, 1)
        return self._placement.exchanged(rows, before=1, after=0)

    def multiply(self, rows: jax.Array, matrices: jax.Array) -> jax.Array:
        return jax.lax.dot_general(rows, matrices, (((3,), (1,)), ((0,), (0,))))

    def for_rows(self, biases: jax.Array) -> jax.Array:
        return biases[: self._touched, None, None]

    def collect(self, rows: jax.Array) -> jax.Array:
        rows = self._placement.exchanged(rows, before=0, after=1).swapaxes(0, 1)
        results = _own_rows(rows.reshape(len(rows), -1, rows.shape[-1]), self._row_of_choice)
        return results.reshape(*self._shape, -1)


def _own_rows(x: jax.Array, places: Indices) -> jax.Array:
    """Each replica picks among its own rows, so that no device needs another's."""
    pick: Callable[..., jax.Array] = jax.vmap(
        lambda own, rows: own.at[rows].get(mode="promise_in_bounds")
    )
    return pick(x, jnp.asarray(places, jnp.int32))
