"""Seeded values for a step's arrays. NumPy makes them, so no initialiser is ever compiled."""

import math
from functools import cache
from typing import Any

import jax
import numpy as np

from paradnn.engine.model import Tree
from paradnn.engine.step import Step

# A prime, so that no row length divides it and no two rows of a large matrix are equal.
POOL_SIZE = 4_194_301
BIAS_SCALE = 0.05


@cache
def _pool() -> Any:
    pool = np.random.default_rng(0).standard_normal(POOL_SIZE, dtype=np.float32)
    # Large arrays repeat the pool, and any mean would compound over 128 layers.
    return pool - pool.mean()


def normal(
    random: np.random.Generator, shape: tuple[int, ...], dtype: Any, scale: float = 1
) -> Any:
    """Normal values at the speed of a copy: a stretch of one pool, from a random start."""
    size, start = math.prod(shape), int(random.integers(POOL_SIZE))
    stretch = _pool()[start : start + size]
    stretch = np.concatenate([stretch, _pool()[: min(size - len(stretch), start)]])
    stretch *= np.float32(scale)
    period = stretch.astype(dtype, copy=False)
    return (period if len(period) == size else np.resize(period, size)).reshape(shape)


def _value(random: np.random.Generator, path: Any, leaf: Any, classes: int) -> Any:
    group, name = path[0].key, getattr(path[-1], "key", None)
    shape, dtype = leaf.shape, leaf.dtype
    if group in ("inputs", "labels"):
        if np.issubdtype(dtype, np.integer):
            return random.integers(classes, size=shape, dtype=dtype)
        return normal(random, shape, dtype)
    if group in ("params", "state") and name in ("scale", "var"):
        return np.ones(shape, dtype)
    if group != "params":
        return np.zeros(shape, dtype)
    if len(shape) < 2:
        return normal(random, shape, dtype, BIAS_SCALE)
    if name == "embedding":
        return normal(random, shape, dtype)
    return normal(random, shape, dtype, math.sqrt(_gain(path) / math.prod(shape[:-1])))


def _gain(path: Any) -> float:
    """The variance of a layer's output over that of its input."""
    name = jax.tree_util.keystr(path)
    if "recurrent" in name:
        # Above 1 the gradient through time grows with the length.
        return 0.5
    if "Conv" in name or "Recurrent" in name:
        # In inference batch norm does not rescale, and each residual block adds to the variance.
        return 1.0
    # He's gain makes up for the half that a ReLU drops.
    return 2.0


def fill(step: Step, device: Any = None) -> tuple[Tree, Tree]:
    """The step's `carried` and `fixed` trees on the device, the same on every call."""

    def place(path: Any, leaf: Any) -> jax.Array:
        random = np.random.default_rng(list(jax.tree_util.keystr(path).encode()))
        # A buffer shared with NumPy could not be donated. Waiting keeps one leaf on the host.
        array = jax.device_put(_value(random, path, leaf, step.classes), device, may_alias=False)
        return jax.block_until_ready(array)  # type: ignore[no-any-return]

    return (
        jax.tree_util.tree_map_with_path(place, step.carried),
        jax.tree_util.tree_map_with_path(place, step.fixed),
    )
