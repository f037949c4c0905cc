"""ResNet v1 (He et al., 2016), with its depth, width and image size as axes."""

from typing import Any

import jax
import jax.numpy as jnp
from flax import linen as nn

from paradnn.families.initialisers import Dense
from paradnn.families.layers import ConvNorm, MaxPool

FINAL_POOL = 7


class Block(nn.Module):
    """Two 3x3 convolutions, or a 1x1, 3x3, 1x1 bottleneck, added to a shortcut."""

    bottleneck: bool
    width: int
    stride: int
    project: bool
    dtype: Any = jnp.float32

    @nn.compact
    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        if self.bottleneck:
            layers = [(self.width, 1, 1), (self.width, 3, self.stride), (4 * self.width, 1, 1)]
        else:
            layers = [(self.width, 3, self.stride), (self.width, 3, 1)]
        shortcut = x
        if self.project:
            shortcut = ConvNorm(layers[-1][0], 1, self.stride, self.dtype, name="shortcut")(
                x, train
            )
        for number, (width, kernel, stride) in enumerate(layers):
            x = ConvNorm(width, kernel, stride, self.dtype)(nn.relu(x) if number else x, train)
        return nn.relu(x + shortcut)


class Trunk(nn.Module):
    """A stem, then groups of blocks. Each group after the first halves the side."""

    bottleneck: bool
    depths: tuple[int, ...]
    filters: int
    dtype: Any = jnp.float32

    @nn.compact
    def __call__(self, x: jax.Array, train: bool) -> list[jax.Array]:
        """Each group's output."""
        x = MaxPool()(nn.relu(ConvNorm(self.filters, 7, 2, self.dtype, name="stem")(x, train)))
        outputs = []
        for group, depth in enumerate(self.depths):
            for number in range(depth):
                stride = 2 if group and not number else 1
                width = self.filters * 2**group
                x = Block(self.bottleneck, width, stride, not number, self.dtype)(x, train)
            outputs.append(x)
        return outputs


class Cnn(nn.Module):
    """A stem, four groups of `blocks` blocks, an average pool and a dense layer."""

    block: str
    blocks: int
    filters: int
    image_size: int
    output_size: int
    dtype: Any = jnp.float32

    @nn.compact
    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        """(batch, image_size, image_size, 3) -> (batch, output_size)"""
        trunk = Trunk(self.block == "bottleneck", (self.blocks,) * 4, self.filters, self.dtype)
        x = trunk(x, train)[-1]
        # As in the paper's models the pool is global only up to 224 pixels; the rest is flattened.
        window = min(FINAL_POOL, x.shape[1])
        x = nn.avg_pool(x, (window, window))
        return Dense(self.output_size, dtype=self.dtype)(x.reshape(len(x), -1))

    def inputs(self, key: jax.Array, batch_size: int) -> jax.Array:
        return jax.random.normal(key, (batch_size, self.image_size, self.image_size, 3))
