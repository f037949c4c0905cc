"""The two forms of a rule: one replaces a call of a module, and the other a JAX primitive."""

from collections.abc import Callable
from typing import Any, NamedTuple

from flax import linen as nn


class Formulation(NamedTuple):
    """`apply` takes the call's arguments or the primitive's operands. `name` is recorded."""

    name: str
    apply: Callable[..., Any]


# Takes the module, the method's name, its arguments by position and by keyword, and the device.
# None leaves the call alone.
ModuleRule = Callable[[nn.Module, str, tuple[Any, ...], dict[str, Any], Any], Formulation | None]
# Takes an equation and its jaxpr, so it finds an operation however a model spelled it. Its `apply`
# is jitted, so that layers and variants with equal shapes share one trace.
PrimitiveRule = Callable[[Any, Any], Formulation | None]
