"""PyTorch's neural layers in JAX.

Attention, batch norm and recurrent layers call the modules of the built-in families, and so get
each backend's kernels. Images have their channels last.
"""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from jax import lax

from paradnn.engine.frameworks.pytorch.operations import Function
from paradnn.families.layers import Attention, GroupedAttention
from paradnn.families.rnn import Recurrent

# The order in which an array holds PyTorch's dimensions.
Order = tuple[int, ...]


def channels_last(rank: int) -> Order:
    return (0, *range(2, rank), 1)


def _outputs_last(rank: int) -> Order:
    """Of a weight: the positions of a kernel, then the inputs, and then the outputs."""
    return (*range(2, rank), 1, 0) if rank > 1 else (0,)


def _heads_after_positions(rank: int) -> Order:
    return (*range(rank - 3), rank - 2, rank - 3, rank - 1) if rank > 2 else (0, 1)


class Layer(NamedTuple):
    function: Function
    # By argument, the order that it takes for an array of some rank. Any result of the first
    # argument's rank has that argument's order.
    orders: dict[str, Any] = {}  # noqa: RUF012
    # Whether it multiplies matrices, and so takes its floating-point arguments in the step's dtype.
    multiplies: bool = True


def _linear(x: Any, weight: Any, bias: Any) -> Any:
    return x @ weight if bias is None else x @ weight + bias


def _add_matmul(bias: Any, x: Any, y: Any, beta: float = 1, alpha: float = 1) -> Any:
    return x @ y + bias if beta == alpha == 1 else alpha * (x @ y) + (beta * bias if beta else 0)


def _grouped_matmul(rows: Any, matrices: Any, ends: Any, *_: Any) -> Any:
    """A mixture of experts' rows, sorted by their expert."""
    return lax.ragged_dot(rows, matrices, jnp.diff(ends, prepend=0))


def _for_each(values: list[int], count: int) -> list[int]:
    """One number stands for all of an image's dimensions."""
    return values * count if len(values) == 1 else values


def _convolution(
    x: Any,
    weight: Any,
    bias: Any,
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    is_transposed: bool,
    extra: list[int],
    groups: int,
) -> Any:
    count = x.ndim - 2
    stride, padding, dilation, extra = (
        _for_each(each, count) for each in (stride, padding, dilation, extra)
    )
    sides = "DHW"[-count:]
    convolve = partial(
        lax.conv_general_dilated,
        rhs_dilation=dilation,
        dimension_numbers=(f"N{sides}C", f"{sides}IO", f"N{sides}C"),
        feature_group_count=groups,
    )
    if is_transposed:
        # Its weight is that of the convolution whose gradient it is.
        *size, outputs, _ = weight.shape
        grouped = jnp.flip(weight, range(count)).reshape(*size, outputs, groups, -1)
        weight = grouped.swapaxes(-1, -3).reshape(*size, -1, groups * outputs)
        edges = [d * (k - 1) - p for d, k, p in zip(dilation, size, padding, strict=True)]
        both = [(edge, edge + more) for edge, more in zip(edges, extra, strict=True)]
        y = convolve(x, weight, [1] * count, both, lhs_dilation=stride)
    else:
        y = convolve(x, weight, stride, [(each, each) for each in padding])
    return y if bias is None else y + bias


def _windows(
    x: Any, size: list[int], stride: list[int], padding: list[int], ceil: bool, dilation: list[int]
) -> dict[str, Any]:
    """The arguments of `reduce_window`. With `ceil`, a last window may reach beyond the padding."""
    size, stride, padding, dilation = (
        _for_each(each, x.ndim - 2) for each in (size, stride or size, padding, dilation)
    )
    edges = []
    for side, k, s, p, d in zip(x.shape[1:-1], size, stride, padding, dilation, strict=True):
        room = side + 2 * p - d * (k - 1) - 1
        more = -room % s if ceil and math.ceil(room / s) * s < side + p else 0
        edges.append((p, p + more))
    return {
        "window_dimensions": (1, *size, 1),
        "window_strides": (1, *stride, 1),
        "padding": ((0, 0), *edges, (0, 0)),
        "window_dilation": (1, *dilation, 1),
    }


def _max_pool(x: Any, size: Any, stride: Any, padding: Any, dilation: Any, ceil: bool) -> Any:
    windows = _windows(x, size, stride, padding, ceil, dilation)
    return lax.reduce_window(x, -jnp.inf, lax.max, **windows)


def _average_pool(
    x: Any, size: Any, stride: Any, padding: Any, ceil: bool, counts_padding: bool, divisor: Any
) -> Any:
    windows = _windows(x, size, stride, padding, ceil, [1])
    sums = lax.reduce_window(x, 0.0, lax.add, **windows)
    counts = np.ones((1,) * x.ndim)
    for axis in range(1, x.ndim - 1):
        before, side = windows["padding"][axis][0], x.shape[axis]
        starts = np.arange(sums.shape[axis]) * windows["window_strides"][axis] - before
        ends = starts + windows["window_dimensions"][axis]
        limits = (-before, side + before) if counts_padding else (0, side)
        inside = ends.clip(*limits) - starts.clip(*limits)
        counts = counts * inside.reshape(-1, *[1] * (x.ndim - 1 - axis))
    return sums / (divisor or counts.astype(x.dtype))


def _adaptive_pool(reduce: Function, x: Any, sides: list[int]) -> Any:
    for axis, side in enumerate(sides, 1):
        old = x.shape[axis]
        if old % side == 0:
            x = reduce(x.reshape(*x.shape[:axis], side, -1, *x.shape[axis + 1 :]), axis + 1)
        else:
            bounds = ((n * old // side, -(-(n + 1) * old // side)) for n in range(side))
            parts = [reduce(lax.slice_in_dim(x, *ends, axis=axis), axis) for ends in bounds]
            x = jnp.stack(parts, axis)
    return x


def _resized_axes(x: Any, sides: Any, factors: Any) -> Iterator[tuple[int, int, int, float]]:
    """Each axis, its old and new side, and the old positions for each new one."""
    for axis, old in enumerate(x.shape[1:-1], 1):
        if sides:
            yield axis, old, sides[axis - 1], old / sides[axis - 1]
        else:
            yield axis, old, int(old * factors[axis - 1]), 1 / factors[axis - 1]


def _resize_nearest(x: Any, sides: Any, factors: Any) -> Any:
    for axis, old, new, step in _resized_axes(x, sides, factors):
        places = (np.arange(new, dtype=np.float32) * np.float32(step)).astype(int).clip(0, old - 1)
        is_repeated = np.array_equal(places, np.arange(old).repeat(new // old))
        x = x.repeat(new // old, axis) if is_repeated else x.take(places, axis)
    return x


def _resize_linear(x: Any, sides: Any, align_corners: bool, factors: Any) -> Any:
    for axis, old, new, step in _resized_axes(x, sides, factors):
        centres = ((np.arange(new) + 0.5) * step - 0.5).clip(0, old - 1)
        places = np.linspace(0, old - 1, new) if align_corners else centres
        below, above = (
            x.take(rounded(places).astype(int), axis) for rounded in (np.floor, np.ceil)
        )
        share = (places % 1).reshape(-1, *[1] * (x.ndim - 1 - axis)).astype(x.dtype)
        x = below + share * (above - below)
    return x


def _batch_norm(
    train: bool, x: Any, scale: Any, bias: Any, mean: Any, variance: Any, rate: float, eps: float
) -> Any:
    """With the new running statistics last."""
    params = {name: each for name, each in dict(scale=scale, bias=bias).items() if each is not None}
    # Without momentum, Flax's statistics become those of this batch.
    norm = nn.BatchNorm(
        not train, -1, 0.0, eps, x.dtype, use_bias="bias" in params, use_scale="scale" in params
    )
    variables = {"params": params, "batch_stats": {"mean": mean, "var": variance}}
    y, changed = norm.apply(variables, x, mutable="batch_stats")
    fresh, count = lax.stop_gradient(changed["batch_stats"]), x.size // x.shape[-1]
    unbiased = fresh["var"] * (count / max(count - 1, 1))
    updated = mean + rate * (fresh["mean"] - mean), variance + rate * (unbiased - variance)
    return (y, None, None, *updated) if train else y


def _batch_norm_in_training(x: Any, *arguments: Any) -> Any:
    scale, bias, *statistics, _, rate, eps = arguments
    mean, variance = statistics or [jnp.zeros(x.shape[-1])] * 2
    return _batch_norm(True, x, scale, bias, mean, variance, rate, eps)


def _normalised(x: Any, axes: Any, eps: float) -> Any:
    wide = x.astype(jnp.float32)
    mean = wide.mean(axes, keepdims=True)
    variance = jnp.maximum(jnp.square(wide).mean(axes, keepdims=True) - mean * mean, 0)
    return (wide - mean) * lax.rsqrt(variance + eps)


def _scaled(y: Any, scale: Any, bias: Any, dtype: Any) -> Any:
    y = y if scale is None else y * scale
    return (y if bias is None else y + bias).astype(dtype)


def _layer_norm(x: Any, shape: list[int], scale: Any, bias: Any, eps: float, *_: Any) -> Any:
    return _scaled(_normalised(x, range(-len(shape), 0), eps), scale, bias, x.dtype)


def _group_norm(x: Any, groups: int, scale: Any, bias: Any, eps: float, *_: Any) -> Any:
    grouped = x.reshape(len(x), -1, groups, x.shape[-1] // groups)
    return _scaled(_normalised(grouped, (1, 3), eps).reshape(x.shape), scale, bias, x.dtype)


def _attention(
    query: Any,
    key: Any,
    value: Any,
    mask: Any,
    dropout: float,
    is_causal: bool,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    """Arrays are (..., length, heads, head_dim). Our kernels have no dropout, so none is done."""
    if query.ndim == 2:
        query, key, value = (each[:, None] for each in (query, key, value))
        return _attention(query, key, value, mask, dropout, is_causal, scale)[:, 0]
    length, heads, head_dim = query.shape[-3:]
    if scale is not None and not math.isclose(scale, head_dim**-0.5):
        query = query * (scale * head_dim**0.5)
    is_plain = mask is None and key.shape == value.shape and key.shape[:-3] == query.shape[:-3]
    is_grouped = key.shape[-2] != heads
    if is_plain and not (is_grouped and key.shape[-3] != length):
        layer = (GroupedAttention if is_grouped else Attention)(is_causal)
        parts = (each.reshape(-1, *each.shape[-3:]) for each in (query, key, value))
        return jnp.reshape(layer.apply({}, *parts), query.shape)  # type: ignore[arg-type]
    if is_grouped:
        key, value = (each.repeat(heads // each.shape[-2], -2) for each in (key, value))
    scores = jnp.einsum("...qhd,...khd->...hqk", query * head_dim**-0.5, key).astype(jnp.float32)
    if is_causal:
        mask = jnp.tri(length, key.shape[-3], dtype=bool)
    if mask is not None:
        lowest = np.finfo(np.float32).min
        scores = jnp.where(mask, scores, lowest) if mask.dtype == bool else scores + mask
    return jnp.einsum("...hqk,...khd->...qhd", nn.softmax(scores).astype(value.dtype), value)


def _recurrent(
    cell: str,
    x: Any,
    first: Any,
    weights: list[Any],
    has_biases: bool,
    layers: int,
    dropout: float,
    train: bool,
    bidirectional: bool,
    batch_first: bool,
) -> Any:
    """The outputs and the last state. Dropout between layers is left out."""
    first, directions = first if cell == "lstm" else [first], 1 + bidirectional
    if len(weights) != layers * directions * (4 if has_biases else 2):
        raise NotImplementedError("with proj_size")
    x, last, remaining = x.swapaxes(0, 1) if batch_first else x, [], iter(weights)
    for layer in range(layers):
        outputs = []
        for backwards in range(directions):
            own = [next(remaining) for _ in range(4 if has_biases else 2)]
            input_kernel, kernel, input_bias, bias, *_ = *own, None, None
            if has_biases and cell != "gru":
                input_bias, bias = input_bias + bias, None
            projected = _linear(x[::-1] if backwards else x, input_kernel, input_bias)
            state = tuple(part[layer * directions + backwards] for part in first)
            y, final = Recurrent(cell).apply({}, projected, kernel, state, bias, method="unroll")
            outputs.append(y[::-1] if backwards else y)
            last.append(final)
        x = jnp.concatenate(outputs, -1)
    return x.swapaxes(0, 1) if batch_first else x, *map(jnp.stack, zip(*last, strict=True))


_IMAGE = {"input": channels_last, "self": channels_last}
_on_image = partial(Layer, orders=_IMAGE, multiplies=False)
_CELLS = {"lstm": "lstm", "gru": "gru", "rnn_tanh": "basic", "rnn_relu": "relu"}
ATTENTION = "scaled_dot_product_attention"
LAYERS = {
    "linear": Layer(_linear, {"weight": _outputs_last}),
    **dict.fromkeys(("matmul", "mm", "bmm", "mv", "dot"), Layer(jnp.matmul)),
    **dict.fromkeys(("addmm", "baddbmm"), Layer(_add_matmul)),
    "einsum": Layer(lambda formula, operands, path=None: jnp.einsum(formula, *operands)),
    **dict.fromkeys(("_grouped_mm", "transformers.grouped_mm_fallback"), Layer(_grouped_matmul)),
    "convolution": Layer(_convolution, _IMAGE | {"weight": _outputs_last}),
    ATTENTION: Layer(_attention, dict.fromkeys(("query", "key", "value"), _heads_after_positions)),
    **{
        f"{name}.input": Layer(partial(_recurrent, cell), {"params": _outputs_last})
        for name, cell in _CELLS.items()
    },
    **dict.fromkeys(("max_pool2d", "max_pool3d", "max_pool2d_with_indices"), _on_image(_max_pool)),
    **dict.fromkeys(("avg_pool2d", "avg_pool3d"), _on_image(_average_pool)),
    **dict.fromkeys(
        ("adaptive_avg_pool2d", "_adaptive_avg_pool2d", "_adaptive_avg_pool3d"),
        _on_image(partial(_adaptive_pool, jnp.mean)),
    ),
    "adaptive_max_pool2d": _on_image(partial(_adaptive_pool, jnp.max)),
    **{f"upsample_nearest{n}d.vec": _on_image(_resize_nearest) for n in (1, 2, 3)},
    **{
        f"upsample_{name}.vec": _on_image(_resize_linear)
        for name in ("linear1d", "bilinear2d", "trilinear3d")
    },
    "_native_batch_norm_legit_no_training": _on_image(partial(_batch_norm, False)),
    **dict.fromkeys(
        ("_native_batch_norm_legit_functional", "_native_batch_norm_legit.no_stats"),
        _on_image(_batch_norm_in_training),
    ),
    "layer_norm": Layer(_layer_norm, multiplies=False),
    "group_norm": _on_image(_group_norm),
}
