"""A diffusion model's denoiser: the U-Net of Ho, Jain and Abbeel's DDPM."""

import math
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn

from paradnn.families.initialisers import BIAS, LECUN, ONES, Conv, Dense
from paradnn.families.transformer import MultiHead

# Levels whose side is at most this long have attention. So has the middle of the network.
LARGEST_ATTENDED_SIDE = 16
# The channels double from level to level, up to this multiple of `filters`.
WIDEST = 4
MOST_GROUPS, WIDEST_HEAD = 32, 64

Conv3 = partial(Conv, kernel_size=(3, 3), padding=1)
Linear = partial(Dense, kernel_init=LECUN)
GroupNorm = partial(nn.GroupNorm, scale_init=ONES, bias_init=BIAS)


class Block(nn.Module):
    """Two convolutions, told the time in between, and then attention if it has `heads`."""

    channels: int
    groups: int
    heads: int
    dtype: Any = jnp.float32

    @nn.compact
    def __call__(self, x: jax.Array, time: jax.Array) -> jax.Array:
        norm = partial(GroupNorm, self.groups, dtype=self.dtype)
        conv = partial(Conv3, self.channels, dtype=self.dtype)
        y = conv(name="conv_1")(nn.silu(norm(name="norm_1")(x)))
        y += Linear(self.channels, dtype=self.dtype, name="time")(nn.silu(time))[:, None, None]
        y = conv(name="conv_2")(nn.silu(norm(name="norm_2")(y)))
        if x.shape[-1] != self.channels:
            x = Conv(self.channels, (1, 1), dtype=self.dtype, name="shortcut")(x)
        x += y
        if not self.heads:
            return x
        pixels = norm(name="norm_3")(x).reshape(len(x), -1, self.channels)
        attend = MultiHead(self.heads, False, self.dtype, name="attention")
        return x + attend(pixels).reshape(x.shape)


class Unet(nn.Module):
    """Each level halves the side. It has `blocks` blocks on the way down, and one more going up."""

    levels: int
    blocks: int
    filters: int
    image_size: int
    dtype: Any = jnp.float32

    @nn.compact
    def __call__(self, images: jax.Array, times: jax.Array) -> jax.Array:
        """Noisy images of (batch, side, side, 3), and their times of (batch,) -> their noise"""
        groups, time = math.gcd(self.filters, MOST_GROUPS), self._embedded(times)
        conv = partial(Conv3, dtype=self.dtype)

        def block(x: jax.Array, channels: int, name: str, attends: bool | None = None) -> jax.Array:
            attends = x.shape[1] <= LARGEST_ATTENDED_SIDE if attends is None else attends
            heads = channels // math.gcd(self.filters, WIDEST_HEAD) if attends else 0
            return Block(channels, groups, heads, self.dtype, name=name)(x, time)

        widths = [self.filters * min(2**level, WIDEST) for level in range(self.levels)]
        skips = [x := conv(self.filters, name="input")(images)]
        for level, channels in enumerate(widths):
            for number in range(self.blocks):
                skips.append(x := block(x, channels, f"down_{level}_{number}"))
            if level < self.levels - 1:
                skips.append(x := conv(channels, strides=2, name=f"halve_{level}")(x))
        x = block(x, widths[-1], "middle_0", attends=True)
        x = block(x, widths[-1], "middle_1", attends=False)
        for level, channels in reversed(list(enumerate(widths))):
            for number in range(self.blocks + 1):
                x = block(jnp.concatenate([x, skips.pop()], -1), channels, f"up_{level}_{number}")
            if level:
                x = conv(channels, name=f"double_{level}")(x.repeat(2, 1).repeat(2, 2))
        x = GroupNorm(groups, dtype=self.dtype, name="norm")(x)
        return conv(3, name="output")(nn.silu(x))

    def _embedded(self, times: jax.Array) -> jax.Array:
        half = self.filters // 2
        angles = times[:, None] * 10_000 ** -(np.arange(half) / half)
        waves = jnp.concatenate([jnp.cos(angles), jnp.sin(angles)], -1)
        linear = partial(Linear, 4 * self.filters, dtype=self.dtype)
        return linear(name="time_2")(nn.silu(linear(name="time_1")(waves)))

    def inputs(self, key: jax.Array, batch_size: int) -> tuple[jax.Array, jax.Array]:
        images = jax.random.normal(key, (batch_size, self.image_size, self.image_size, 3))
        return images, jax.random.randint(key, (batch_size,), 0, 1000)

    def loss(self, outputs: jax.Array, inputs: tuple[jax.Array, jax.Array]) -> jax.Array:
        """The images are pure noise, and so they are what there is to predict."""
        return jnp.square(outputs.astype(jnp.float32) - inputs[0])
