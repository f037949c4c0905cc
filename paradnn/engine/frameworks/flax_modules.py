"""Flax modules, in Linen or in NNX."""

import inspect
import pkgutil
from typing import Any

import jax
import jax.numpy as jnp
from flax import linen as nn

from paradnn.engine.frameworks.conventions import arguments_of, parameters_of, stated_by
from paradnn.engine.frameworks.loading import load_plugin
from paradnn.engine.frameworks.losses import own_loss
from paradnn.engine.tracing.model import Model, Tree
from paradnn.families.initialisers import Drawn
from paradnn.families.llm.model import Llm
from paradnn.number_formats import number_format
from paradnn.protocol import Failure
from paradnn.spec.families import FAMILIES
from paradnn.spec.llm_sizes import LlmSizes
from paradnn.spec.plugin import Framework
from paradnn.spec.variant import Variant
from paradnn.store.records import Cause


def adapt(variant: Variant, module_class: Any = None) -> Model:
    """`module_class` stands in for the variant's family, and is written like a built-in one."""
    plugin, mode, batch = variant.plugin, variant["mode"], variant["batch_size"]
    family: Any = module_class or (
        load_plugin(plugin) if plugin else pkgutil.resolve_name(FAMILIES[variant.family].module)
    )
    dtype, arguments = jnp.dtype(number_format(variant["dtype"]).name), arguments_of(variant)
    if plugin is None or plugin.takes_dtype:
        arguments["dtype"] = dtype
    if plugin and plugin.framework == Framework.NNX:
        adapter: _Linen | _Nnx = _Nnx(family, arguments, mode)
    elif family is Llm:
        # Its shapes depend on the mode, the batch and the layout too.
        adapter = _Linen(Llm(LlmSizes.of(variant), dtype), mode, random=False)
    else:
        adapter = _Linen(family(**arguments), mode, random=plugin is not None)
    module, built_in = adapter.module, variant.built_in
    # As in Flax's own attention, whole sequences give the cache its size, and a step takes a token.
    has_decode_inputs = mode == "decode" and hasattr(module, "decode_inputs")

    def initialise() -> tuple[Tree, Tree, Tree, Tree]:
        inputs_key, model_key = jax.random.split(jax.random.key(0))
        inputs = step_inputs = _in_dtype(module.inputs(inputs_key, batch), dtype)
        if has_decode_inputs:
            step_inputs = _in_dtype(module.decode_inputs(inputs_key, batch), dtype)
        return *adapter.initialise(model_key, inputs, step_inputs, batch), step_inputs

    outputs, params, state, inputs = jax.eval_shape(initialise)
    if mode == "decode" and not adapter.has_cache(state):
        detail = f"{variant.family} has no `cache` collection to decode with. Add one"
        raise Failure(Cause.INVALID, detail)
    is_prefill = mode == "infer" and built_in is not None and built_in.has_cache
    stated = stated_by(module, batch)
    return Model(
        apply=adapter.apply,
        initialise=lambda: initialise()[1:],
        training=mode == "train",
        params=params,
        state=state,
        inputs=inputs,
        outputs=outputs,
        loss=own_loss(module),
        stated_flops=stated.flops,
        stated_bytes=stated.bytes,
        tokens=batch if has_decode_inputs else stated.tokens,
        writes_cache=mode == "decode" or is_prefill,
        touched_rows=getattr(module, "touched_rows", None) if built_in else None,
        distributions=None if plugin else adapter.distributions,
    )


def _in_dtype(inputs: Tree, dtype: Any) -> Tree:
    return jax.tree.map(
        lambda x: x.astype(dtype) if jnp.issubdtype(x.dtype, jnp.floating) else x,
        jax.tree.map(jnp.asarray, inputs),
    )


def _arguments(module: Any, inputs: Tree, mode: str) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """A tuple is several inputs, and a dictionary too if `__call__` has its keys as parameters."""
    parameters = inspect.signature(type(module).__call__).parameters
    if isinstance(inputs, dict) and inputs.keys() <= parameters.keys():
        positional, named = (), dict(inputs)
    else:
        positional, named = tuple(inputs) if type(inputs) in (tuple, list) else (inputs,), {}
    if "train" in parameters:
        named["train"] = mode == "train"
    if "decode" in list(parameters)[1 + len(positional) :] and "decode" not in named:
        is_required = parameters["decode"].default is inspect.Parameter.empty
        if mode == "decode" or is_required:
            named["decode"] = mode == "decode"
    return positional, named


def _distributions(boxed_params: Tree) -> Tree | None:
    boxes, layout = jax.tree.flatten(boxed_params, is_leaf=lambda part: isinstance(part, Drawn))
    if not all(isinstance(box, Drawn) for box in boxes):
        return None
    return jax.tree.unflatten(layout, [box.distribution for box in boxes])


def _holds_tuples(collection: Tree) -> bool:
    leaves = jax.tree.leaves(collection, is_leaf=lambda part: type(part) is tuple)
    return all(type(leaf) is tuple for leaf in leaves)


class _Linen:
    """With `random`, the state counts steps, so that dropout draws anew in each."""

    distributions: Tree | None = None

    def __init__(self, module: nn.Module, mode: str, random: bool) -> None:
        self.module: Any = module
        self._mode, self._random = mode, random

    def has_cache(self, state: Tree) -> bool:
        return "cache" in state

    def initialise(
        self, key: jax.Array, inputs: Tree, step_inputs: Tree, batch_size: int
    ) -> tuple[Tree, Tree, Tree]:
        """The outputs of `inputs`, the parameters and the state."""
        positional, named = _arguments(self.module, inputs, self._mode)
        outputs, variables = self.module.init_with_output(key, *positional, **named)
        self.distributions = _distributions(variables.get("params", {}))
        variables = dict(nn.meta.unbox(variables))
        params = variables.pop("params", {})
        state = variables | ({"_steps": jnp.uint32(0)} if self._random else {})
        if tupled := [name for name, part in variables.items() if _holds_tuples(part)]:
            # What `sow` keeps grows with every call, so it is no state for a step to carry.
            later = jax.eval_shape(self.apply, params, state, step_inputs)[1]
            for name in tupled:
                if len(jax.tree.leaves(later[name])) > len(jax.tree.leaves(state[name])):
                    del state[name]
        return outputs, params, state

    def apply(self, params: Tree, state: Tree, inputs: Tree) -> tuple[Tree, Tree]:
        positional, named = _arguments(self.module, inputs, self._mode)
        state = dict(state)
        steps = state.pop("_steps", None)
        if steps is not None:
            # Flax draws every stream that it is not given from `params`.
            named["rngs"] = {"params": jax.random.fold_in(jax.random.key(0), steps)}
        outputs, changed = self.module.apply(
            {"params": params, **state}, *positional, mutable=list(state), **named
        )
        return outputs, state | dict(changed) | ({} if steps is None else {"_steps": steps + 1})


class _Nnx:
    distributions = None

    def __init__(self, family: Any, arguments: dict[str, Any], mode: str) -> None:
        from flax import nnx

        self._nnx: Any = nnx
        self._graph: Any = None
        self._has_cache = False
        self._mode = mode
        self._family, self._arguments = family, arguments
        self.module: Any = nnx.eval_shape(lambda: self._make(jax.random.key(0)))

    def _make(self, key: jax.Array) -> Any:
        takes_rngs = "rngs" in parameters_of(self._family.__init__)
        module = self._family(
            **self._arguments, **{"rngs": self._nnx.Rngs(key)} if takes_rngs else {}
        )
        if self._mode == "train":
            module.train()
        else:
            module.eval()
        return module

    def has_cache(self, state: Tree) -> bool:
        return self._has_cache

    def _split(self, module: Any) -> tuple[Tree, Tree]:
        self._graph, params, rest = self._nnx.split(module, self._nnx.Param, ...)
        self._layouts = jax.tree.structure(params), jax.tree.structure(rest)
        return jax.tree.leaves(params), jax.tree.leaves(rest)

    def initialise(
        self, key: jax.Array, inputs: Tree, step_inputs: Tree, batch_size: int
    ) -> tuple[Tree, Tree, Tree]:
        module = self._make(key)
        if self._mode == "decode" and hasattr(module, "init_cache"):
            module.init_cache(batch_size)
        self._has_cache = bool(jax.tree.leaves(self._nnx.state(module, self._nnx.Cache)))
        params, state = self._split(module)
        return self.apply(params, state, step_inputs)[0], params, state

    def apply(self, params: Tree, state: Tree, inputs: Tree) -> tuple[Tree, Tree]:
        parts = map(jax.tree.unflatten, self._layouts, (params, state))
        module = self._nnx.merge(self._graph, *parts)
        positional, named = _arguments(module, inputs, self._mode)
        outputs = module(*positional, **named)
        return outputs, jax.tree.leaves(self._nnx.split(module, self._nnx.Param, ...)[2])
