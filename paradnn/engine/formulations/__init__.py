"""A backend's own way of computing a layer: the same function and gradients, faster.

Costs are always counted on the plain model. Each formulation that a step uses is named
in its record.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

from flax import linen as nn

from paradnn.costs.tuning import SPLIT_MATVEC, ProbedKind
from paradnn.engine.compat import Options, supported
from paradnn.engine.formulations.attention import attention
from paradnn.engine.formulations.cpu_convolution import convolution
from paradnn.engine.formulations.cpu_matvec import split_matvec
from paradnn.engine.formulations.cpu_norm import batch_norm
from paradnn.engine.formulations.decoding import scattered_cache_write
from paradnn.engine.formulations.experts import batched_experts
from paradnn.engine.formulations.options import options_for
from paradnn.engine.formulations.pooling import average_pool, max_pool, pool_per_device
from paradnn.engine.formulations.recurrence import recurrence
from paradnn.engine.formulations.rewriting import rewritten
from paradnn.engine.formulations.rule import Formulation, ModuleRule, PrimitiveRule, Target
from paradnn.engine.tracing.model import Model, Tree

MODULE_RULES: dict[str, tuple[ModuleRule, ...]] = {
    "cpu": (attention, batched_experts, batch_norm, recurrence, scattered_cache_write),
    "gpu": (attention, batched_experts, recurrence),
    "tpu": (attention, batched_experts, recurrence),
}
# By the name of the primitive.
CPU_RULES: dict[str, PrimitiveRule] = {
    "conv_general_dilated": convolution,
    "reduce_window_max": max_pool,
}


def compiler_options(
    lowered: Any, target: Target, main_kind: ProbedKind, used: set[str]
) -> Options:
    """Their names are added to `used`."""
    options: dict[str, Any] = {}
    for name, wanted in options_for(lowered, target, main_kind, used):
        if name not in target.without and supported(wanted) == wanted:
            used.add(name)
            options |= wanted
    return options


def reformulate(model: Model, target: Target, used: set[str]) -> Model:
    """`model` under the rules for `target`. Tracing it adds their names to `used`."""
    device = target.device
    on_cpu = device.platform == "cpu"
    rules = dict(CPU_RULES) if on_cpu else {}
    if on_cpu and not model.training:
        rules |= {"reduce_sum": average_pool, "reduce_window_sum": average_pool}
        if target.winner(ProbedKind.MATVEC) == SPLIT_MATVEC:
            rules["dot_general"] = split_matvec

    def chosen(found: Formulation | None) -> Callable[..., Any] | None:
        if found is None or found.name in target.without:
            return None
        used.add(found.name)
        return found.apply

    def intercept(call: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
        for rule in MODULE_RULES.get(device.platform, ()):
            if other := chosen(rule(context.module, context.method_name, args, kwargs, target)):
                return other(*args, **kwargs)
        return call(*args, **kwargs)

    def replacement(equation: Any, jaxpr: Any) -> Callable[..., Any] | None:
        rule = rules.get(equation.primitive.name)
        for_cpu = chosen(rule(equation, jaxpr)) if rule else None
        return for_cpu or chosen(pool_per_device(equation, target))

    def apply(params: Tree, state: Tree, inputs: Tree) -> tuple[Tree, Tree]:
        with nn.intercept_methods(intercept):
            return model.apply(params, state, inputs)

    if on_cpu or (model.training and target.placement.variant.replicas > 1):
        return dataclasses.replace(model, apply=rewritten(apply, replacement))
    return dataclasses.replace(model, apply=apply)
