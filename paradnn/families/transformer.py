"""Transformers in the form of GPT-2: learned positions, norm first, GELU and a tied output."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from flax import linen as nn

from paradnn.families.initialisers import LECUN, Dense, LayerNorm, Normal
from paradnn.families.layers import Attention, Stack


class MultiHead(nn.Module):
    """Attention with its projections, over the input itself or over `context`."""

    heads: int
    causal: bool
    dtype: Any = jnp.float32

    @nn.compact
    def __call__(self, x: jax.Array, context: jax.Array | None = None) -> jax.Array:
        """(batch, length, width) -> (batch, length, width)"""
        width, dense = x.shape[-1], partial(Dense, kernel_init=LECUN, dtype=self.dtype)
        if context is None:
            parts = jnp.split(dense(3 * width, name="qkv")(x), 3, axis=-1)
        else:
            keys_and_values = jnp.split(dense(2 * width, name="kv")(context), 2, axis=-1)
            parts = [dense(width, name="q")(x), *keys_and_values]
        split = (part.reshape(*part.shape[:2], self.heads, -1) for part in parts)
        return dense(width, name="out")(Attention(self.causal)(*split).reshape(x.shape))


class Layer(nn.Module):
    heads: int
    causal: bool
    dtype: Any = jnp.float32

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        width, norm = x.shape[-1], partial(LayerNorm, dtype=self.dtype)
        x = x + MultiHead(self.heads, self.causal, self.dtype)(norm()(x))
        hidden = nn.gelu(Dense(4 * width, dtype=self.dtype)(norm()(x)))
        return x + Dense(width, dtype=self.dtype)(hidden)


class Transformer(nn.Module):
    """`layers` layers of self-attention and a feed-forward part four times the `width`."""

    layers: int
    width: int
    heads: int
    length: int
    vocab_size: int
    causal: bool = True
    dtype: Any = jnp.float32

    @nn.compact
    def __call__(self, tokens: jax.Array) -> jax.Array:
        """(batch, length) -> (batch, length, vocab_size)"""
        # The embedding is the output layer too, and the logits are to be of order 1.
        small = Normal(1 / self.width)
        embed = nn.Embed(self.vocab_size, self.width, self.dtype, embedding_init=small, name="tied")
        positions = self.param("positions", small, (self.length, self.width))
        x = embed(tokens) + positions.astype(self.dtype)
        layer = partial(Layer, self.heads, self.causal, self.dtype)
        x = Stack(layer, self.layers, name="stack")(x)
        return embed.attend(LayerNorm(dtype=self.dtype)(x))

    def inputs(self, key: jax.Array, batch_size: int) -> jax.Array:
        return jax.random.randint(key, (batch_size, self.length), 0, self.vocab_size)

    def tokens(self, batch_size: int) -> int:
        return batch_size * self.length
