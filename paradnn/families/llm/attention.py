"""A layer's attention, over whole sequences or from one token to the cache.

Each module maps `x` of (batch, tokens, width), a cache and a position to its result and the new
cache. Without a position, `x` holds sequences from their start. Training has no cache.
"""

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn

from paradnn.families.layers import GroupedAttention
from paradnn.families.llm.cache import Cache, Ring, widened
from paradnn.families.llm.parts import ADAPTER, Adapter, Linear, Part

ROTARY_BASE = 10_000


def rotate(x: jax.Array, position: jax.Array | None) -> jax.Array:
    """Rotary positions for an array of (batch, tokens, heads, size)."""
    half = x.shape[-1] // 2
    # From a known start NumPy gives constants. XLA would work out each sine again for every head.
    library, start = (np, 0) if position is None else (jnp, position)
    positions = start + np.arange(x.shape[1])
    angles = positions[:, None, None] / ROTARY_BASE ** (np.arange(half) / half)
    cos, sin = library.cos(angles).astype(x.dtype), library.sin(angles).astype(x.dtype)
    first, second = jnp.split(x, 2, axis=-1)
    return jnp.concatenate([first * cos - second * sin, second * cos + first * sin], axis=-1)


def _repeated(x: jax.Array, heads: int) -> jax.Array:
    """(batch, tokens, fewer heads, size) -> (batch, tokens, heads, size)"""
    return x if x.shape[2] == heads else jnp.repeat(x, heads // x.shape[2], axis=2)


class _Attention(Part):
    window: int

    def setup(self) -> None:
        self.ring = Ring(self.sizes.length, self.window or self.sizes.length)

    def _written(self, cache: Cache, new: Cache, position: jax.Array | None) -> Cache:
        copies = (_repeated(part, self.sizes.cached_heads) for part in new)
        return Cache(
            *(self.ring.write(*pair, position) for pair in zip(cache, copies, strict=True))
        )

    def _scores(self, query: jax.Array, cached: jax.Array) -> jax.Array:
        """(batch, 1, heads, size) -> (batch, cached heads, group, slots)"""
        grouped = query.reshape(*cached.shape[:2], -1, query.shape[-1])
        return jnp.einsum("bkgd,bksd->bkgs", grouped, widened(cached, self.dtype))

    def _weighted(self, scores: jax.Array, cached: jax.Array, position: jax.Array) -> jax.Array:
        visible = jnp.where(self.ring.is_filled(position), scores.astype(jnp.float32), -jnp.inf)
        weights = nn.softmax(visible).astype(self.dtype)
        return jnp.einsum("bkgs,bksd->bkgd", weights, widened(cached, self.dtype))

    def _output(self, attended: jax.Array, x: jax.Array) -> jax.Array:
        joined = attended.reshape(*x.shape[:2], -1)
        return self.linear("attention_out", joined.shape[-1], self.sizes.width)(joined)


class GroupedQueryAttention(_Attention):
    @nn.compact
    def __call__(
        self, x: jax.Array, cache: Cache | None, position: jax.Array | None
    ) -> tuple[jax.Array, Cache | None]:
        query, key, value = self._project(x)
        if not self.sizes.positions:
            query, key = rotate(query, position), rotate(key, position)
        if cache:
            cache = self._written(cache, Cache(key, value), position)
        if cache and position is not None:
            scores = self._scores(query * self.sizes.head_dim**-0.5, cache.keys)
            attended = self._weighted(scores, cache.values, position)
        else:
            key, value = (_repeated(part, self.sizes.cached_heads) for part in (key, value))
            attended = GroupedAttention(causal=True, window=self.window)(query, key, value)
        return self._output(attended, x), cache

    def _project(self, x: jax.Array) -> list[jax.Array]:
        """One matmul for all three, laid out by key head, so that devices can split it by those."""
        sizes, leading = self.sizes, x.shape[:2]
        group = sizes.heads // sizes.kv_heads
        outputs = sizes.kv_heads * (group + 2) * sizes.head_dim
        qkv = Linear(sizes.width, outputs, self.dtype, sizes.biases, name="qkv")(x)
        qkv = qkv.reshape(*leading, sizes.kv_heads, group + 2, sizes.head_dim)
        names, parts = ("query", "key", "value"), []
        for name, part in zip(names, jnp.split(qkv, [group, group + 1], axis=-2), strict=True):
            part = part.reshape(*leading, -1)
            if rank := sizes.lora_rank:
                part += Adapter(rank, part.shape[-1], self.dtype, name=f"{name}_{ADAPTER}")(x)
            parts.append(part.reshape(*leading, -1, sizes.head_dim))
        return parts


class LatentAttention(_Attention):
    """DeepSeek-V2's: every head's keys and values come from one short latent of each token."""

    @nn.compact
    def __call__(
        self, x: jax.Array, cache: Cache | None, position: jax.Array | None
    ) -> tuple[jax.Array, Cache | None]:
        sizes, by_head = self.sizes, (*x.shape[:2], self.sizes.heads, -1)
        query, rotated_query = jnp.split(self._query(x).reshape(by_head), [sizes.head_dim], -1)
        compressed = self.linear("kv_down", sizes.width, sizes.kv_rank + sizes.rotary_dim)(x)
        latent, rotated_key = jnp.split(compressed[:, :, None], [sizes.kv_rank], -1)
        latent = self.norm("kv_norm")(latent)
        rotated_query, rotated_key = rotate(rotated_query, position), rotate(rotated_key, position)
        key_up, value_up = (
            Linear(sizes.kv_rank, sizes.heads * size, self.dtype, False, sizes.lora_rank, name=name)
            for name, size in (("key_up", sizes.head_dim), ("value_up", sizes.value_dim))
        )
        if cache:
            cache = self._written(cache, Cache(rotated_key, latent), position)
        if cache and position is not None:
            # The absorbed form. The two matrices go to the token's side, so that the cache is
            # read as it is stored, and no head's keys or values are ever made.
            to_keys, to_values = (
                each.matrix().reshape(sizes.kv_rank, sizes.heads, -1) for each in (key_up, value_up)
            )
            scale = (sizes.head_dim + sizes.rotary_dim) ** -0.5
            scores = self._scores(rotated_query * scale, cache.keys)
            absorbed = jnp.einsum("bthd,chd->bthc", query * scale, to_keys)
            scores += self._scores(absorbed, cache.values)
            latents = self._weighted(scores, cache.values, position).reshape(by_head)
            attended = jnp.einsum("bthc,chd->bthd", latents, to_values)
        else:
            key, value = (each(latent).reshape(by_head) for each in (key_up, value_up))
            attended = GroupedAttention(causal=True, window=self.window)(
                jnp.concatenate([query, rotated_query], -1),
                jnp.concatenate([key, _repeated(rotated_key, sizes.heads)], -1),
                value,
            )
        return self._output(attended, x), cache

    def _query(self, x: jax.Array) -> jax.Array:
        sizes = self.sizes
        if sizes.query_rank:
            x = self.norm("query_norm")(self.linear("query_down", sizes.width, sizes.query_rank)(x))
        outputs = sizes.heads * (sizes.head_dim + sizes.rotary_dim)
        return Linear(x.shape[-1], outputs, self.dtype, False, sizes.lora_rank, name="query")(x)
