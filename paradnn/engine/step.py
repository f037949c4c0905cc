"""One training or inference step, as a function of two flat lists of arrays."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import optax

from paradnn.engine.model import Model, Tree
from paradnn.spec.variant import Variant

# So small that no model memorises its one batch while it is timed: its gradients would vanish,
# and hardware runs faster on zeros. The arithmetic is the same at any rate.
TIMING_LEARNING_RATE = 1e-7
# float16 gradients of a mean over many labels underflow, so the loss is scaled up to that of
# a mean over this many.
FLOAT16_LABELS = 8

OPTIMIZERS: dict[str, Callable[[float], optax.GradientTransformation]] = {
    "rmsprop": lambda rate: optax.rmsprop(rate, decay=0.9, eps=1.0, momentum=0.9),
    "sgd": optax.sgd,
    "momentum": lambda rate: optax.sgd(rate, momentum=0.9),
    "adam": optax.adam,
}

Arrays = list[jax.Array]


@dataclass(frozen=True)
class Step:
    """`advance(carried, fixed)` gives the next `carried`. Both trees hold shapes.

    `carried["result"]` is the loss or the logits. Each step overwrites the last one's, which keeps
    even inference steps in order and their memory bounded.
    """

    advance: Callable[[Tree, Tree], Tree]
    carried: dict[str, Tree]
    fixed: dict[str, Tree]
    classes: int

    def flat(self, carried: Arrays, fixed: Arrays) -> Arrays:
        """`advance` on lists of leaves, which JAX dispatches faster than nested dictionaries."""
        trees = (
            jax.tree.unflatten(jax.tree.structure(shapes), leaves)
            for shapes, leaves in ((self.carried, carried), (self.fixed, fixed))
        )
        return jax.tree.leaves(self.advance(*trees))

    def lower(self) -> Any:
        jitted = jax.jit(self.flat, donate_argnums=0, keep_unused=True)
        return jitted.lower(jax.tree.leaves(self.carried), jax.tree.leaves(self.fixed))


def build_step(variant: Variant, model: Model, learning_rate: float = TIMING_LEARNING_RATE) -> Step:
    return _training(variant, model, learning_rate) if model.training else _inference(model)


def _inference(model: Model) -> Step:
    def advance(carried: Tree, fixed: Tree) -> Tree:
        return {"result": model.apply(fixed["params"], fixed["state"], fixed["inputs"])[0]}

    fixed = {"params": model.params, "state": model.state, "inputs": model.inputs}
    return Step(advance, {"result": model.logits}, fixed, model.logits.shape[-1])


def _training(variant: Variant, model: Model, learning_rate: float) -> Step:
    optimizer = OPTIMIZERS[variant["optimizer"]](learning_rate)
    labels = jax.ShapeDtypeStruct(model.logits.shape[:-1], jnp.int32)
    scale = 1.0
    if variant["dtype"] == "float16":
        scale = max(math.prod(labels.shape) / FLOAT16_LABELS, 1.0)

    def scaled_loss(params: Tree, state: Tree, fixed: Tree) -> tuple[jax.Array, Tree]:
        logits, state = model.apply(params, state, fixed["inputs"])
        loss = cross_entropy(logits, fixed["labels"])
        return loss * scale, (loss, state)

    def advance(carried: Tree, fixed: Tree) -> Tree:
        params = carried["params"]
        grads, (loss, state) = jax.grad(scaled_loss, has_aux=True)(params, carried["state"], fixed)
        if scale != 1.0:
            grads = jax.tree.map(lambda grad: grad * (1 / scale), grads)
        updates, slots = optimizer.update(grads, carried["slots"], params)
        params = optax.apply_updates(params, updates)
        return {"params": params, "state": state, "slots": slots, "result": loss}

    carried = {
        "params": model.params,
        "state": model.state,
        "slots": jax.eval_shape(optimizer.init, model.params),
        "result": jax.ShapeDtypeStruct((), jnp.float32),
    }
    fixed = {"inputs": model.inputs, "labels": labels}
    return Step(advance, carried, fixed, model.logits.shape[-1])


def cross_entropy(logits: jax.Array, labels: jax.Array) -> jax.Array:
    """The mean softmax cross-entropy, in float32."""
    losses = optax.softmax_cross_entropy_with_integer_labels(logits.astype(jnp.float32), labels)
    return jnp.mean(losses)
