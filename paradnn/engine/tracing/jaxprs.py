"""Looking into a jaxpr in a way that works on every JAX that users have."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
from jax.extend.core import Literal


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


def leading_to(jaxpr: Any, ends: Sequence[Any], by_gradient: bool = False) -> set[int]:
    """The positions of the equations that `ends` depend on, or that their gradient reaches."""
    wanted, found = set(variables(ends)), set()
    for number, equation in reversed(list(enumerate(jaxpr.eqns))):
        reached = [var for var in equation.outvars if var in wanted]
        if by_gradient and equation.primitive.name == "stop_gradient":
            continue
        if any(map(is_inexact, reached)) if by_gradient else reached:
            found.add(number)
            wanted.update(variables(equation.invars))
    return found
