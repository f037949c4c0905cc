"""Vision transformers, as in Dosovitskiy et al.: patches, a class token and learned positions."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from flax import linen as nn

from paradnn.families.initialisers import LECUN, Conv, Dense, LayerNorm, Normal
from paradnn.families.layers import Stack
from paradnn.families.transformer import Layer


class Vit(nn.Module):
    """Its layers are those of `transformer`, without a mask."""

    layers: int
    width: int
    heads: int
    patch_size: int
    image_size: int
    output_size: int
    dtype: Any = jnp.float32

    @nn.compact
    def __call__(self, images: jax.Array) -> jax.Array:
        """(batch, image_size, image_size, 3) -> (batch, output_size)"""
        patch = self.patch_size, self.patch_size
        embed = Conv(self.width, patch, patch, padding="VALID", dtype=self.dtype, name="patches")
        x = embed(images).reshape(len(images), -1, self.width)
        token = self.param("class_token", Normal(1), (self.width,)).astype(self.dtype)
        x = jnp.concatenate([jnp.broadcast_to(token, (len(x), 1, self.width)), x], axis=1)
        x += self.param("positions", Normal(1 / self.width), x.shape[1:]).astype(self.dtype)
        x = Stack(partial(Layer, self.heads, False, self.dtype), self.layers, name="stack")(x)
        x = LayerNorm(dtype=self.dtype, name="norm")(x[:, 0])
        return Dense(self.output_size, kernel_init=LECUN, dtype=self.dtype, name="output")(x)

    def inputs(self, key: jax.Array, batch_size: int) -> jax.Array:
        return jax.random.normal(key, (batch_size, self.image_size, self.image_size, 3))
