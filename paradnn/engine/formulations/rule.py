"""The two forms of a rule: one replaces a call of a module, and the other a JAX primitive."""

from collections.abc import Callable, Collection
from types import MappingProxyType
from typing import Any, NamedTuple

from flax import linen as nn

from paradnn.costs.tuning import ProbedKind, Winners, winner
from paradnn.engine.step.placement import Placement


class Formulation(NamedTuple):
    """`apply` takes the call's arguments or the primitive's operands. `name` is recorded."""

    name: str
    apply: Callable[..., Any]


class Target(NamedTuple):
    """What a step is formulated for."""

    placement: Placement
    # Formulations that are not to be used.
    without: Collection[str] = ()
    # The devices are only described to the compiler, and are not in this machine.
    is_absent: bool = False
    winners: Winners = MappingProxyType({})

    @property
    def device(self) -> Any:
        return self.placement.devices[0]

    def winner(self, kind: ProbedKind) -> str:
        return winner(self.device.platform, kind, self.winners)


# Takes the module, the method's name, its arguments by position and by keyword, and the target.
# None leaves the call alone.
ModuleRule = Callable[[nn.Module, str, tuple[Any, ...], dict[str, Any], Target], Formulation | None]
# Takes an equation and its jaxpr, so it finds an operation however a model spelled it. Its `apply`
# is jitted, so that layers and variants with equal shapes share one trace.
PrimitiveRule = Callable[[Any, Any], Formulation | None]
