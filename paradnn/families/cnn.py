"""ResNet v1 (He et al., 2016), with its depth, width and image size as axes."""

from typing import Any

import jax
import jax.numpy as jnp
from flax import linen as nn

FINAL_POOL = 7


class ConvNorm(nn.Module):
    """A square convolution without bias, then batch norm. A stride of 2 gives ceil(side / 2)."""

    width: int
    kernel: int
    stride: int = 1
    dtype: Any = jnp.float32

    @nn.compact
    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        x = nn.Conv(
            self.width,
            (self.kernel, self.kernel),
            self.stride,
            padding=self.kernel // 2,
            use_bias=False,
            dtype=self.dtype,
        )(x)
        return nn.BatchNorm(use_running_average=not train, dtype=self.dtype)(x)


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
        x = nn.relu(ConvNorm(self.filters, 7, 2, self.dtype, name="stem")(x, train))
        x = nn.max_pool(x, (3, 3), (2, 2), padding=((1, 1), (1, 1)))
        for group in range(4):
            for number in range(self.blocks):
                x = Block(
                    bottleneck=self.block == "bottleneck",
                    width=self.filters * 2**group,
                    stride=2 if group and not number else 1,
                    project=not number,
                    dtype=self.dtype,
                )(x, train)
        # As in the paper's models the pool is global only up to 224 pixels; the rest is flattened.
        window = min(FINAL_POOL, x.shape[1])
        x = nn.avg_pool(x, (window, window))
        return nn.Dense(self.output_size, dtype=self.dtype)(x.reshape(len(x), -1))

    def inputs(self, key: jax.Array, batch_size: int) -> jax.Array:
        return jax.random.normal(key, (batch_size, self.image_size, self.image_size, 3))
