"""Layers that several families share. As modules, they can be given a backend's own formulation."""

from collections.abc import Callable, Sequence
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
    parent: nn.Module, layers: Sequence[tuple[nn.Module, Any]], x: jax.Array, *others: Any
) -> jax.Array:
    """Layers in a row, each with its empty cache or with None.

    A layer maps `(x, cache, *others)` to `x` and its new cache. `parent` keeps the parameters and
    the caches.
    """
    # Under `jit` a layer that is repeated is traced once for all. XLA inlines each call.
    jitted = {id(layer): (jax.jit(layer.init), jax.jit(layer.apply)) for layer, _ in layers}

    def params(init: Callable[..., Any], x: jax.Array) -> Any:
        return init(parent.make_rng(), x, None, *[None] * len(others))["params"]

    for number, (layer, empty) in enumerate(layers):
        name, (init, apply) = f"layer_{number}", jitted[id(layer)]
        own = parent.variable("params", name, params, init, x)
        cache = parent.variable("cache", name, lambda zeros: zeros, empty) if empty else None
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
    # With `causal`, how many positions a query sees, its own included. 0 is all.
    window: int = 0

    def __call__(self, query: jax.Array, key: jax.Array, value: jax.Array) -> jax.Array:
        scores = jnp.einsum("bqhd,bkhd->bhqk", query * query.shape[-1] ** -0.5, key)
        return jnp.einsum("bhqk,bkhd->bqhd", self._weights(scores).astype(value.dtype), value)

    @nn.nowrap
    def _weights(self, scores: jax.Array) -> jax.Array:
        scores, (queries, keys) = scores.astype(jnp.float32), scores.shape[-2:]
        if self.causal:
            is_visible = jnp.tri(queries, keys, dtype=bool)
            if self.window:
                is_visible &= ~jnp.tri(queries, keys, -self.window, dtype=bool)
            scores = jnp.where(is_visible, scores, -jnp.inf)
        return nn.softmax(scores)


class GroupedAttention(Attention):
    """Each head of the keys and values serves a group of the query's heads."""

    def __call__(self, query: jax.Array, key: jax.Array, value: jax.Array) -> jax.Array:
        batch, length, kv_heads, head_dim = key.shape
        grouped = (query * head_dim**-0.5).reshape(batch, length, kv_heads, -1, head_dim)
        # `einsum` may swap its operands and transpose the scores, which are the largest array.
        by_head = (0, 1), (0, 2)
        scores = jax.lax.dot_general(grouped.transpose(0, 2, 3, 1, 4), key, (((4,), (3,)), by_head))
        weights = self._weights(scores).astype(value.dtype)
        attended = jax.lax.dot_general(weights, value, (((4,), (1,)), by_head))
        return attended.transpose(0, 3, 1, 2, 4).reshape(*query.shape[:-1], -1)
