"""What training minimises, where that is not the cross-entropy of one array of logits."""

from typing import Any

import jax
import jax.numpy as jnp

from paradnn.engine.frameworks.conventions import loss_arguments
from paradnn.engine.tracing.model import Loss, Tree, cross_entropy


def own_loss(module: Any) -> Loss | None:
    """The mean of what the family's method `loss` gives, if it has one."""
    method = getattr(module, "loss", None)
    if not callable(method):
        return None

    def loss(outputs: Tree, inputs: Tree, labels: jax.Array) -> jax.Array:
        found = method(outputs, *loss_arguments(method, inputs, labels))
        return jnp.mean(jnp.asarray(found, jnp.float32))

    return loss


def loss_of_any_outputs(outputs: Tree, inputs: Tree, labels: jax.Array) -> jax.Array:
    """For a model that was not written for paradnn. Every output gets a gradient."""
    first, *others = (part.astype(jnp.float32) for part in jax.tree.leaves(outputs))
    is_logits = first.ndim > 1 and first.shape[-1] > 1
    loss = cross_entropy(first, labels) if is_logits else jnp.mean(jnp.square(first - 1))
    return sum((jnp.mean(jnp.square(part)) for part in others), loss)
