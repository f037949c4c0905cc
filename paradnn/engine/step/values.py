"""Seeded values for a step's arrays. NumPy makes them, so no initialiser is ever compiled."""

import math
import zlib
from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from paradnn.engine.step.build import BATCH, Step
from paradnn.engine.tracing.model import Tree
from paradnn.families.initialisers import Normal
from paradnn.families.llm.cache import INT8_SCALE

# A prime, so that no row length divides it and no two rows of a large matrix are equal.
POOL_SIZE = 4_194_301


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
    if dtype == jnp.int4:
        stretch = stretch.round().clip(-7, 7)
    period = stretch.astype(dtype, copy=False)
    return (period if len(period) == size else np.resize(period, size)).reshape(shape)


def _value(path: Any, leaf: Any, distribution: Normal | Any, limit: int) -> Any:
    """`path` starts with the part of the step. `distribution` may be the value itself.

    Integer inputs and labels are drawn below `limit`.
    """
    random = np.random.default_rng(zlib.crc32(jax.tree_util.keystr(path).encode()))
    part, shape, dtype = path[0].key, leaf.shape, leaf.dtype
    if isinstance(distribution, np.ndarray):
        return np.broadcast_to(distribution, shape).astype(dtype)
    if distribution is not None:
        values = normal(random, shape, dtype, distribution.deviation(shape))
        return (values + distribution.mean).astype(dtype) if distribution.mean else values
    if part in BATCH:
        if np.issubdtype(dtype, np.integer):
            return random.integers(limit, size=shape, dtype=dtype)
        return normal(random, shape, dtype)
    if _is_cache(path, leaf):
        return normal(random, shape, dtype, INT8_SCALE if dtype == np.int8 else 1)
    # Flax's batch norm takes no initialiser for its running statistics.
    is_running_variance = part == "state" and path[1].key == "batch_stats" and path[-1].key == "var"
    return np.ones(shape, dtype) if is_running_variance else np.zeros(shape, dtype)


def _is_cache(path: Any, leaf: Any) -> bool:
    names = [getattr(key, "key", None) for key in path[:2]]
    holds_values = leaf.dtype == jnp.int8 or jnp.issubdtype(leaf.dtype, jnp.floating)
    return names == ["state", "cache"] and bool(holds_values)


def put(value: Any, sharding: Any) -> jax.Array:
    """`value` on its devices, in buffers of their own: one shared with NumPy cannot be donated."""
    if sharding.is_fully_addressable:
        return jax.device_put(value, sharding, may_alias=False)  # type: ignore[no-any-return]
    parts = sharding.addressable_devices_indices_map(value.shape)
    shards = [jax.device_put(value[index], d, may_alias=False) for d, index in parts.items()]
    return jax.make_array_from_single_device_arrays(value.shape, sharding, shards)


def fill(step: Step, by_family: bool = False) -> tuple[Tree, Tree]:
    """The step's `carried` and `fixed` trees on their devices, the same on every call.

    With `by_family`, or if the model does not state its distributions, the family's own
    initialisers give the parameters, the state and the inputs.
    """
    classes = (jax.tree.leaves(step.model.outputs)[0].shape or (1,))[-1]
    rows = min((table.shape[0] for table in step.model.tables), default=classes)
    limits = {"labels": classes, "inputs": rows}
    own, distributions = {}, {}
    shapes, initialise = step.carried | step.fixed, step.model.initialise
    if initialise and (by_family or step.model.distributions is None):
        names = ("params", "state", "inputs")
        shardings = tuple(jax.tree.map(lambda leaf: leaf.sharding, shapes[name]) for name in names)

        def initialised() -> tuple[Tree, Tree, Tree]:
            params, state, inputs = initialise()
            # With `accumulation`, every pass gets the same inputs.
            inputs = jax.tree.map(
                lambda x, y: jnp.broadcast_to(x, y.shape), inputs, shapes["inputs"]
            )
            return params, state, inputs

        own = dict(zip(names, jax.jit(initialised, out_shardings=shardings)(), strict=True))
    else:
        stated = {"params": step.model.distributions, **step.model.host_values()}
        distributions = dict(jax.tree_util.tree_leaves_with_path(stated))

    def place(path: Any, leaf: Any) -> jax.Array:
        value = _value(path, leaf, distributions.get(path), limits.get(path[0].key, 0))
        # Waiting keeps just one leaf in the host's memory.
        return put(value, leaf.sharding).block_until_ready()

    def filled(shapes: dict[str, Tree]) -> Tree:
        rest = {name: part for name, part in shapes.items() if name not in own}
        given = {name: own[name] for name in shapes if name in own}
        if step.model.writes_cache and not by_family:
            # A family starts its cache empty, and hardware runs faster on zeros.
            given = jax.tree_util.tree_map_with_path(
                lambda path, x: place(path, x) if _is_cache(path, x) else x, given
            )
        return jax.tree_util.tree_map_with_path(place, rest) | given

    return filled(step.carried), filled(step.fixed)
