"""A backend's own way of computing a layer: the same function and gradients, faster.

Costs are always counted on the plain model. Each formulation that a step uses is named
in its record.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

from flax import linen as nn

from paradnn.engine.compat import Options, supported
from paradnn.engine.formulations.attention import fused_attention
from paradnn.engine.formulations.cpu_convolution import convolution
from paradnn.engine.formulations.cpu_matmul import dense
from paradnn.engine.formulations.cpu_norm import batch_norm
from paradnn.engine.formulations.cpu_options import options_for
from paradnn.engine.formulations.cpu_pooling import max_pool
from paradnn.engine.formulations.recurrence import recurrence
from paradnn.engine.formulations.rule import Rule
from paradnn.engine.tracing.model import Model, Tree

RULES: dict[str, tuple[Rule, ...]] = {
    "cpu": (dense, convolution, batch_norm, max_pool, recurrence),
    "gpu": (fused_attention,),
}


def compiler_options(lowered: Any, device: Any, training: bool, used: set[str]) -> Options:
    """For a step on `device`. Their names are added to `used`."""
    options: dict[str, Any] = {}
    for name, wanted in options_for(lowered, training, used) if device.platform == "cpu" else ():
        if supported(wanted) == wanted:
            used.add(name)
            options |= wanted
    return options


def reformulate(model: Model, device: Any, used: set[str], keep_matmuls: bool = False) -> Model:
    """`model` under the rules for `device`. Tracing it adds their names to `used`.

    `keep_matmuls` leaves the dense layers as they are, for quantization to find.
    """
    rules = [
        rule
        for rule in RULES.get(device.platform, ())
        if not (keep_matmuls and rule in (dense, recurrence))
    ]

    def intercept(call: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
        for rule in rules:
            if not kwargs and (found := rule(context.module, context.method_name, args, device)):
                used.add(found.name)
                return found.apply()
        return call(*args, **kwargs)

    def apply(params: Tree, state: Tree, inputs: Tree) -> tuple[Tree, Tree]:
        with nn.intercept_methods(intercept):
            return model.apply(params, state, inputs)

    return dataclasses.replace(model, apply=apply)
