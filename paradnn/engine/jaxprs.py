"""Looking into a jaxpr in a way that works on every JAX that users have."""

from typing import Any


def bodies_of(equation: Any) -> list[Any]:
    """The jaxprs among an equation's parameters: a loop's body, a branch, a called function."""
    values = (
        v
        for value in equation.params.values()
        for v in (value if type(value) is tuple else [value])
    )
    return [getattr(value, "jaxpr", value) for value in values if hasattr(value, "eqns")]
