"""A CPU's way of writing a token to the cache."""

from typing import Any

import jax
import jax.numpy as jnp
from flax import linen as nn

from paradnn.engine.formulations.rule import Formulation, Target
from paradnn.families.llm.cache import Ring


def scattered_cache_write(
    module: nn.Module, method: str, args: tuple[Any, ...], kwargs: dict[str, Any], target: Target
) -> Formulation | None:
    """A CPU's compiler would repeat a slice's update inside attention, on a whole copy."""
    if not isinstance(module, Ring) or method != "write_token":
        return None
    return Formulation("scattered-cache-write", _scatter)


def _scatter(cached: jax.Array, new: jax.Array, slot: jax.Array) -> jax.Array:
    def one_head(cached: jax.Array, new: jax.Array, slots: jax.Array) -> jax.Array:
        return cached.at[slots].set(new, mode="promise_in_bounds")

    # With a single index, XLA would turn it back into the update of a slice.
    slots = jnp.full((*cached.shape[:2], 2), slot)
    return jax.vmap(jax.vmap(one_head))(cached, new, slots)
