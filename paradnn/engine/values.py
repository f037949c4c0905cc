"""Seeded values for a step's arrays. NumPy makes them, so no initialiser is ever compiled."""

import math
import zlib
from functools import cache
from typing import Any

import jax
import numpy as np

from paradnn.engine.model import Tree
from paradnn.engine.placement import STAGES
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
    place = jax.tree_util.keystr(path)
    layer = shape[1:] if STAGES in place else shape
    if len(layer) < 2:
        return normal(random, shape, dtype, BIAS_SCALE)
    if name in ("embedding", "positions"):
        # A tied embedding is the output layer too, and the logits are to be of order 1.
        return normal(random, shape, dtype, 1 if "Embed" in place else layer[-1] ** -0.5)
    return normal(random, shape, dtype, math.sqrt(_gain(place) / math.prod(layer[:-1])))


def _gain(place: str) -> float:
    """The variance of a layer's output over that of its input."""
    if "recurrent" in place:
        # Above 1 the gradient through time grows with the length.
        return 0.5
    if any(layer in place for layer in ("Conv", "Recurrent", "MultiHead")):
        # In inference batch norm does not rescale, and each residual block adds to the variance.
        return 1.0
    # He's gain makes up for the half that a ReLU drops.
    return 2.0


def put(value: Any, sharding: Any) -> jax.Array:
    """`value` on its devices, in buffers of their own: one shared with NumPy cannot be donated."""
    if sharding.is_fully_addressable:
        return jax.device_put(value, sharding, may_alias=False)  # type: ignore[no-any-return]
    parts = sharding.addressable_devices_indices_map(value.shape)
    shards = [jax.device_put(value[index], d, may_alias=False) for d, index in parts.items()]
    return jax.make_array_from_single_device_arrays(value.shape, sharding, shards)


def fill(step: Step, by_family: bool = False) -> tuple[Tree, Tree]:
    """The step's `carried` and `fixed` trees on their devices, the same on every call.

    With `by_family` the family's own initialisers give the parameters, the state and the inputs,
    since only it knows what values suit it.
    """
    classes = (jax.tree.leaves(step.model.outputs)[0].shape or (1,))[-1]
    own = {}
    if by_family:
        names, shapes = ("params", "state", "inputs"), step.carried | step.fixed
        shardings = tuple(jax.tree.map(lambda leaf: leaf.sharding, shapes[name]) for name in names)
        own = dict(
            zip(names, jax.jit(step.model.initialise, out_shardings=shardings)(), strict=True)
        )

    def place(path: Any, leaf: Any) -> jax.Array:
        random = np.random.default_rng(zlib.crc32(jax.tree_util.keystr(path).encode()))
        # Waiting keeps just one leaf in the host's memory.
        return put(_value(random, path, leaf, classes), leaf.sharding).block_until_ready()

    def filled(shapes: dict[str, Tree]) -> Tree:
        rest = {name: part for name, part in shapes.items() if name not in own}
        given = {name: own[name] for name in shapes if name in own}
        return jax.tree_util.tree_map_with_path(place, rest) | given

    return filled(step.carried), filled(step.fixed)
