"""Looking into a jaxpr in a way that works on every JAX that users have."""

import re
from collections.abc import Container, Sequence
from typing import Any

import jax
from jax.extend.core import Literal

_WRAPPER = re.compile(r"\b(?:transpose|jvp|vmap|checkpoint|remat\d?)\(|\)")
_NOT_LAYERS = re.compile(
    r"jit\(|pjit|while|body|cond|closed_call|checkpoint|remat|shard_map|custom_|.*->"
)


def bodies_of(equation: Any) -> list[Any]:
    """The jaxprs among an equation's parameters: a loop's body, a branch, a called function."""
    values = (
        v
        for value in equation.params.values()
        for v in (value if isinstance(value, tuple) else [value])
    )
    return [getattr(value, "jaxpr", value) for value in values if hasattr(value, "eqns")]


def contains(equation: Any, primitives: Container[str]) -> bool:
    """Whether its bodies use one of these primitives, at any depth."""
    inner = (each for body in bodies_of(equation) for each in body.eqns)
    return any(each.primitive.name in primitives or contains(each, primitives) for each in inner)


def variables(atoms: Sequence[Any]) -> list[Any]:
    return [atom for atom in atoms if not isinstance(atom, Literal)]


def jaxpr_of(inputs: list[Any], outputs: list[Any], equations: list[Any]) -> Any:
    # Tracing an identity gives a jaxpr with the right number of inputs and outputs to fill in.
    blank = jax.make_jaxpr(lambda *_: [0.0] * len(outputs))(*[0.0] * len(inputs)).jaxpr
    return blank.replace(invars=inputs, outvars=outputs, eqns=equations)


def scan_layout(equation: Any) -> tuple[int, int]:
    """How many of a scan's operands are constants, and then state. The rest are sequences."""

    # JAX versions differ in how they say so, but a sequence always has one dimension more outside
    # the body than inside.
    def unstacked(outside: Sequence[Any], inside: Sequence[Any]) -> int:
        return sum(a.aval.ndim == b.aval.ndim for a, b in zip(outside, inside, strict=True))

    (body,) = bodies_of(equation)
    states = unstacked(equation.outvars, body.outvars)
    return unstacked(equation.invars, body.invars) - states, states


def layer_of(scope: str) -> str:
    """`jit(flat)/transpose(jvp(Fc))/output/dot_general` as `output`."""
    parts = [_WRAPPER.sub("", part) for part in scope.split(";")[0].split("/")[:-1]]
    parts = [part for part in parts if part and not _NOT_LAYERS.match(part)]
    for whole in ("optimizer", "loss"):
        if whole in parts[:1]:
            return whole
    # The first part is the model's own class, and a dotted one is a method of a layer.
    return "/".join(part for part in parts[1:] or parts if "." not in part) or "(no layer)"
