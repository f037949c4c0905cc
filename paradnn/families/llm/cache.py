"""One layer's cache of keys and values."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import linen as nn

from paradnn.spec.llm_sizes import LlmSizes

STORAGE = {"fp8": jnp.float8_e4m3fn, "int8": jnp.int8}
# A server finds one such scale for each layer beforehand. Our keys and values are of order 1.
INT8_SCALE = 16


class Cache(NamedTuple):
    """Both are (batch, heads, slots, size).

    Latent attention has the rotated part of its keys in `keys`, and its latents in `values`.
    """

    keys: jax.Array
    values: jax.Array

    @classmethod
    def empty(cls, sizes: LlmSizes, window: int, batch: int, dtype: Any) -> "Cache":
        leading = batch, sizes.cached_heads, window or sizes.length
        stored = STORAGE.get(sizes.cache_dtype, dtype)
        return cls(*(jnp.zeros((*leading, size), stored) for size in sizes.cached_sizes))


def widened(cached: jax.Array, dtype: Any) -> jax.Array:
    return cached.astype(dtype) / INT8_SCALE if cached.dtype == jnp.int8 else cached.astype(dtype)


def _narrowed(new: jax.Array, dtype: Any) -> jax.Array:
    if dtype == jnp.int8:
        new = jnp.clip(jnp.round(new * INT8_SCALE), -127, 127)
    return new.astype(dtype)


class Ring(nn.Module):
    """Where the `length` positions of a sequence lie among a cache's slots.

    A window has fewer slots than positions, and each token takes that of the oldest. The last
    position has the last slot, so a whole sequence is written as it is.
    """

    length: int
    slots: int

    def write(self, cached: jax.Array, new: jax.Array, position: jax.Array | None) -> jax.Array:
        """`new` is (batch, tokens, heads, size): sequences from their start, or one token."""
        tokens = new.shape[1]
        first = max(tokens - self.slots, 0)
        new = _narrowed(jax.lax.slice_in_dim(new, first, tokens, axis=1), cached.dtype).swapaxes(
            1, 2
        )
        if position is not None:
            return self.write_token(cached, new, self._slot(position))
        written = jax.lax.dynamic_update_slice_in_dim(cached, new, 0, axis=2)
        return jnp.roll(written, shift, axis=2) if (shift := self._slot(first)) else written

    def write_token(self, cached: jax.Array, new: jax.Array, slot: jax.Array) -> jax.Array:
        return jax.lax.dynamic_update_slice_in_dim(cached, new, slot, axis=2)

    def is_filled(self, position: jax.Array) -> jax.Array:
        """For each slot, once the token at `position` has been written."""
        filled: jax.Array = (self._slot(position) - jnp.arange(self.slots)) % self.slots <= position
        return filled

    def _slot(self, position: Any) -> Any:
        return (position - self.length) % self.slots
