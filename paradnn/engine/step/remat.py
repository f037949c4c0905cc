"""Recomputation for any model: keep activations at about √n places, and redo the rest.

The forward jaxpr is cut into segments, each under `jax.checkpoint`, so a family needs no support.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
from jax.extend.core import Literal

from paradnn.engine.tracing.jaxprs import bodies_of, jaxpr_of, variables

_HEAVY = ("dot_general", "conv_general_dilated", "scan")


def recomputed(function: Callable[..., Any]) -> Callable[..., Any]:
    def wrapper(*arguments: Any) -> Any:
        closed, shapes = jax.make_jaxpr(function, return_shape=True)(*arguments)
        jaxpr = closed.jaxpr
        values = dict(zip(jaxpr.constvars, closed.consts, strict=True))
        values |= dict(zip(jaxpr.invars, jax.tree.leaves(arguments), strict=True))
        last_use = _last_uses(jaxpr)
        cuts = _cuts(jaxpr, last_use)
        for start, end in zip([0, *cuts], [*cuts, len(jaxpr.eqns)], strict=True):
            equations = jaxpr.eqns[start:end]
            read = (var for eqn in equations for var in variables(eqn.invars) if var in values)
            inputs = list(dict.fromkeys(read))
            kept = [v for eqn in equations for v in eqn.outvars if last_use.get(v, 0) >= end]
            segment = partial(jax.core.eval_jaxpr, jaxpr_of(inputs, kept, equations), ())
            # The last segment's activations are needed at once, so it would be redone for nothing.
            run = jax.checkpoint(segment) if end < len(jaxpr.eqns) or not cuts else segment
            values |= dict(zip(kept, run(*(values[var] for var in inputs)), strict=True))
        results = [var.val if isinstance(var, Literal) else values[var] for var in jaxpr.outvars]
        return jax.tree.unflatten(jax.tree.structure(shapes), results)

    return wrapper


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
    alive = [0]
    for change in changes[1:]:
        alive.append(alive[-1] + change)
    cuts = set()
    for segment in range(1, segments):
        centre, reach = segment * len(heavy) // segments, len(heavy) // segments // 3
        low, high = heavy[max(centre - reach - 1, 0)] + 1, heavy[centre + reach]
        cuts.add(min(range(low, high + 1), key=lambda n: (alive[n], abs(n - heavy[centre]))))
    return sorted(cuts)


def _is_heavy(equation: Any) -> bool:
    inner = bodies_of(equation)
    return equation.primitive.name in _HEAVY or any(
        _is_heavy(e) for body in inner for e in body.eqns
    )
