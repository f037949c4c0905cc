"""Convolutions on a CPU, where XLA's weight gradient is far slower than a matmul."""

import math
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from paradnn.engine.formulations.cpu_matmul import kernel_gradient, matmul
from paradnn.engine.formulations.rule import Formulation
from paradnn.engine.formulations.windows import Window

# From this many channels on, copying out the patches costs less than the matmul gains.
WIDE = 32
# An image's own channels: too few to fill a vector register.
THIN = 4
# Patches are copied for this many output pixels at a time, which keeps them in the cache.
CHUNK_PIXELS = 3000
# Each position in a kernel is an operation of its own, to trace and to compile.
MOST_WINDOWS = 49
_LAYOUT = ("NHWC", "HWIO", "NHWC")


def convolution(equation: Any, jaxpr: Any) -> Formulation | None:
    """One over a line or a plane, in any layout and with any padding, but without dilation."""
    params, result = equation.params, equation.outvars[0].aval
    x, kernel = (var.aval for var in equation.invars)
    is_plain = (
        x.ndim in (3, 4)
        and {*params["lhs_dilation"], *params["rhs_dilation"], params["batch_group_count"]} == {1}
        and all(amount >= 0 for pair in params["padding"] for amount in pair)
        and x.dtype == kernel.dtype == result.dtype
        and jnp.issubdtype(x.dtype, jnp.floating)
    )
    if not (is_plain and result.size):
        return None
    layout, is_line = params["dimension_numbers"], x.ndim == 3
    features, channels, *size = (kernel.shape[axis] for axis in layout.rhs_spec)
    strides, padding = params["window_strides"], tuple(map(tuple, params["padding"]))
    window = Window(tuple(size), tuple(strides), padding)
    if is_line:
        window = Window((1, *size), (1, *strides), ((0, 0), *padding))
    pixels, taps = math.prod(result.shape[axis] for axis in layout.out_spec[2:]), math.prod(size)
    groups = params["feature_group_count"]
    if groups > 1:
        if (channels, features) != (1, groups) or taps > MOST_WINDOWS:
            return None
        name, compute = "depthwise-as-sum", _depthwise
    elif taps == 1 or pixels < taps <= MOST_WINDOWS:
        name, compute = "conv-as-product", _as_matmul
    elif features >= WIDE:
        name, compute = "conv-gradient-as-product", _wide
    elif channels <= THIN and window.strides[1] == 2:
        name, compute = "paired-pixels", _paired
    else:
        return None
    return Formulation(name, partial(_channels_last, compute=compute, layout=layout, window=window))


@partial(jax.jit, static_argnames=("compute", "layout", "window"))
def _channels_last(
    x: jax.Array, kernel: jax.Array, compute: Any, layout: Any, window: Window
) -> jax.Array:
    """`compute` takes NHWC and HWIO. A line is a plane of height 1."""
    (batch, channels, *space), (features, inner, *taps), result = layout
    x, kernel = x.transpose(batch, *space, channels), kernel.transpose(*taps, inner, features)
    y = (
        compute(x, kernel, window)
        if x.ndim == 4
        else compute(x[:, None], kernel[None], window)[:, 0]
    )
    order = (result[0], *result[2:], result[1])
    return y.transpose([order.index(axis) for axis in range(y.ndim)])


def _as_matmul(x: jax.Array, kernel: jax.Array, window: Window) -> jax.Array:
    """For a 1x1 kernel, or one larger than the map, for which XLA would run a plain loop."""
    padded = window.padded(x) if any(map(any, window.padding)) else x
    patches = jnp.concatenate(window.positions(padded), -1)
    y = matmul(patches.reshape(-1, patches.shape[-1]), kernel.reshape(patches.shape[-1], -1))
    return y.reshape(*patches.shape[:-1], -1)


def _depthwise(x: jax.Array, kernel: jax.Array, window: Window) -> jax.Array:
    """Each channel meets only its own weights, so shifted copies of `x` are scaled and added."""
    pairs = zip(window.positions(window.padded(x)), kernel.reshape(-1, x.shape[3]), strict=True)
    # In 16 bits, each addition would round.
    terms = [part.astype(jnp.float32) * weights.astype(jnp.float32) for part, weights in pairs]
    return jax.lax.optimization_barrier(sum(terms[1:], terms[0]).astype(x.dtype))


def _convolve(x: jax.Array, kernel: jax.Array, window: Window) -> jax.Array:
    return jax.lax.conv_general_dilated(
        x, kernel, window.strides, window.padding, dimension_numbers=_LAYOUT
    )


def _paired(x: jax.Array, kernel: jax.Array, window: Window) -> jax.Array:
    """A stride of 2 along a row is a stride of 1 over pairs of pixels, with twice the channels."""
    (rows, columns), (vertical, (left, _)) = window.size, window.padding
    pairs = window.result(x.shape)[1] - 1 + (columns + 1) // 2
    edges = ((0, 0, 0), (*vertical, 0), (left, 2 * pairs - x.shape[2] - left, 0), (0, 0, 0))
    x = jax.lax.pad(x, jnp.zeros((), x.dtype), edges)
    kernel = jnp.pad(kernel, ((0, 0), (0, columns % 2), (0, 0), (0, 0)))
    x = x.reshape(*x.shape[:2], pairs, -1)
    kernel = kernel.reshape(rows, (columns + 1) // 2, -1, kernel.shape[3])
    strides = (window.strides[0], 1)
    return jax.lax.conv_general_dilated(x, kernel, strides, "VALID", dimension_numbers=_LAYOUT)


_wide = jax.custom_vjp(_convolve, nondiff_argnums=(2,))


def _forward(x: jax.Array, kernel: jax.Array, window: Window) -> tuple[jax.Array, Any]:
    return _convolve(x, kernel, window), (x, kernel)


def _backward(window: Window, saved: Any, grad: jax.Array) -> tuple[jax.Array, ...]:
    x, kernel = saved
    if window == Window((3, 3), (2, 2), ((1, 1), (1, 1))):
        x_grad = _strided_input_gradient(grad, kernel)[:, : x.shape[1], : x.shape[2]]
    else:
        (x_grad,) = jax.linear_transpose(lambda x: _convolve(x, kernel, window), x)(grad)
    if THIN < x.shape[3] < WIDE:
        return x_grad, *jax.linear_transpose(lambda w: _convolve(x, w, window), kernel)(grad)
    padded = window.padded(x)
    batch, height, width, features = grad.shape
    divisors = (n for n in range(batch, 0, -1) if batch % n == 0)
    chunk = next(n for n in divisors if n == 1 or n * height * width <= CHUNK_PIXELS)

    def share(images: jax.Array, grads: jax.Array) -> jax.Array:
        patches = _patches(images, window, (height, width))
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


def _patches(x: jax.Array, window: Window, result: tuple[int, int]) -> jax.Array:
    """(batch, height, width, channels) -> (output pixels, rows * columns * channels)"""
    (rows, columns), (down, across), channels = window.size, window.strides, x.shape[3]
    if channels <= THIN and rows * columns <= MOST_WINDOWS:
        return jnp.concatenate(window.positions(x), -1).reshape(-1, rows * columns * channels)
    # A window's row is contiguous in memory, so it is gathered in one piece.
    image, row, column, offset = jnp.indices((len(x), *result, rows))
    starts = jnp.stack([image * x.shape[1] + down * row + offset, across * channels * column], -1)
    numbers = jax.lax.GatherDimensionNumbers((4,), (0,), (0, 1))
    lines, piece = x.reshape(-1, x.shape[2] * channels), (1, columns * channels)
    pieces = jax.lax.gather(lines, starts, numbers, piece, mode="promise_in_bounds")
    return pieces.reshape(-1, rows * columns * channels)


_wide.defvjp(_forward, _backward)
