"""Looking into a jaxpr in a way that works on every JAX that users have."""

import re
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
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


def variables(atoms: Sequence[Any]) -> list[Any]:
    return [atom for atom in atoms if not isinstance(atom, Literal)]


def is_inexact(variable: Any) -> bool:
    """Whether it can have a gradient."""
    return bool(jnp.issubdtype(getattr(variable.aval, "dtype", int), jnp.inexact))


def layer_of(scope: str) -> str:
    """`jit(flat)/transpose(jvp(Fc))/output/dot_general` as `output`."""
    parts = [_WRAPPER.sub("", part) for part in scope.split(";")[0].split("/")[:-1]]
    parts = [part for part in parts if part and not _NOT_LAYERS.match(part)]
    for whole in ("optimizer", "loss"):
        if whole in parts[:1]:
            return whole
    # The first part is the model's own class, and a dotted one is a method of a layer.
    return "/".join(part for part in parts[1:] or parts if "." not in part) or "(no layer)"
