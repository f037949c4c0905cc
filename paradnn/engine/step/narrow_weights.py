"""Arrays in 8 or 4 bits, with their scales."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from paradnn.families.initialisers import Normal
from paradnn.number_formats import Quantization

# Each format's dtype, and its largest value.
STORAGE = {"int8": (jnp.int8, 127.0), "fp8": (jnp.float8_e4m3fn, 448.0), "int4": (jnp.int4, 7.0)}
# No value that the engine draws for a weight lies further from 0 than this many deviations.
LARGEST_DEVIATIONS = 5.5


class Quantized(NamedTuple):
    """It stands for `values * scale`.

    The scale is one number, or is shorter than the values in one dimension, where each of its
    elements serves a group.
    """

    values: Any
    scale: Any

    @property
    def has_groups(self) -> bool:
        return bool(self.scale.ndim)

    def widened(self, dtype: Any) -> jax.Array:
        scale = self.scale
        for axis, groups in enumerate(scale.shape):
            scale = jnp.repeat(scale, self.values.shape[axis] // groups, axis)
        wide: jax.Array = (self.values.astype(jnp.float32) * scale).astype(dtype)
        return wide


def quantize(x: jax.Array, format: str, axes: Sequence[int] | None = None) -> Quantized:
    """With `axes`, the scale is shared along those alone, and lacks them."""
    dtype, largest = STORAGE[format]
    x = x.astype(jnp.float32)
    scale = jnp.maximum(jnp.abs(x).max(axes, keepdims=True), 1e-30) / largest
    values = jnp.clip(x / scale, -largest, largest) if format == "fp8" else jnp.round(x / scale)
    return Quantized(values.astype(dtype), scale.squeeze(axes and tuple(axes)))


def quantize_weight(scheme: Quantization, devices: int, weight: jax.Array, inner: int) -> Quantized:
    """Groups lie along the `inner` dimension, which so many `devices` may split.

    They are longer than the scheme's where those would not divide a device's part.
    """
    if not scheme.group:
        return quantize(weight, scheme.storage)
    shape = weight.shape
    parts = math.gcd(shape[inner], devices)
    most = max(shape[inner] // scheme.group // parts, 1) * parts
    groups = next(count for count in range(most, 0, -parts) if shape[inner] % count == 0)
    grouped = weight.reshape(*shape[:inner], groups, -1, *shape[inner + 1 :])
    values, scale = quantize(grouped, scheme.storage, [inner + 1])
    return Quantized(values.reshape(shape), scale.astype(weight.dtype))


def distribution_of(scheme: Quantization, weight: Normal) -> Quantized:
    """What to draw the values and the scales from, for weights of that distribution."""
    # Four bits would then be mostly zeros. Their few values beyond the range are clipped.
    deviation = max(STORAGE[scheme.storage][1] / LARGEST_DEVIATIONS, 3)
    return Quantized(Normal(deviation**2), Normal(0, mean=weight.variance**0.5 / deviation))
