"""PyTorch's operations on tensors, in JAX. `layers.py` has those of neural layers.

A function takes the arguments of the ATen operation, in its order. A name that ends in `.*` stands
for all overloads. The translator checks each result's shape, and casts it to the kind
of number that PyTorch gives it.
"""

import math
import operator
from collections.abc import Callable
from functools import partial
from itertools import accumulate
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

Function = Callable[..., Any]


def _divide(x: Any, y: Any, rounding_mode: str | None = None) -> Any:
    if rounding_mode == "floor":
        return jnp.floor_divide(x, y)
    return jnp.trunc(x / y) if rounding_mode == "trunc" else x / y


def _power(x: Any, exponent: Any) -> Any:
    is_whole = isinstance(exponent, float) and exponent.is_integer()
    return x ** (int(exponent) if is_whole else exponent)


def _times(factor: Any, x: Any) -> Any:
    return x if factor == 1 else factor * x


_SAME_IN_NUMPY = (
    *("abs", "sign", "floor", "ceil", "trunc", "round", "sqrt", "exp", "exp2", "expm1", "log"),
    *("log2", "log10", "log1p", "sin", "cos", "tan", "asin", "acos", "atan", "atan2", "sinh"),
    *("cosh", "tanh", "reciprocal", "isnan", "isinf", "maximum", "minimum", "logical_not"),
    *("logical_and", "logical_or", "logical_xor", "bitwise_not"),
)
# Element by element, so in any layout.
POINTWISE: dict[str, Function] = {
    **{name: getattr(jnp, name) for name in _SAME_IN_NUMPY},
    **{f"{name}.*": getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")},
    **{f"bitwise_{name}.*": getattr(jnp, f"bitwise_{name}") for name in ("and", "or", "xor")},
    # A cast between floating-point types is left out: the variant's dtype decides those.
    **dict.fromkeys(("alias", "clone", "_to_copy", "lift_fresh_copy"), lambda x: x),
    "paradnn.stop_gradient": lax.stop_gradient,
    "add.*": lambda x, y, alpha=1: x + _times(alpha, y),
    "sub.*": lambda x, y, alpha=1: x - _times(alpha, y),
    "mul.*": operator.mul,
    "div.*": _divide,
    "remainder.*": jnp.remainder,
    "fmod.*": jnp.fmod,
    "pow.*": _power,
    "neg": operator.neg,
    "rsqrt": lambda x: lax.rsqrt(x * 1.0),
    "erf": lax.erf,
    "clamp.*": jnp.clip,
    "hardtanh": jnp.clip,
    "where.self": jnp.where,
    "masked_fill.*": lambda x, mask, value: jnp.where(mask, value, x),
    "relu": jax.nn.relu,
    "leaky_relu": jax.nn.leaky_relu,
    "elu": lambda x, alpha, scale, inner: scale * jnp.where(x > 0, x, jax.nn.elu(inner * x, alpha)),
    "gelu": lambda x, approximate="none": jax.nn.gelu(x, approximate == "tanh"),
    "sigmoid": jax.nn.sigmoid,
    "silu": jax.nn.silu,
    "softplus": lambda x, beta, threshold: jax.nn.softplus(beta * x) / beta,
    "hardswish": jax.nn.hard_swish,
    "hardsigmoid": jax.nn.hard_sigmoid,
}


def _reduction(reduce: Function) -> Function:
    return lambda x, dim=None, keepdim=False: reduce(x, _dims(x, dim), keepdims=keepdim)


def _dims(x: Any, dim: Any) -> Any:
    """To PyTorch an empty list means all of them, and a scalar has a dimension 0."""
    return None if dim == [] or not x.ndim else dim


def _variance(x: Any, dim: Any, correction: int = 1, keepdim: bool = False) -> Any:
    return jnp.var(x, _dims(x, dim), ddof=correction, keepdims=keepdim)


def _norm(x: Any, order: float, dim: Any, keepdim: bool) -> Any:
    return jnp.linalg.vector_norm(x, axis=dim and tuple(dim), keepdims=keepdim, ord=order)


def _slice(x: Any, dim: int, start: int | None, end: int | None, step: int) -> Any:
    start, end, _ = slice(start, end).indices(x.shape[dim])
    return lax.slice_in_dim(x, start, max(start, end), step, dim)


def _slice_scatter(x: Any, part: Any, dim: int, start: Any, end: Any, step: int) -> Any:
    place = (*[slice(None)] * (dim % x.ndim), slice(*slice(start, end, step).indices(x.shape[dim])))
    return x.at[place].set(part.astype(x.dtype))


def _concatenate(parts: list[Any], dim: int) -> Any:
    return jnp.concatenate([part for part in parts if part.size] or parts[:1], dim)


def _pad(x: Any, pad: list[int], value: float) -> Any:
    """`pad` has both ends of each dimension, from the last on."""
    edges = [(pad[place], pad[place + 1], 0) for place in range(0, len(pad), 2)][::-1]
    return lax.pad(x, jnp.asarray(value, x.dtype), [(0, 0, 0)] * (x.ndim - len(edges)) + edges)


def _top(x: Any, count: int, dim: int, largest: bool, is_sorted: bool) -> Any:
    values, places = lax.top_k(jnp.moveaxis(x if largest else -x, dim, -1), count)
    return jnp.moveaxis(values if largest else -values, -1, dim), jnp.moveaxis(places, -1, dim)


def _sort(x: Any, dim: int = -1, descending: bool = False, stable: bool = False) -> Any:
    order = jnp.argsort(x, dim, descending=descending)
    return jnp.take_along_axis(x, order, dim), order


# These work along their argument `dim` or `dims`, or `pad`, and so in any layout too.
ALONG_DIMENSIONS: dict[str, Function] = {
    **{f"{name}.*": _reduction(getattr(jnp, name)) for name in ("sum", "mean", "prod", "any")},
    **{name: _reduction(getattr(jnp, name)) for name in ("amax", "amin", "argmax", "argmin")},
    "max.dim": lambda x, dim, keep: (x.max(dim, keepdims=keep), x.argmax(dim, keepdims=keep)),
    "min.dim": lambda x, dim, keep: (x.min(dim, keepdims=keep), x.argmin(dim, keepdims=keep)),
    "var.correction": _variance,
    "var_mean.correction": lambda x, dim, correction=1, keepdim=False: (
        _variance(x, dim, correction, keepdim),
        x.mean(_dims(x, dim), keepdims=keepdim),
    ),
    "linalg_vector_norm": _norm,
    "_softmax": lambda x, dim, _: jax.nn.softmax(x, dim),
    "_log_softmax": lambda x, dim, _: jax.nn.log_softmax(x, dim),
    "cumsum": jnp.cumsum,
    "cat": _concatenate,
    "slice.Tensor": _slice,
    "slice_scatter": _slice_scatter,
    "split_with_sizes": lambda x, sizes, dim: jnp.split(x, list(accumulate(sizes[:-1])), dim),
    "constant_pad_nd": _pad,
    "flip": jnp.flip,
    "topk": _top,
}


def _indices(indices: list[Any]) -> tuple[Any, ...]:
    return tuple(slice(None) if index is None else index for index in indices)


def _index_put(x: Any, indices: list[Any], values: Any, adds: bool) -> Any:
    values, (first, *others) = values.astype(x.dtype), indices
    if not others and first.dtype == bool and values.size == 1:
        mask = first.reshape(first.shape + (1,) * (x.ndim - first.ndim))
        return jnp.where(mask, x + values if adds else values, x)
    chosen = x.at[_indices(indices)]
    return chosen.add(values) if adds else chosen.set(values)


def _along(index: Any, dim: int) -> tuple[Any, ...]:
    """The places that `gather` and `scatter` mean."""
    places = list(jnp.indices(index.shape, sparse=True))
    places[dim] = index
    return tuple(places)


def _scatter(how: str, x: Any, dim: int, index: Any, source: Any) -> Any:
    part = source[tuple(map(slice, index.shape))] if jnp.ndim(source) else source
    return getattr(x.at[_along(index, dim)], how)(jnp.asarray(part, x.dtype))


def _unfold(x: Any, dim: int, size: int, step: int) -> Any:
    end = x.shape[dim] - size + 1
    return jnp.stack([lax.slice_in_dim(x, n, n + end, step, dim) for n in range(size)], -1)


def _roll(x: Any, shifts: list[int], dims: list[int]) -> Any:
    return jnp.roll(x, shifts, dims) if dims else jnp.roll(x, shifts[0])


def _embedding(table: Any, ids: Any, padding: int, *_: Any) -> Any:
    rows = jnp.take(table, ids, axis=0)
    if padding < 0:
        return rows
    return jnp.where((ids == padding)[..., None], lax.stop_gradient(rows), rows)


def _embedding_bag(
    table: Any, ids: Any, starts: Any, _: Any, mode: int, __: Any, weights: Any, *options: Any
) -> Any:
    """The modes are the sum, the mean and the maximum."""
    if mode == 2 or any(each is not False and each is not None for each in options):
        raise NotImplementedError("with a maximum, a last offset or padding")
    rows = table[ids] if weights is None else table[ids] * weights[:, None]
    bags = jnp.searchsorted(starts, jnp.arange(len(ids)), "right") - 1
    sums = jax.ops.segment_sum(rows, bags, len(starts), indices_are_sorted=True)
    return sums / jnp.diff(starts, append=len(ids)).clip(1)[:, None] if mode else sums


OTHERS: dict[str, Function] = {
    "max": jnp.max,
    "min": jnp.min,
    "select.int": lambda x, dim, index: lax.index_in_dim(x, index, dim, keepdims=False),
    "select_scatter": lambda x, part, dim, index: lax.dynamic_update_index_in_dim(
        x, part.astype(x.dtype), index, dim
    ),
    "index.Tensor": lambda x, indices: x[_indices(indices)],
    "index_put": _index_put,
    "index_select": lambda x, dim, index: jnp.take(x, index, dim),
    "gather": lambda x, dim, index: x[_along(index, dim)],
    "scatter.src": partial(_scatter, "set"),
    "scatter.value": partial(_scatter, "set"),
    "scatter_add": partial(_scatter, "add"),
    "embedding": _embedding,
    "diagonal": jnp.diagonal,
    "tril": jnp.tril,
    "triu": jnp.triu,
    "roll": _roll,
    "repeat": jnp.tile,
    "unfold": _unfold,
    "sort.*": _sort,
    "histc": lambda x, bins, low, high: jnp.histogram(x * 1.0, bins, (low, high))[0],
    "embedding_bag.*": _embedding_bag,
    # Rotary position embeddings are often written with complex numbers.
    "view_as_complex": lambda x: x[..., 0] + 1j * x[..., 1].astype(jnp.float32),
    "view_as_real": lambda x: jnp.stack([x.real, x.imag], -1),
    "polar": lambda radius, angle: radius * jnp.exp(1j * angle.astype(jnp.float32)),
}


def _arange(shape: tuple[int, ...], *bounds: float) -> Any:
    """`bounds` are the end; or the start, the end and maybe a step."""
    start, _, step, *_ = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)
    return start + step * jnp.arange(math.prod(shape))


# These take the shape of their result first.
TO_SHAPE: dict[str, Function] = {
    **dict.fromkeys(
        ("view", "_unsafe_view", "unsqueeze", "squeeze.*"), lambda shape, x, *_: x.reshape(shape)
    ),
    "expand": lambda shape, x, *_, implicit=False: jnp.broadcast_to(x, shape),
    "copy": lambda shape, _, source, *rest: jnp.broadcast_to(source, shape),
    "full": lambda shape, _, value: jnp.full(shape, value),
    "full_like": lambda shape, _, value: jnp.full(shape, value),
    "scalar_tensor": jnp.full,
    **dict.fromkeys(
        ("empty.memory_format", "empty_strided", "empty_permuted"),
        lambda shape, *_: jnp.zeros(shape),
    ),
    "arange.*": _arange,
}


def _dropout(key: Any, shape: tuple[int, ...], x: Any, rate: float, train: bool) -> Any:
    kept = jax.random.bernoulli(key, 1 - rate, shape)
    return jnp.where(kept, x / (1 - rate or 1), 0), kept


def _uniform(key: Any, shape: tuple[int, ...], _: Any, low: float = 0, high: float = 1) -> Any:
    return jax.random.uniform(key, shape, minval=low, maxval=high)


# These take a random key, and then the shape of their result.
RANDOM: dict[str, Function] = {
    "native_dropout": _dropout,
    "bernoulli": lambda key, shape, chances: jax.random.bernoulli(key, chances, shape),
    "bernoulli.p": lambda key, shape, _, chance: jax.random.bernoulli(key, chance, shape),
    **dict.fromkeys(("rand", "rand_like", "uniform"), _uniform),
    **dict.fromkeys(("randn", "randn_like"), lambda key, shape, _: jax.random.normal(key, shape)),
}

# PyTorch's autocast runs these in float32, since 16 bits would overflow or round too much.
IN_FLOAT32 = {
    *("pow.*", "exp", "log", "rsqrt", "softplus", "sum.*", "mean.*", "prod.*", "cumsum"),
    *("var.correction", "var_mean.correction", "linalg_vector_norm", "_softmax", "_log_softmax"),
}
