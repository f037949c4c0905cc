"""The form of a rule that replaces one call of a module."""

from collections.abc import Callable
from typing import Any, NamedTuple

from flax import linen as nn


class Formulation(NamedTuple):
    """`apply` gives the call's result. `name` goes into the record."""

    name: str
    apply: Callable[[], Any]


# Takes the module, the method's name, its arguments and the device. None leaves the call alone.
Rule = Callable[[nn.Module, str, tuple[Any, ...], Any], Formulation | None]
