"""A backend's own way of computing a layer: the same function and gradients, faster.

Costs are always counted on the plain model. Each formulation that a step uses is named
in its record.
"""

import dataclasses
from collections.abc import Callable, Collection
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
from paradnn.engine.formulations.rewriting import rewritten
from paradnn.engine.formulations.rule import Formulation, ModuleRule, PrimitiveRule
from paradnn.engine.tracing.model import Model, Tree

MODULE_RULES: dict[str, tuple[ModuleRule, ...]] = {
    "cpu": (batch_norm, recurrence),
    "gpu": (fused_attention,),
}
# By the name of the primitive.
CPU_RULES: dict[str, PrimitiveRule] = {
    "dot_general": dense,
    "conv_general_dilated": convolution,
    "reduce_window_max": max_pool,
}


def compiler_options(
    lowered: Any, device: Any, training: bool, used: set[str], without: Collection[str] = ()
) -> Options:
    """For a step on `device`. Their names are added to `used`."""
    options: dict[str, Any] = {}
    for name, wanted in options_for(lowered, training, used) if device.platform == "cpu" else ():
        if name not in without and supported(wanted) == wanted:
            used.add(name)
            options |= wanted
    return options


def reformulate(model: Model, device: Any, used: set[str], without: Collection[str] = ()) -> Model:
    """`model` under the rules for `device`. Tracing it adds their names to `used`."""

    def chosen(found: Formulation | None) -> Callable[..., Any] | None:
        if found is None or found.name in without:
            return None
        used.add(found.name)
        return found.apply

    def intercept(call: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
        for rule in MODULE_RULES.get(device.platform, ()):
            if other := chosen(rule(context.module, context.method_name, args, kwargs, device)):
                return other(*args, **kwargs)
        return call(*args, **kwargs)

    def replacement(equation: Any, jaxpr: Any) -> Callable[..., Any] | None:
        rule = CPU_RULES.get(equation.primitive.name)
        return chosen(rule(equation, jaxpr)) if rule else None

    def apply(params: Tree, state: Tree, inputs: Tree) -> tuple[Tree, Tree]:
        with nn.intercept_methods(intercept):
            return model.apply(params, state, inputs)

    on_cpu = device.platform == "cpu"
    return dataclasses.replace(model, apply=rewritten(apply, replacement) if on_cpu else apply)
