"""The base Transformer of Vaswani et al., 2017: an encoder and a decoder with one embedding."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn

from paradnn.families.initialisers import Dense, LayerNorm, Normal
from paradnn.families.transformer import MultiHead

LAYERS, WIDTH, HEADS = 6, 512, 8
VOCABULARY = 37_000
LENGTH = 128


class Layer(nn.Module):
    """An encoder's layer, or given the encoder's output as `context`, a decoder's."""

    dtype: Any = jnp.float32

    @nn.compact
    def __call__(self, x: jax.Array, context: jax.Array | None = None) -> jax.Array:
        def add(x: jax.Array, change: jax.Array) -> jax.Array:
            return LayerNorm(dtype=self.dtype)(x + change)

        x = add(x, MultiHead(HEADS, context is not None, self.dtype)(x))
        if context is not None:
            x = add(x, MultiHead(HEADS, False, self.dtype)(x, context))
        hidden = nn.relu(Dense(4 * WIDTH, dtype=self.dtype)(x))
        return add(x, Dense(WIDTH, dtype=self.dtype)(hidden))


class TransformerBase(nn.Module):
    dtype: Any = jnp.float32

    @nn.compact
    def __call__(self, source: jax.Array, target: jax.Array) -> jax.Array:
        """(batch, length), (batch, length) -> (batch, length, vocabulary)"""
        embed = nn.Embed(
            VOCABULARY, WIDTH, self.dtype, embedding_init=Normal(1 / WIDTH), name="tied"
        )
        angles = np.arange(LENGTH)[:, None] / 10_000 ** (np.arange(0, WIDTH, 2) / WIDTH)
        positions = jnp.asarray(np.hstack([np.sin(angles), np.cos(angles)]), self.dtype)
        context, x = (embed(tokens) * WIDTH**0.5 + positions for tokens in (source, target))
        for number in range(LAYERS):
            context = Layer(self.dtype, name=f"encoder_{number}")(context)
        for number in range(LAYERS):
            x = Layer(self.dtype, name=f"decoder_{number}")(x, context)
        return embed.attend(x)

    def inputs(self, key: jax.Array, batch_size: int) -> tuple[jax.Array, jax.Array]:
        source, target = jax.random.randint(key, (2, batch_size, LENGTH), 0, VOCABULARY)
        return source, target
