"""Layers that several families share. As modules, they can be given a backend's own formulation."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from flax import linen as nn

from paradnn.families.initialisers import BatchNorm, Conv


class Stack(nn.Module):
    """`count` layers of one shape in a row: the part of a model that a pipeline splits.

    A layer has no state but its parameters.
    """

    layer: Callable[..., nn.Module]
    count: int

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        # Under `jit` the layer is traced once for all. XLA inlines each call.
        layer = self.layer(parent=None)
        init, apply = jax.jit(layer.init), jax.jit(layer.apply)
        for number in range(self.count):
            name = f"layer_{number}"
            own = self.variable("params", name, lambda x: init(self.make_rng(), x)["params"], x)
            with jax.named_scope(name):
                x = apply({"params": own.value}, x)
        return x


def layers_with_cache(
    parent: nn.Module, layer: nn.Module, count: int, x: jax.Array, empty: Any, *others: Any
) -> jax.Array:
    """`count` layers in a row. Each maps `(x, cache, *others)` to `x` and its new cache.

    `parent` keeps their parameters and their caches, which start as `empty`. With None for that,
    there are no caches.
    """
    # Under `jit` the layer is traced once for all. XLA inlines each call.
    init, apply = jax.jit(layer.init), jax.jit(layer.apply)

    def params(x: jax.Array) -> Any:
        return init(parent.make_rng(), x, None, *[None] * len(others))["params"]

    for number in range(count):
        name = f"layer_{number}"
        own = parent.variable("params", name, params, x)
        cache = parent.variable("cache", name, lambda: empty) if empty else None
        with jax.named_scope(name):
            x, written = apply({"params": own.value}, x, cache and cache.value, *others)
        if cache and not parent.is_initializing():
            cache.value = written
    return x


class MaxPool(nn.Module):
    """A 3x3 max pool of stride 2. `padding` is before and after each side."""

    padding: tuple[int, int] = (1, 1)

    def __call__(self, x: jax.Array) -> jax.Array:
        return nn.max_pool(x, (3, 3), (2, 2), padding=(self.padding, self.padding))


class ConvNorm(nn.Module):
    """A square convolution without bias, then batch norm. A stride of 2 gives ceil(side / 2)."""

    width: int
    kernel: int
    stride: int = 1
    dtype: Any = jnp.float32
    groups: int = 1

    @nn.compact
    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        x = Conv(
            self.width,
            (self.kernel, self.kernel),
            self.stride,
            padding=self.kernel // 2,
            feature_group_count=self.groups,
            use_bias=False,
            dtype=self.dtype,
        )(x)
        return BatchNorm(use_running_average=not train, dtype=self.dtype)(x)


class Attention(nn.Module):
    """Scaled dot-product attention on arrays of (batch, length, heads, head width)."""

    causal: bool

    def __call__(self, query: jax.Array, key: jax.Array, value: jax.Array) -> jax.Array:
        scores = jnp.einsum("bqhd,bkhd->bhqk", query * query.shape[-1] ** -0.5, key)
        scores = scores.astype(jnp.float32)
        if self.causal:
            scores = jnp.where(jnp.tri(query.shape[1], key.shape[1], dtype=bool), scores, -jnp.inf)
        return jnp.einsum("bhqk,bkhd->bqhd", nn.softmax(scores).astype(value.dtype), value)


class GroupedAttention(Attention):
    """Each head of the keys and values serves a group of the query's heads."""

    def __call__(self, query: jax.Array, key: jax.Array, value: jax.Array) -> jax.Array:
        batch, length, kv_heads, head_dim = key.shape
        grouped = (query * head_dim**-0.5).reshape(batch, length, kv_heads, -1, head_dim)
        # `einsum` may swap its operands and transpose the scores, which are the largest array.
        by_head = (0, 1), (0, 2)
        scores = jax.lax.dot_general(grouped.transpose(0, 2, 3, 1, 4), key, (((4,), (3,)), by_head))
        scores = scores.astype(jnp.float32)
        if self.causal:
            scores = jnp.where(jnp.tri(length, dtype=bool), scores, -jnp.inf)
        weights = nn.softmax(scores).astype(value.dtype)
        attended = jax.lax.dot_general(weights, value, (((4,), (1,)), by_head))
        return attended.transpose(0, 3, 1, 2, 4).reshape(query.shape)
