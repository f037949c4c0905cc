"""A variant's model, from the adapter of its framework."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from paradnn.engine.frameworks import flax_modules, keras_models
from paradnn.engine.frameworks.pytorch import adapter as pytorch
from paradnn.engine.tracing.model import Model, Tree, leaf_names, map_by_place
from paradnn.families.llm.parts import ADAPTER
from paradnn.number_formats import number_format
from paradnn.protocol import Failure
from paradnn.spec.plugin import Framework
from paradnn.spec.validity import why_no_model
from paradnn.spec.variant import Variant
from paradnn.store.records import Cause

# Each takes a variant, and gives its model with the parameters as the family declares them.
ADAPTERS = {
    Framework.LINEN: flax_modules.adapt,
    Framework.NNX: flax_modules.adapt,
    Framework.KERAS: keras_models.adapt,
    Framework.PYTORCH: pytorch.adapt,
}


def build_model(variant: Variant, module_class: Any = None) -> Model:
    """With `accumulation`, its batch is that of one pass.

    `module_class` stands in for the variant's family, and is written like a built-in one.
    """
    if reason := why_no_model(variant):
        raise Failure(Cause.INVALID, reason)
    plugin = variant.plugin
    variant = variant.one_pass()
    adapt = ADAPTERS[plugin.framework if plugin else Framework.LINEN]
    model = flax_modules.adapt(variant, module_class) if module_class else adapt(variant)
    _check_shapes(variant, model)
    dtype = jnp.dtype(number_format(variant["dtype"]).name)
    if not model.training and dtype != jnp.float32:
        # Inference holds its weights in its dtype, as a server does.
        model = model.with_params(lambda each: _narrowed(each, dtype), master_params=model.params)
    if variant.has_adapters:
        model = _with_frozen_weights(model, dtype)
    is_changed = model.master_params is not None or variant["mode"] == "decode"
    if plugin and plugin.framework.is_flax and is_changed:
        model = replace(model, outputs=_outputs_of_step(model, dtype))
    return model


def _narrowed(params: Tree, dtype: Any) -> Tree:
    return jax.tree.map(lambda x: x.astype(dtype) if x.dtype == jnp.float32 else x, params)


def _with_frozen_weights(model: Model, dtype: Any) -> Model:
    """LoRA trains the adapters. The other parameters need no float32 copy, and get no gradient."""
    names = enumerate(leaf_names(model.params))
    frozen = frozenset(place for place, name in names if ADAPTER not in name)

    def on_frozen(function: Callable[[Tree], Tree], params: Tree) -> Tree:
        return map_by_place(lambda place, x: function(x) if place in frozen else x, params)

    def apply(params: Tree, state: Tree, inputs: Tree) -> tuple[Tree, Tree]:
        return model.apply(on_frozen(jax.lax.stop_gradient, params), state, inputs)

    narrowed = partial(on_frozen, partial(_narrowed, dtype=dtype))
    return model.with_params(narrowed, apply=apply, frozen=frozen)


def _outputs_of_step(model: Model, dtype: Any) -> Tree:
    """A Flax layer without a dtype takes that of its weights, so the outputs may narrow too."""
    try:
        return jax.eval_shape(model.apply, model.params, model.state, model.inputs)[0]
    except TypeError as error:
        if model.master_params is None or "dtype" not in str(error):
            raise
        detail = f"its weights are {dtype}, but not all else is. Pass dtype to every layer"
        raise Failure(Cause.INVALID, f"{detail} ({error})") from None


def _check_shapes(variant: Variant, model: Model) -> None:
    batch, outputs = variant["batch_size"], model.outputs
    shapes = [leaf.shape for leaf in jax.tree.leaves(model.inputs)]
    if not any(batch in shape for shape in shapes):
        detail = (
            f"inputs() gave shapes {shapes} for a batch of {batch}. Use its batch_size argument"
        )
        raise Failure(Cause.MODEL_ERROR, detail)
    needs_logits = model.training and model.loss is None
    if needs_logits and (len(getattr(outputs, "shape", ())) < 2 or outputs.shape[-1] < 1):
        detail = (
            "__call__ must return one array of logits, (batch, ..., classes). Or add a loss method"
        )
        raise Failure(Cause.MODEL_ERROR, detail)
