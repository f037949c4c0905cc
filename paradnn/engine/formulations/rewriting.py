"""Replacing equations of a jaxpr, in loops and called functions too."""

from collections.abc import Callable
from typing import Any

import jax

# The primitives whose bodies are rewritten. Those of a custom derivative are the author's own.
_TRANSPARENT = ("jit", "pjit", "closed_call", "scan", "while", "cond", "remat2", "checkpoint")

# Takes an equation and the jaxpr that it is in, and gives a jitted function of its operands.
Replacement = Callable[[Any, Any], Callable[..., Any] | None]


def rewritten(function: Callable[..., Any], replacement: Replacement) -> Callable[..., Any]:
    def wrapper(*arguments: Any) -> Any:
        closed, shapes = jax.make_jaxpr(function, return_shape=True)(*arguments)
        jaxpr = _Rewriter(replacement).body(closed.jaxpr)
        results = jax.core.eval_jaxpr(jaxpr, closed.consts, *jax.tree.leaves(arguments))
        return jax.tree.unflatten(jax.tree.structure(shapes), results)

    return wrapper


class _Rewriter:
    def __init__(self, replacement: Replacement) -> None:
        self._replacement = replacement
        # Layers that share a body go on sharing one, which JAX then differentiates only once.
        self._done: dict[int, Any] = {}

    def body(self, value: Any) -> Any:
        """`value` is any parameter of an equation."""
        if type(value) is tuple:
            return tuple(map(self.body, value))
        if not hasattr(value, "eqns"):
            return value
        if id(value) not in self._done:
            jaxpr = getattr(value, "jaxpr", value)
            changed = jaxpr.replace(eqns=[self._equation(each, jaxpr) for each in jaxpr.eqns])
            self._done[id(value)] = changed if jaxpr is value else value.replace(jaxpr=changed)
        return self._done[id(value)]

    def _equation(self, equation: Any, jaxpr: Any) -> Any:
        if function := self._replacement(equation, jaxpr):
            (call,) = jax.make_jaxpr(function)(*(var.aval for var in equation.invars)).eqns
            return equation.replace(primitive=call.primitive, params=call.params)
        if equation.primitive.name in _TRANSPARENT:
            params = {name: self.body(value) for name, value in equation.params.items()}
            return equation.replace(params=params)
        return equation
