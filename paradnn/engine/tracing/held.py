"""The arrays that a model holds between steps, and which of them training leaves alone."""

from collections.abc import Container, Iterator

import jax
import jax.numpy as jnp

from paradnn.costs.operations import HeldArrays, Role
from paradnn.engine.tracing.graph import Graph, bits_of, reach
from paradnn.engine.tracing.model import Model, Tree, leaf_names, map_by_place
from paradnn.families.llm.feed_forward import EXPERTS, IDLE


def held_arrays(
    model: Model, dense: Container[int], frozen: Container[int], written: Container[int]
) -> Iterator[HeldArrays]:
    """The sets have places among the leaves of the parameters, and then of the state."""
    params, tables = jax.tree.leaves(model.params), model.tables
    idle, names = idle_experts(model), leaf_names(model.params)
    for place, leaf in enumerate([*params, *jax.tree.leaves(model.state)]):
        if place >= len(params):
            role = Role.CACHE if model.writes_cache and place in written else Role.STATE
        elif place in idle:
            role = Role.IDLE
        elif any(leaf is table for table in tables):
            role = Role.TABLE
        else:
            is_trained = jnp.issubdtype(leaf.dtype, jnp.inexact) and place not in frozen
            role = Role.WEIGHT if is_trained else Role.FROZEN
        is_expert = place < len(params) and f"/{EXPERTS}/" in names[place] and leaf.ndim == 3
        yield HeldArrays(role, bits_of(leaf.dtype), place in dense, leaf.size, 1, is_expert)
    for leaf in jax.tree.leaves((model.inputs, () if model.training else model.outputs)):
        yield HeldArrays(Role.BATCH, bits_of(leaf.dtype), False, leaf.size, 1)


def idle_experts(model: Model) -> list[int]:
    """The places of `llm`'s experts that get no token. They are stored as the others are."""
    names = enumerate(leaf_names(model.params))
    return [place for place, name in names if f"/{EXPERTS}/" in name and name.endswith(f"/{IDLE}")]


def frozen_params(model: Model, suspects: frozenset[int]) -> frozenset[int]:
    """Those whose gradient is a constant. A custom derivative may give one to any parameter."""
    leaves, tables = jax.tree.leaves(model.params), model.tables
    places = [
        place
        for place in sorted(suspects - model.frozen)
        if jnp.issubdtype(leaves[place].dtype, jnp.inexact)
        and not any(leaves[place] is table for table in tables)
    ]
    if not places:
        return model.frozen

    def loss(own: Tree, params: Tree, state: Tree, inputs: Tree, labels: Tree) -> jax.Array:
        params = map_by_place(own.get, params)
        outputs = model.apply(params, state, inputs)[0]
        return model.loss(outputs, inputs, labels) if model.loss else outputs.sum().real

    own = {place: leaves[place] for place in places}
    gradient = jax.make_jaxpr(jax.grad(loss))
    closed = gradient(own, model.params, model.state, model.inputs, model.labels)
    graph = Graph(closed, ["input"] * len(closed.jaxpr.invars), lambda _: None)
    sources = (reach([output], lambda node: node.all_parents) for output in graph.outputs)
    return model.frozen.union(
        place
        for place, nodes in zip(places, sources, strict=True)
        if not any(node.name == "input" for node in nodes)
    )
