"""Convolutions on a CPU, where XLA's weight gradient is far slower than a matmul."""

import math
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from flax import linen as nn

from paradnn.engine.formulations.cpu_matmul import kernel_gradient, matmul
from paradnn.engine.formulations.rule import Formulation

# From this many channels on, copying out the patches costs less than the matmul gains.
WIDE = 32
# An image's own channels: too few to fill a vector register.
THIN = 4
# Patches are copied for this many output pixels at a time, which keeps them in the cache.
CHUNK_PIXELS = 3000
# Each position in a kernel is an operation of its own, to trace and to compile.
MOST_WINDOWS = 49
_LAYOUT = ("NHWC", "HWIO", "NHWC")


def convolution(
    module: nn.Module, method: str, args: tuple[Any, ...], device: Any
) -> Formulation | None:
    if type(module) is not nn.Conv or method != "__call__" or not _is_plain(module, args[0]):
        return None
    x, kernel = args[0], module.variables["params"]["kernel"]
    dtype = module.dtype or jnp.result_type(x, kernel)
    stride, padding = int(module.strides or 1), module.padding  # type: ignore[arg-type]
    if module.feature_group_count > 1:
        if kernel.shape[2:] != (1, x.shape[3]) or not isinstance(padding, int):
            return None
        name, compute = "depthwise-as-sum", partial(_depthwise, stride=stride, padding=padding)
    elif kernel.shape[0] == 1 and padding in (0, "SAME", "VALID"):
        name, compute = "conv-as-product", partial(_pointwise, stride=stride)
    elif not isinstance(padding, int):
        return None
    elif math.prod(_result(x, len(kernel), stride, padding)) < len(kernel) ** 2 <= MOST_WINDOWS:
        name, compute = "conv-as-product", partial(_small_map, stride=stride, padding=padding)
    elif kernel.shape[3] >= WIDE:
        name, compute = "conv-gradient-as-product", partial(_wide, stride=stride, padding=padding)
    elif kernel.shape[2] <= THIN and stride == 2:
        name, compute = "paired-pixels", partial(_paired, padding=padding)
    else:
        return None

    def apply() -> jax.Array:
        y = compute(x.astype(dtype), kernel.astype(dtype))
        return y + module.get_variable("params", "bias").astype(dtype) if module.use_bias else y

    return Formulation(name, apply)


def _is_plain(conv: nn.Conv, x: jax.Array) -> bool:
    """Square and two-dimensional, without dilation or anything of the user's own."""
    return (
        x.ndim == 4
        and not isinstance(conv.kernel_size, int)
        and tuple(conv.kernel_size) == (conv.kernel_size[0],) * 2
        and isinstance(conv.strides, int | None)
        and conv.input_dilation in (1, None)
        and conv.kernel_dilation in (1, None)
        and all(
            part is None
            for part in (
                conv.mask,
                conv.precision,
                conv.conv_general_dilated,
                conv.conv_general_dilated_cls,
            )
        )
    )


def _pointwise(x: jax.Array, kernel: jax.Array, stride: int) -> jax.Array:
    x = jax.lax.slice(x, (0,) * 4, x.shape, (1, stride, stride, 1))
    return matmul(x.reshape(-1, x.shape[-1]), kernel[0, 0]).reshape(*x.shape[:-1], -1)


def _result(x: jax.Array, size: int, stride: int, padding: int) -> tuple[int, ...]:
    return tuple((side + 2 * padding - size) // stride + 1 for side in x.shape[1:3])


def _small_map(x: jax.Array, kernel: jax.Array, stride: int, padding: int) -> jax.Array:
    """Given a kernel larger than the map, XLA swaps the two, and then runs a plain loop."""
    result = _result(x, len(kernel), stride, padding)
    patches = jnp.concatenate(windows(_padded(x, padding), len(kernel), stride, result), -1)
    return _pointwise(patches, kernel.reshape(1, 1, -1, kernel.shape[3]), 1)


def _depthwise(x: jax.Array, kernel: jax.Array, stride: int, padding: int) -> jax.Array:
    """Each channel meets only its own weights, so shifted copies of `x` are scaled and added."""
    x, size = _padded(x, padding), len(kernel)
    result = _result(x, size, stride, 0)
    pairs = zip(windows(x, size, stride, result), kernel.reshape(size * size, -1), strict=True)
    # In 16 bits, each addition would round.
    terms = [window.astype(jnp.float32) * weights.astype(jnp.float32) for window, weights in pairs]
    return jax.lax.optimization_barrier(sum(terms[1:], terms[0]).astype(x.dtype))


def _padded(x: jax.Array, padding: int) -> jax.Array:
    # Without the barrier, whatever gave `x` would be computed anew for each window that it is in.
    sides = (padding, padding)
    return jax.lax.optimization_barrier(jnp.pad(x, ((0, 0), sides, sides, (0, 0))))


def _convolve(x: jax.Array, kernel: jax.Array, stride: int, padding: int) -> jax.Array:
    sides = [(padding, padding)] * 2
    return jax.lax.conv_general_dilated(
        x, kernel, (stride, stride), sides, dimension_numbers=_LAYOUT
    )


def _paired(x: jax.Array, kernel: jax.Array, padding: int) -> jax.Array:
    """A stride of 2 along a row is a stride of 1 over pairs of pixels, with twice the channels."""
    size = len(kernel)
    pairs = (x.shape[2] + 2 * padding - size) // 2 + (size + 1) // 2
    right = 2 * pairs - x.shape[2] - padding
    edges = ((0, 0, 0), (padding, padding, 0), (padding, right, 0), (0, 0, 0))
    x = jax.lax.pad(x, jnp.zeros((), x.dtype), edges)
    kernel = jnp.pad(kernel, ((0, 0), (0, size % 2), (0, 0), (0, 0)))
    x, kernel = (
        x.reshape(*x.shape[:2], pairs, -1),
        kernel.reshape(size, (size + 1) // 2, -1, kernel.shape[3]),
    )
    return jax.lax.conv_general_dilated(x, kernel, (2, 1), "VALID", dimension_numbers=_LAYOUT)


_wide = jax.custom_vjp(_convolve, nondiff_argnums=(2, 3))


def _forward(x: jax.Array, kernel: jax.Array, stride: int, padding: int) -> tuple[jax.Array, Any]:
    return _convolve(x, kernel, stride, padding), (x, kernel)


def _backward(stride: int, padding: int, saved: Any, grad: jax.Array) -> tuple[jax.Array, ...]:
    x, kernel = saved
    if (len(kernel), stride, padding) == (3, 2, 1):
        x_grad = _strided_input_gradient(grad, kernel)[:, : x.shape[1], : x.shape[2]]
    else:
        (x_grad,) = jax.linear_transpose(lambda x: _convolve(x, kernel, stride, padding), x)(grad)
    if THIN < x.shape[3] < WIDE:
        return x_grad, *jax.linear_transpose(lambda w: _convolve(x, w, stride, padding), kernel)(
            grad
        )
    padded = _padded(x, padding)
    batch, height, width, features = grad.shape
    divisors = (n for n in range(batch, 0, -1) if batch % n == 0)
    chunk = next(n for n in divisors if n == 1 or n * height * width <= CHUNK_PIXELS)

    def share(images: jax.Array, grads: jax.Array) -> jax.Array:
        patches = _patches(images, len(kernel), stride, (height, width))
        return kernel_gradient(patches, grads.reshape(-1, features)).reshape(kernel.shape)

    if chunk == batch:
        return x_grad, share(padded, grad)
    chunks = [part.reshape(-1, chunk, *part.shape[1:]) for part in (padded, grad)]
    total, _ = jax.lax.scan(
        lambda sum_, pair: (sum_ + share(*pair), None), jnp.zeros_like(kernel), chunks
    )
    return x_grad, total


def _strided_input_gradient(grad: jax.Array, kernel: jax.Array) -> jax.Array:
    """Of a 3x3 convolution of stride 2, without multiplying the zeros that XLA would insert.

    An even row of the input met only the kernel's middle row. An odd one met its last row in one
    output, and its first in the next. Likewise for columns, so each parity is a small convolution.
    """
    taps = (slice(1, 2), slice(2, None, -2))
    flipped = kernel.swapaxes(2, 3)
    parities = [
        [
            jax.lax.conv_general_dilated(
                grad,
                flipped[taps[row], taps[column]],
                (1, 1),
                ((0, row), (0, column)),
                dimension_numbers=_LAYOUT,
            )
            for column in (0, 1)
        ]
        for row in (0, 1)
    ]
    batch, height, width, _ = grad.shape
    rows = jnp.stack([jnp.concatenate(pair, axis=-1) for pair in parities], axis=2)
    return rows.reshape(batch, 2 * height, 2 * width, -1)


def _patches(x: jax.Array, size: int, stride: int, result: tuple[int, int]) -> jax.Array:
    """(batch, height, width, channels) -> (output pixels, size * size * channels)"""
    channels = x.shape[3]
    if channels <= THIN:
        return jnp.concatenate(windows(x, size, stride, result), -1).reshape(
            -1, size * size * channels
        )
    # A window's row is contiguous in memory, so it is gathered in one piece.
    image, row, column, offset = jnp.indices((len(x), *result, size))
    starts = jnp.stack([image * x.shape[1] + stride * row + offset, stride * channels * column], -1)
    numbers = jax.lax.GatherDimensionNumbers((4,), (0,), (0, 1))
    lines = x.reshape(-1, x.shape[2] * channels)
    pieces = jax.lax.gather(lines, starts, numbers, (1, size * channels), mode="promise_in_bounds")
    return pieces.reshape(-1, size * size * channels)


_wide.defvjp(_forward, _backward)


def windows(x: jax.Array, size: int, stride: int, result: tuple[int, ...]) -> list[jax.Array]:
    """For each position in a window, in row order: the elements of `x` at that position."""
    height, width = (stride * (side - 1) + 1 for side in result)
    return [
        jax.lax.slice(
            x, (0, i, j, 0), (len(x), i + height, j + width, x.shape[3]), (1, stride, stride, 1)
        )
        for i in range(size)
        for j in range(size)
    ]
