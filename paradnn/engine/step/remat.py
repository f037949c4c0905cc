"""Recomputation for any model: keep the activations at some places, and redo the rest.

The forward jaxpr is cut into segments, each under `jax.checkpoint`, so a family needs no support.
"""

import math
import re
from collections.abc import Callable
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import jax
from jax.extend.core import Literal

from paradnn.engine.tracing.jaxprs import contains, jaxpr_of, variables
from paradnn.engine.tracing.model import Apply, Tree

_HEAVY = ("dot_general", "conv_general_dilated", "scan")
_LAYER = re.compile(r"\blayer_\d+")


def recomputed(apply: Apply, by_layer: bool) -> Apply:
    """The segments are the model's numbered layers, or else about √n runs of its n matmuls."""

    def wrapper(params: Tree, state: Tree, inputs: Tree) -> tuple[Tree, Tree]:
        closed, shapes = jax.make_jaxpr(apply, return_shape=True)(params, state, inputs)
        jaxpr = closed.jaxpr
        values = dict(zip(jaxpr.constvars, closed.consts, strict=True))
        values |= dict(zip(jaxpr.invars, jax.tree.leaves((params, state, inputs)), strict=True))
        preparing = _preparing(jaxpr, len(jax.tree.leaves(params))) if by_layer else []
        jaxpr = jaxpr.replace(eqns=jaxpr.eqns[len(preparing) :])
        last_use = _last_uses(jaxpr)
        cuts = _between_layers(jaxpr) if by_layer else _cuts(jaxpr, last_use)
        for start, end in pairwise([0, *cuts, len(jaxpr.eqns)]):
            equations, is_last = jaxpr.eqns[start:end], end == len(jaxpr.eqns)
            kept = [v for eqn in equations for v in eqn.outvars if last_use.get(v, 0) >= end]
            if is_last:
                kept = list(dict.fromkeys(variables(jaxpr.outvars)))
            read = [*kept, *(var for eqn in equations for var in variables(eqn.invars))]
            equations = [*_needed(preparing, read), *equations]
            read += [var for eqn in equations for var in variables(eqn.invars)]
            arguments = list(dict.fromkeys(var for var in read if var in values))
            segment = partial(jax.core.eval_jaxpr, jaxpr_of(arguments, kept, equations), ())
            # The last segment's activations are needed at once, so it would be redone for nothing.
            run: Callable[..., Any] = segment if is_last and cuts else jax.checkpoint(segment)
            values |= dict(zip(kept, run(*(values[var] for var in arguments)), strict=True))
        results = [var.val if isinstance(var, Literal) else values[var] for var in jaxpr.outvars]
        outputs, state = jax.tree.unflatten(jax.tree.structure(shapes), results)
        return outputs, state

    return wrapper


def _preparing(jaxpr: Any, params: int) -> list[Any]:
    """The first equations, which only prepare the weights, as FSDP does by gathering them.

    Each layer runs those that it needs itself, so that no step holds all of their results.
    """
    weights = set(jaxpr.invars[:params])
    for number, equation in enumerate(jaxpr.eqns):
        if not weights.issuperset(variables(equation.invars)):
            return list(jaxpr.eqns[:number])
        weights.update(equation.outvars)
    return []


def _needed(equations: list[Any], results: list[Any]) -> list[Any]:
    wanted, needed = set(results), []
    for equation in reversed(equations):
        if not wanted.isdisjoint(equation.outvars):
            wanted.update(variables(equation.invars))
            needed.append(equation)
    return needed[::-1]


def _between_layers(jaxpr: Any) -> list[int]:
    layers = [_LAYER.findall(str(eqn.source_info.name_stack))[:1] for eqn in jaxpr.eqns]
    return [n for n, (before, after) in enumerate(pairwise(layers), 1) if before != after]


def _last_uses(jaxpr: Any) -> dict[Any, int]:
    uses = {var: n for n, eqn in enumerate(jaxpr.eqns) for var in variables(eqn.invars)}
    return uses | dict.fromkeys(variables(jaxpr.outvars), len(jaxpr.eqns))


def _cuts(jaxpr: Any, last_use: dict[Any, int]) -> list[int]:
    """Evenly spaced among the matmuls, each moved to where the fewest elements are alive."""
    heavy = [n for n, eqn in enumerate(jaxpr.eqns) if _is_heavy(eqn)]
    segments = round(math.sqrt(len(heavy)))
    changes = [0] * (len(jaxpr.eqns) + 2)
    for number, equation in enumerate(jaxpr.eqns):
        for var in equation.outvars:
            size = math.prod(getattr(var.aval, "shape", ()))
            changes[number + 1] += size
            changes[last_use.get(var, number) + 1] -= size
    alive = list(accumulate(changes))
    cuts = set()
    for segment in range(1, segments):
        centre, reach = segment * len(heavy) // segments, len(heavy) // segments // 3
        low, high = heavy[max(centre - reach - 1, 0)] + 1, heavy[centre + reach]
        cuts.add(min(range(low, high + 1), key=lambda n: (alive[n], abs(n - heavy[centre]))))
    return sorted(cuts)


def _is_heavy(equation: Any) -> bool:
    return equation.primitive.name in _HEAVY or contains(equation, _HEAVY)
