"""One training or inference step, as a function of two flat lists of arrays."""

import dataclasses
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp

from paradnn.engine.step.optimizers import OPTIMIZERS, optimise
from paradnn.engine.step.pipeline import pipelined
from paradnn.engine.step.placement import Placement
from paradnn.engine.step.remat import recomputed
from paradnn.engine.tracing.model import Model, Tree, cross_entropy
from paradnn.number_formats import number_format

# So small that no model memorises its one batch while it is timed: its gradients would vanish,
# and hardware runs faster on zeros. The arithmetic is the same at any rate.
TIMING_LEARNING_RATE = 1e-7
# In a narrow format the gradients of a mean over many labels underflow, so the loss is scaled up to
# that of a mean over this many.
SCALED_LABELS = 8

# The parts of a step's `fixed` tree that a real job would replace in each step.
BATCH = ("inputs", "labels")

Arrays = list[jax.Array]


@dataclass(frozen=True)
class Step:
    """`advance(carried, fixed)` gives the next `carried`. Both trees hold shapes with shardings.

    `carried["result"]` is the loss or the outputs. Each step overwrites the last one's, which keeps
    even inference steps in order and their memory bounded.
    """

    advance: Callable[[Tree, Tree], Tree]
    carried: dict[str, Tree]
    fixed: dict[str, Tree]
    model: Model
    steps_per_call: int = 1

    def flat(self, carried: Arrays, fixed: Arrays) -> Arrays:
        """`advance` on lists of leaves, which JAX dispatches faster than nested dictionaries."""
        trees = (
            jax.tree.unflatten(jax.tree.structure(shapes), leaves)
            for shapes, leaves in ((self.carried, carried), (self.fixed, fixed))
        )
        return jax.tree.leaves(self.advance(*trees))

    def jitted(self) -> Any:
        shardings = [leaf.sharding for leaf in jax.tree.leaves(self.carried)]
        return jax.jit(self.flat, donate_argnums=0, keep_unused=True, out_shardings=shardings)

    def lower(self) -> Any:
        return self.jitted().lower(jax.tree.leaves(self.carried), jax.tree.leaves(self.fixed))


def build_step(
    model: Model, placement: Placement, learning_rate: float = TIMING_LEARNING_RATE
) -> Step:
    variant = placement.variant
    if variant["parallelism"] == "pipeline":
        model = pipelined(model, placement)
    whole = model.apply

    def apply(params: Tree, state: Tree, inputs: Tree) -> tuple[Tree, Tree]:
        # A table stays split among the devices, which exchange only its rows.
        tables = (
            {name: params[name] for name in model.touched_rows(inputs)}
            if model.touched_rows
            else {}
        )
        gathered = placement.gathered(params | dict.fromkeys(tables) if tables else params)
        return whole(gathered | tables if tables else gathered, state, inputs)

    # A pipeline recomputes stage by stage itself.
    remat = variant["remat"] and model.training and variant["parallelism"] != "pipeline"
    model = dataclasses.replace(model, apply=recomputed(apply) if remat else apply)
    step = _training(placement, model, learning_rate) if model.training else _inference(model)
    carried, fixed = (
        placement.place(shapes, model.training) for shapes in (step.carried, step.fixed)
    )
    return dataclasses.replace(step, carried=carried, fixed=fixed)


def _inference(model: Model) -> Step:
    if model.writes_cache:
        return _cached_inference(model)

    def advance(carried: Tree, fixed: Tree) -> Tree:
        return {"result": model.apply(fixed["params"], fixed["state"], fixed["inputs"])[0]}

    fixed = {"params": model.params, "state": model.state, "inputs": model.inputs}
    return Step(advance, {"result": model.outputs}, fixed, model)


def _cached_inference(model: Model) -> Step:
    """The cache is carried, and so donated: each step updates it in place."""

    def advance(carried: Tree, fixed: Tree) -> Tree:
        outputs, state = model.apply(fixed["params"], carried["state"], fixed["inputs"])
        return {"result": outputs, "state": state}

    carried = {"result": model.outputs, "state": model.state}
    return Step(advance, carried, {"params": model.params, "inputs": model.inputs}, model)


def _training(placement: Placement, model: Model, learning_rate: float) -> Step:
    variant, labels = placement.variant, model.labels
    optimizer = OPTIMIZERS[variant["optimizer"]](learning_rate)
    scale = 1.0
    if number_format(variant["dtype"]).needs_loss_scaling:
        scale = max(math.prod(labels.shape) / SCALED_LABELS, 1.0)

    def scaled_loss(learned: Tree, rows: Tree, carried: Tree, fixed: Tree) -> tuple[Any, Tree]:
        given = carried["state"] | {"rows": rows} if rows else carried["state"]
        outputs, state = model.apply(_merged(learned, carried["params"]), given, fixed["inputs"])
        with jax.named_scope("loss"):
            if model.loss:
                loss = model.loss(outputs, fixed["inputs"], fixed["labels"])
            else:
                loss = cross_entropy(outputs, fixed["labels"])
            return loss * scale, (loss, carried["state"] if rows else state)

    def advance(carried: Tree, fixed: Tree) -> Tree:
        params = carried["params"]
        touched = model.touched_rows(fixed["inputs"]) if model.touched_rows else {}
        rows = {name: params[name][ids] for name, ids in touched.items()}
        learned = _optimized(model, params)
        gradient = jax.grad(scaled_loss, argnums=(0, 1), has_aux=True)
        grads, (loss, state) = gradient(learned, rows, carried, fixed)
        with jax.named_scope("optimizer"):
            if scale != 1.0:
                grads = jax.tree.map(lambda grad: grad * (1 / scale), grads)
            learned, slots = optimise(optimizer, learned, carried["slots"], grads[0])
            params = _merged(learned, params)
            # Plain SGD, as in DLRM. Devices exchange the rows' gradients, and never a whole table.
            for name, (ids, grad) in placement.whole(
                {n: (touched[n], grads[1][n]) for n in rows}
            ).items():
                params[name] = params[name].at[ids].add(-learning_rate * grad)
        return {"params": params, "state": state, "slots": slots, "result": loss}

    carried = {
        "params": model.params,
        "state": model.state,
        "slots": jax.eval_shape(optimizer.init, _optimized(model, model.params)),
        "result": jax.ShapeDtypeStruct((), jnp.float32),
    }
    return Step(advance, carried, {"inputs": model.inputs, "labels": labels}, model)


def _optimized(model: Model, params: Tree) -> Tree:
    """`params` with None for what the optimizer leaves alone: integers, frozen ones and tables."""
    leaves, layout = jax.tree.flatten(params)
    params = jax.tree.unflatten(
        layout,
        [
            leaf if jnp.issubdtype(leaf.dtype, jnp.inexact) and place not in model.frozen else None
            for place, leaf in enumerate(leaves)
        ],
    )
    return params | dict.fromkeys(model.looked_up_rows) if model.touched_rows else params


def _merged(learned: Tree, params: Tree) -> Tree:
    return jax.tree.map(
        lambda new, old: old if new is None else new, learned, params, is_leaf=lambda x: x is None
    )
