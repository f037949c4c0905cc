"""One training or inference step, as a function of two flat lists of arrays."""

import dataclasses
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from paradnn.engine.step.optimizers import OPTIMIZERS, optimise
from paradnn.engine.step.pipeline import pipelined
from paradnn.engine.step.placement import Placement
from paradnn.engine.step.remat import recomputed
from paradnn.engine.tracing.model import Model, Tree, cross_entropy, map_by_place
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
    run = recomputed(apply, variant.recomputes_layers) if remat else apply
    model = dataclasses.replace(model, apply=run)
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


class _Pass(NamedTuple):
    """What the forward and backward pass over some examples give."""

    grads: Tree
    state: Tree
    loss: jax.Array
    # By table: the ids of the rows that were read, and their gradients.
    rows: dict[str, tuple[jax.Array, jax.Array]]


def _training(placement: Placement, model: Model, learning_rate: float) -> Step:
    """With `accumulation`, the batch's arrays have a leading dimension of passes."""
    variant, labels, passes = placement.variant, model.labels, placement.variant.passes
    optimizer = OPTIMIZERS[variant["optimizer"]](learning_rate)
    scale = 1.0
    if number_format(variant["dtype"]).needs_loss_scaling:
        scale = max(math.prod(labels.shape) / SCALED_LABELS, 1.0)

    def scaled_loss(learned: Tree, rows: Tree, params: Tree, state: Tree, batch: Tree) -> Any:
        given = state | {"rows": rows} if rows else state
        outputs, changed = model.apply(_merged(learned, params), given, batch["inputs"])
        with jax.named_scope("loss"):
            if model.loss:
                loss = model.loss(outputs, batch["inputs"], batch["labels"])
            else:
                loss = cross_entropy(outputs, batch["labels"])
            return loss * scale, (loss, state if rows else changed)

    def one_pass(params: Tree, state: Tree, batch: Tree) -> _Pass:
        touched = model.touched_rows(batch["inputs"]) if model.touched_rows else {}
        rows = {name: params[name][ids] for name, ids in touched.items()}
        gradient = jax.grad(scaled_loss, argnums=(0, 1), has_aux=True)
        learned = _optimized(model, params)
        (grads, row_grads), (loss, state) = gradient(learned, rows, params, state, batch)
        return _Pass(grads, state, loss, {name: (touched[name], row_grads[name]) for name in rows})

    def all_passes(params: Tree, state: Tree, batches: Tree) -> _Pass:
        def add(sums: Tree, batch: Tree) -> tuple[Tree, Tree]:
            own = one_pass(params, sums[1], batch)
            grads = placement.like_weights(jax.tree.map(jnp.add, sums[0], own.grads))
            return (grads, own.state), (own.loss, own.rows)

        zeros = jax.tree.map(jnp.zeros_like, _optimized(model, params))
        (grads, state), (losses, rows) = jax.lax.scan(add, (zeros, state), batches)
        return _Pass(grads, state, losses.mean(), rows)

    def advance(carried: Tree, fixed: Tree) -> Tree:
        params = carried["params"]
        found = (all_passes if passes > 1 else one_pass)(params, carried["state"], fixed)
        with jax.named_scope("optimizer"):
            grads, mean = found.grads, 1 / (scale * passes)
            if mean != 1.0:
                grads = jax.tree.map(lambda grad: grad * mean, grads)
            learned, slots = optimise(optimizer, _optimized(model, params), carried["slots"], grads)
            params = _merged(learned, params)
            # Plain SGD, as in DLRM. Devices exchange the rows' gradients, and never a whole table.
            for name, (ids, grad) in placement.whole(found.rows).items():
                params[name] = params[name].at[ids].add(-learning_rate * mean * grad)
        return {"params": params, "state": found.state, "slots": slots, "result": found.loss}

    carried = {
        "params": model.params,
        "state": model.state,
        "slots": jax.eval_shape(optimizer.init, _optimized(model, model.params)),
        "result": jax.ShapeDtypeStruct((), jnp.float32),
    }
    batch = {"inputs": model.inputs, "labels": labels}
    if passes > 1:
        batch = jax.tree.map(lambda x: jax.ShapeDtypeStruct((passes, *x.shape), x.dtype), batch)
    return Step(advance, carried, batch, model)


def _optimized(model: Model, params: Tree) -> Tree:
    """`params` with None for what the optimizer leaves alone: integers, frozen ones and tables."""

    def learned(place: int, leaf: Any) -> Any:
        is_learned = jnp.issubdtype(leaf.dtype, jnp.inexact) and place not in model.frozen
        return leaf if is_learned else None

    params = map_by_place(learned, params)
    return params | dict.fromkeys(model.looked_up_rows) if model.touched_rows else params


def _merged(learned: Tree, params: Tree) -> Tree:
    return jax.tree.map(
        lambda new, old: old if new is None else new, learned, params, is_leaf=lambda x: x is None
    )
