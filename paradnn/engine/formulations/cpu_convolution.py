"""The convolutions that XLA runs slowly on a CPU."""

import math
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from paradnn.engine.formulations.rule import Formulation
from paradnn.engine.formulations.windows import Window

# An image's own channels: too few to fill a vector register.
THIN = 4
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
    elif channels <= THIN and window.strides[1] == 2:
        name, compute = "paired-pixels", _paired
    elif window.strides == (2, 2) and min(window.size) > 1:
        name, compute = "strided-conv-gradient", _strided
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
    y = patches.reshape(-1, patches.shape[-1]) @ kernel.reshape(patches.shape[-1], -1)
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


_strided = jax.custom_vjp(_convolve, nondiff_argnums=(2,))


def _forward(x: jax.Array, kernel: jax.Array, window: Window) -> tuple[jax.Array, Any]:
    return _convolve(x, kernel, window), (x, kernel)


def _backward(window: Window, saved: Any, grad: jax.Array) -> tuple[jax.Array, ...]:
    """For a stride of 2, without multiplying the zeros that XLA would insert into `grad`.

    A row of the input met only every other row of the kernel, and likewise a column. So the input's
    gradient is four small convolutions, one for each parity of row and column, interleaved.
    """
    x, kernel = saved
    batch, height, width, channels = x.shape

    def parity(axis: int, odd: int) -> tuple[slice, tuple[int, int]]:
        """The kernel's positions that this parity met, last first, and the padding of `grad`."""
        shift, first = divmod(odd + window.padding[axis][0], 2)
        met = range(first, window.size[axis], 2)
        missing = (x.shape[1 + axis] + 1) // 2 - grad.shape[1 + axis]
        return slice(met[-1], None, -2), (len(met) - 1 - shift, missing + shift)

    def part(odd_row: int, odd_column: int) -> jax.Array:
        (rows, vertical), (columns, horizontal) = parity(0, odd_row), parity(1, odd_column)
        taps = kernel[rows, columns].swapaxes(2, 3)
        edges = np.array([vertical, horizontal])
        # Negative padding is cropped here, since some versions of XLA read out of bounds for it.
        (top, bottom), (left, right) = np.maximum(-edges, 0)
        cropped = grad[:, top : grad.shape[1] - bottom, left : grad.shape[2] - right]
        return jax.lax.conv_general_dilated(
            cropped, taps, (1, 1), np.maximum(edges, 0).tolist(), dimension_numbers=_LAYOUT
        )

    rows = [jnp.concatenate([part(odd, 0), part(odd, 1)], axis=-1) for odd in (0, 1)]
    x_grad = jnp.stack(rows, axis=2).reshape(batch, height + height % 2, -1, channels)
    (kernel_grad,) = jax.linear_transpose(lambda w: _convolve(x, w, window), kernel)(grad)
    return x_grad[:, :height, :width], kernel_grad


_strided.defvjp(_forward, _backward)
