"""The optimizers, applied so that weights of one shape share one trace."""

from collections.abc import Callable

import jax
import optax

from paradnn.engine.tracing.model import Tree

OPTIMIZERS: dict[str, Callable[[float], optax.GradientTransformation]] = {
    "rmsprop": lambda rate: optax.rmsprop(rate, decay=0.9, eps=1.0, momentum=0.9),
    "sgd": optax.sgd,
    "momentum": lambda rate: optax.sgd(rate, momentum=0.9),
    "adam": optax.adam,
}


def optimise(
    optimizer: optax.GradientTransformation, params: Tree, slots: Tree, grads: Tree
) -> tuple[Tree, Tree]:
    """The next weights and slots, from an optimizer that treats each array on its own.

    Tracing its arithmetic anew for each array of a deep model would take as long as compiling it.
    """
    weights: Tree
    layout: Tree
    weights, layout = jax.tree.flatten(params)
    if not weights:
        return params, slots

    def mirrors(part: Tree) -> bool:
        return bool(layout == jax.tree.structure(part))

    # A part is a tree like the weights, or one number for them all, such as Adam's step count.
    parts, frame = jax.tree.flatten(slots, is_leaf=mirrors)
    columns = [jax.tree.leaves(part) if mirrors(part) else [part] * len(weights) for part in parts]

    @jax.jit
    def update(weight: jax.Array, grad: jax.Array, *own: jax.Array) -> tuple[jax.Array, ...]:
        change, state = optimizer.update(grad, jax.tree.unflatten(frame, own), weight)
        return optax.apply_updates(weight, change), *jax.tree.leaves(state)

    weights, *updated = zip(*map(update, weights, jax.tree.leaves(grads), *columns), strict=True)
    parts = [
        jax.tree.unflatten(layout, column) if mirrors(part) else column[0]
        for part, column in zip(parts, updated, strict=True)
    ]
    return jax.tree.unflatten(layout, weights), jax.tree.unflatten(frame, parts)
