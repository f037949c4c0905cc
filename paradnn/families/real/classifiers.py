"""Four ImageNet classifiers. Dropout is left out: it adds no parameters and no matmuls."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from flax import linen as nn

from paradnn.families.cnn import Trunk
from paradnn.families.initialisers import BatchNorm, Conv, Dense
from paradnn.families.layers import ConvNorm, MaxPool

CLASSES = 1000
RESNET_50_DEPTHS = (3, 4, 6, 3)


class Classifier(nn.Module):
    """(batch, 224, 224, 3) -> (batch, 1000)"""

    dtype: Any = jnp.float32

    def inputs(self, key: jax.Array, batch_size: int) -> jax.Array:
        return jax.random.normal(key, (batch_size, 224, 224, 3))


class ResNet50(Classifier):
    """He et al., 2016, with the stride on the 3x3 convolution, as in torchvision."""

    @nn.compact
    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        x = Trunk(True, RESNET_50_DEPTHS, 64, self.dtype)(x, train)[-1]
        return Dense(CLASSES, dtype=self.dtype)(x.mean((1, 2)))


class MobileNetV1(Classifier):
    """Howard et al., 2017, at full width."""

    @nn.compact
    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        x = nn.relu6(ConvNorm(32, 3, 2, self.dtype)(x, train))
        for width, depth in ((64, 1), (128, 2), (256, 2), (512, 6), (1024, 2)):
            for number in range(depth):
                stride, channels = 2 if width > 64 and not number else 1, x.shape[-1]
                x = nn.relu6(ConvNorm(channels, 3, stride, self.dtype, groups=channels)(x, train))
                x = nn.relu6(ConvNorm(width, 1, 1, self.dtype)(x, train))
        return Dense(CLASSES, dtype=self.dtype)(x.mean((1, 2)))


class DenseNet121(Classifier):
    """Huang et al., 2017, with a growth rate of 32."""

    @nn.compact
    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        conv = partial(Conv, use_bias=False, dtype=self.dtype)

        def activate(x: jax.Array) -> jax.Array:
            return nn.relu(BatchNorm(use_running_average=not train, dtype=self.dtype)(x))

        x = MaxPool()(nn.relu(ConvNorm(64, 7, 2, self.dtype)(x, train)))
        for group, depth in enumerate((6, 12, 24, 16)):
            if group:
                x = nn.avg_pool(conv(x.shape[-1] // 2, (1, 1))(activate(x)), (2, 2), (2, 2))
            for _ in range(depth):
                narrow = activate(conv(128, (1, 1))(activate(x)))
                x = jnp.concatenate([x, conv(32, (3, 3), padding=1)(narrow)], axis=-1)
        return Dense(CLASSES, dtype=self.dtype)(activate(x).mean((1, 2)))


class SqueezeNet11(Classifier):
    """Iandola et al., 2016, in its lighter version 1.1."""

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        def conv(x: jax.Array, width: int, kernel: int) -> jax.Array:
            return nn.relu(Conv(width, (kernel, kernel), padding=kernel // 2, dtype=self.dtype)(x))

        x = nn.relu(Conv(64, (3, 3), 2, padding=0, dtype=self.dtype)(x))
        for squeezes in ((16, 16), (32, 32), (48, 48, 64, 64)):
            x = MaxPool(padding=(0, 0))(x)
            for squeeze in squeezes:
                x = conv(x, squeeze, 1)
                x = jnp.concatenate([conv(x, 4 * squeeze, 1), conv(x, 4 * squeeze, 3)], axis=-1)
        return conv(x, CLASSES, 1).mean((1, 2))
