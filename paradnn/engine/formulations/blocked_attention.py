"""Attention one block of scores at a time, in plain JAX (Dao and others, 2022).

A loop visits the pairs of a block of queries and a block of keys that the mask leaves. The forward
pass keeps a running softmax, and the backward pass computes each block's scores again.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

# Unlike minus infinity, it leaves no NaN when it is subtracted from itself.
_MASKED = -1e30


class _Grid(NamedTuple):
    causal: bool
    block: int
    # Without the padding of the last block.
    keys: int
    # How many positions a query sees under a causal mask.
    window: int

    def pairs(self, query: jax.Array, key: jax.Array) -> Any:
        rows, columns = np.indices((len(query), len(key))).reshape(2, -1)
        # The distance from a block's last key to another's first query.
        nearest = (rows - columns - 1) * self.block + 1
        is_needed = (columns <= rows) & (nearest < self.window) | (not self.causal)
        return rows[is_needed], columns[is_needed]

    def scores(self, query: jax.Array, key: jax.Array, row: Any, column: Any) -> jax.Array:
        scores = _multiply("bkgqd,bksd->bkgqs", query[row], key[column])
        queries, keys = (start * self.block + jnp.arange(self.block) for start in (row, column))
        age = queries[:, None] - keys
        is_visible = (age >= 0) & (age < self.window) if self.causal else keys < self.keys
        return jnp.where(is_visible, scores, _MASKED)


def _multiply(formula: str, left: jax.Array, right: jax.Array) -> jax.Array:
    """In the dtype of `right`, with float32 results."""
    return jnp.einsum(formula, left.astype(right.dtype), right, preferred_element_type=jnp.float32)


def _zeros(shape: tuple[int, ...], after: jax.Array) -> jax.Array:
    """XLA would make the constant ones of every layer at the start of a step, and hold them all."""
    return jnp.broadcast_to(0 * after[..., :1].astype(jnp.float32), shape)


def attend_in_blocks(
    causal: bool, block: int, query: jax.Array, key: jax.Array, value: jax.Array, window: int = 0
) -> jax.Array:
    """Arrays are (batch, length, heads, head_dim), and the keys and values may have fewer heads."""
    batch, queries, heads, head_dim = query.shape
    _, keys, kv_heads, _ = key.shape
    block = min(block, max(queries, keys))

    def in_blocks(x: jax.Array) -> jax.Array:
        """(batch, length, ..., head_dim) -> (blocks, batch, ..., block, head_dim)"""
        x = jnp.pad(x, [(0, 0), (0, -x.shape[1] % block), *[(0, 0)] * (x.ndim - 2)])
        return jnp.moveaxis(x.reshape(batch, -1, block, *x.shape[2:]), (1, 2), (0, -2))

    grouped = (query * head_dim**-0.5).reshape(batch, queries, kv_heads, -1, head_dim)
    grid = _Grid(causal, block, keys, window or queries + block)
    attended = jnp.moveaxis(_attend(grid, *map(in_blocks, (grouped, key, value))), (0, -2), (1, 2))
    return attended.reshape(batch, -1, heads, value.shape[-1])[:, :queries]


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def _attend(grid: _Grid, query: jax.Array, key: jax.Array, value: jax.Array) -> jax.Array:
    return _forward(grid, query, key, value)[0]


def _forward(
    grid: _Grid, query: jax.Array, key: jax.Array, value: jax.Array
) -> tuple[jax.Array, Any]:
    def visit(running: Any, pair: Any) -> tuple[Any, None]:
        row, column = pair
        largest, total, attended = (array[row] for array in running)
        scores = grid.scores(query, key, row, column)
        new_largest = jnp.maximum(largest, scores.max(-1, keepdims=True))
        weights, decay = jnp.exp(scores - new_largest), jnp.exp(largest - new_largest)
        total = decay * total + weights.sum(-1, keepdims=True)
        attended = decay * attended + _multiply("bkgqs,bksd->bkgqd", weights, value[column])
        updates = zip(running, (new_largest, total, attended), strict=True)
        return tuple(jax.lax.dynamic_update_index_in_dim(*each, row, 0) for each in updates), None

    attended = _zeros((*query.shape[:-1], value.shape[-1]), query)
    total = attended[..., :1]
    start = total + _MASKED, total, attended
    largest, total, attended = jax.lax.scan(visit, start, grid.pairs(query, key))[0]
    attended = (attended / total).astype(query.dtype)
    return attended, (query, key, value, attended, largest + jnp.log(total))


def _backward(grid: _Grid, saved: Any, output_grad: jax.Array) -> tuple[jax.Array, ...]:
    query, key, value, attended, log_total = saved
    # The softmax's gradient subtracts this from every score's in a row.
    mean_grad = (output_grad.astype(jnp.float32) * attended).sum(-1, keepdims=True)

    def visit(grads: Any, pair: Any) -> tuple[Any, None]:
        row, column = pair
        weights = jnp.exp(grid.scores(query, key, row, column) - log_total[row])
        weights_grad = _multiply("bkgqd,bksd->bkgqs", output_grad[row], value[column])
        scores_grad = weights * (weights_grad - mean_grad[row])
        parts = (
            _multiply("bkgqs,bksd->bkgqd", scores_grad, key[column]),
            _multiply("bkgqs,bkgqd->bksd", scores_grad, query[row]),
            _multiply("bkgqs,bkgqd->bksd", weights, output_grad[row]),
        )
        return tuple(map(_added, grads, parts, (row, column, column))), None

    zeros = tuple(_zeros(x.shape, x) for x in (query, key, value))
    grads = jax.lax.scan(visit, zeros, grid.pairs(query, key))[0]
    return tuple(grad.astype(query.dtype) for grad in grads)


def _added(blocks: jax.Array, part: jax.Array, place: Any) -> jax.Array:
    return jax.lax.dynamic_update_index_in_dim(blocks, blocks[place] + part, place, 0)


_attend.defvjp(_forward, _backward)
