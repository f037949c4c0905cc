"""Language models in Llama's form, dense or with experts, with a cache of keys and values."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn

from paradnn.families.experts import Experts
from paradnn.families.initialisers import LECUN, Dense, Normal, RMSNorm
from paradnn.families.layers import GroupedAttention, layers_with_cache

ROTARY_BASE = 10_000
Linear = partial(Dense, use_bias=False, kernel_init=LECUN)


class Cache(NamedTuple):
    """One layer's. Both are (batch, kv_heads, length, head_dim)."""

    keys: jax.Array
    values: jax.Array


def rotate(x: jax.Array, start: jax.Array | int) -> jax.Array:
    """Rotary positions from `start` on, for an array of (batch, tokens, heads, head_dim)."""
    half = x.shape[-1] // 2
    # From a known start NumPy gives constants. XLA would work out each sine again for every head.
    library = np if isinstance(start, int) else jnp
    positions = start + np.arange(x.shape[1])
    angles = positions[:, None, None] / ROTARY_BASE ** (np.arange(half) / half)
    cos, sin = library.cos(angles).astype(x.dtype), library.sin(angles).astype(x.dtype)
    first, second = jnp.split(x, 2, axis=-1)
    return jnp.concatenate([first * cos - second * sin, second * cos + first * sin], axis=-1)


def attend_to_cache(query: jax.Array, cache: Cache, position: jax.Array) -> jax.Array:
    """Attention to the positions up to a token's own. `query` is (batch, 1, heads, head_dim)."""
    batch, kv_heads, length, head_dim = cache.keys.shape
    grouped = query.reshape(batch, kv_heads, -1, head_dim) * head_dim**-0.5
    scores = jnp.einsum("bkgd,bksd->bkgs", grouped, cache.keys).astype(jnp.float32)
    weights = nn.softmax(jnp.where(jnp.arange(length) <= position, scores, -jnp.inf))
    return jnp.einsum("bkgs,bksd->bkgd", weights.astype(query.dtype), cache.values)


class Layer(nn.Module):
    heads: int
    kv_heads: int
    head_dim: int
    ffn: int
    experts: int
    active_experts: int
    dtype: Any = jnp.float32
    replicas: int = 1

    @nn.compact
    def __call__(
        self, x: jax.Array, cache: Cache | None, position: jax.Array | None
    ) -> tuple[jax.Array, Cache | None]:
        """`x` is (batch, tokens, width): sequences from their start, or one token at `position`."""
        linear, norm = partial(Linear, dtype=self.dtype), partial(RMSNorm, dtype=self.dtype)
        *leading, width = x.shape
        start, group = 0 if position is None else position, self.heads // self.kv_heads

        # One matmul for all three, laid out by key head, so that devices can split it by those.
        qkv = linear(self.kv_heads * (group + 2) * self.head_dim, name="qkv")(
            norm(name="norm_1")(x)
        )
        qkv = qkv.reshape(*leading, self.kv_heads, group + 2, self.head_dim)
        query, key, value = (
            part.reshape(*leading, -1, self.head_dim)
            for part in jnp.split(qkv, [group, group + 1], axis=-2)
        )
        query, key = rotate(query, start), rotate(key, start)
        if cache:
            cache = Cache(
                self.write(cache.keys, key, position), self.write(cache.values, value, position)
            )
        if cache and position is not None:
            attended = attend_to_cache(query, cache, position)
        else:
            attended = GroupedAttention(causal=True)(query, key, value)
        x = x + linear(width, name="attention_out")(attended.reshape(*leading, -1))

        normed = norm(name="norm_2")(x)
        if self.experts > 1:
            experts = Experts(
                self.experts,
                self.active_experts,
                self.ffn,
                self.dtype,
                self.replicas,
                name="experts",
            )
            return x + experts(normed, start), cache
        hidden = nn.silu(linear(self.ffn, name="gate")(normed)) * linear(self.ffn, name="up")(
            normed
        )
        return x + linear(width, name="down")(hidden), cache

    def write(self, cached: jax.Array, new: jax.Array, position: jax.Array | None) -> jax.Array:
        """`new` is (batch, tokens, kv_heads, head_dim): whole sequences, or one token."""
        start = 0 if position is None else position
        return jax.lax.dynamic_update_slice_in_dim(cached, new.swapaxes(1, 2), start, axis=2)


class Llm(nn.Module):
    """Training keeps no cache. Otherwise the logits are those of the last position alone."""

    layers: int
    width: int
    heads: int
    kv_heads: int
    head_dim: int
    ffn: int
    vocab_size: int
    length: int
    tied: bool = False
    experts: int = 1
    active_experts: int = 1
    dtype: Any = jnp.float32
    replicas: int = 1

    @nn.compact
    def __call__(self, tokens: jax.Array, train: bool, decode: bool = False) -> jax.Array:
        """(batch, tokens) -> (batch, tokens, vocab_size) in training, else (batch, vocab_size)"""
        # A tied embedding is the output layer too, and the logits are to be of order 1.
        initialiser = Normal(1 / self.width if self.tied else 1)
        embed = nn.Embed(
            self.vocab_size, self.width, self.dtype, embedding_init=initialiser, name="embed"
        )
        x = embed(tokens)
        position = (
            None if train else self._advance(tokens.shape[1], decode and not self.is_initializing())
        )
        x = self._stack(x, position, has_cache=not train)
        if not train:
            x = x[:, -1] if x.shape[1] > 1 else x.squeeze(1)
        x = RMSNorm(dtype=self.dtype, name="norm")(x)
        if self.tied:
            return embed.attend(x)
        return Linear(self.vocab_size, dtype=self.dtype, name="output")(x)

    def _advance(self, count: int, decode: bool) -> jax.Array | None:
        """A decoded token's position. It stops at the cache's end, so that steps are alike."""
        # Counted from the end, so that a new cache's token attends to all `length` positions.
        spare = self.variable("cache", "spare_positions", jnp.zeros, (), jnp.int32)
        position = self.length - 1 - spare.value if decode else None
        if not self.is_initializing():
            spare.value = jnp.maximum(spare.value - 1 if decode else self.length - 1 - count, 0)
        return position

    def _stack(self, x: jax.Array, position: jax.Array | None, has_cache: bool) -> jax.Array:
        sizes = (
            self.heads,
            self.kv_heads,
            self.head_dim,
            self.ffn,
            self.experts,
            self.active_experts,
        )
        layer = Layer(*sizes, self.dtype, self.replicas, parent=None)
        zeros = jnp.zeros((len(x), self.kv_heads, self.length, self.head_dim), self.dtype)
        empty = Cache(zeros, zeros) if has_cache else None
        return layers_with_cache(self, layer, self.layers, x, empty, position)

    def inputs(self, key: jax.Array, batch_size: int) -> jax.Array:
        return jax.random.randint(key, (batch_size, self.length), 0, self.vocab_size)

    def decode_inputs(self, key: jax.Array, batch_size: int) -> jax.Array:
        return jax.random.randint(key, (batch_size, 1), 0, self.vocab_size)

    def tokens(self, batch_size: int) -> int:
        return batch_size * self.length
