"""Initialisers that also say what they draw, and the layers that use them.

A parameter made by one of these comes boxed with its distribution, which lets the engine fill it
with NumPy and compile no initialiser. A family with any other parameter uses its own initialisers.
The scales keep values of order 1 through 128 layers, since hardware runs faster on zeros.
"""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import jax
import jax.numpy as jnp
from flax import linen as nn
from flax import struct


@dataclass(frozen=True)
class Normal:
    """With `per_input`, the variance is divided by the number of inputs to each output."""

    variance: float
    mean: float = 0.0
    per_input: bool = False

    def deviation(self, shape: tuple[int, ...]) -> float:
        return math.sqrt(self.variance / (math.prod(shape[:-1]) if self.per_input else 1))

    def __call__(self, key: jax.Array, shape: tuple[int, ...], dtype: Any = jnp.float32) -> Any:
        value = _draw(key, self.mean, self.deviation(shape), tuple(shape), dtype)
        return Drawn(value, Normal(self.deviation(shape) ** 2, self.mean))


# Flax calls an initialiser again in every pass, to check its shape. Under `jit` it is traced once.
@partial(jax.jit, static_argnums=(3, 4))
def _draw(key: jax.Array, mean: float, scale: float, shape: tuple[int, ...], dtype: Any) -> Any:
    return mean + scale * jax.random.normal(key, shape, dtype)


class Drawn(struct.PyTreeNode, nn.meta.AxisMetadata[jax.Array]):
    """Flax's box for a parameter with metadata."""

    value: jax.Array
    distribution: Normal = struct.field(pytree_node=False)

    def unbox(self) -> jax.Array:
        return self.value

    def replace_boxed(self, val: Any) -> Any:
        return self.replace(value=val)

    def add_axis(self, index: int, params: dict[Any, Any]) -> Self:
        return self

    def remove_axis(self, index: int, params: dict[Any, Any]) -> Self:
        return self


# He's gain of 2 makes up for the half that a ReLU drops.
HE = Normal(2.0, per_input=True)
LECUN = Normal(1.0, per_input=True)
BIAS = Normal(0.05**2)
ONES = Normal(0.0, mean=1.0)

Dense = partial(nn.Dense, kernel_init=HE, bias_init=BIAS)
# Not He's gain: in inference batch norm does not rescale, and each residual block adds variance.
Conv = partial(nn.Conv, kernel_init=LECUN, bias_init=BIAS)
BatchNorm = partial(nn.BatchNorm, scale_init=ONES, bias_init=BIAS)
LayerNorm = partial(nn.LayerNorm, scale_init=ONES, bias_init=BIAS)
RMSNorm = partial(nn.RMSNorm, scale_init=ONES)
