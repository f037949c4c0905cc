"""A variant's model as pure functions, and the shapes of what they take. Nothing is allocated."""

import inspect
import math
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from flax import linen as nn

from paradnn.engine.tracing.plugins import is_nnx, load_plugin
from paradnn.families.initialisers import Drawn
from paradnn.number_formats import number_format
from paradnn.protocol import Failure
from paradnn.spec.columns import public_names
from paradnn.spec.families import FAMILIES
from paradnn.spec.validity import why_no_model
from paradnn.spec.variant import Variant
from paradnn.store.records import Cause

Tree = Any
# (params, state, inputs) -> (outputs, state)
Apply = Callable[[Tree, Tree, Tree], tuple[Tree, Tree]]


@dataclass(frozen=True)
class Model:
    """The trees hold `ShapeDtypeStruct`s. `state` is all that a step carries but the parameters.

    `initialise` gives the family's own (params, state, inputs). `loss` takes the outputs, the
    inputs and random labels, and is None for cross-entropy. What is stated is per forward pass.
    """

    apply: Apply
    initialise: Callable[[], tuple[Tree, Tree, Tree]]
    training: bool
    params: Tree
    state: Tree
    inputs: Tree
    outputs: Tree
    loss: Callable[[Tree, Tree, jax.Array], jax.Array] | None
    stated_flops: int | None
    stated_bytes: int | None = None
    # Where inference has narrowed `params`, what the family itself declares.
    master_params: Tree | None = None
    # A tree like `params` of the `Normal` that each is drawn from, if all of them say so.
    distributions: Tree | None = None

    @property
    def labels(self) -> jax.ShapeDtypeStruct:
        """One for each row of logits."""
        return jax.ShapeDtypeStruct(jax.tree.leaves(self.outputs)[0].shape[:-1], jnp.int32)

    @property
    def param_count(self) -> int:
        return sum(math.prod(leaf.shape) for leaf in jax.tree.leaves(self.params))


def build_model(variant: Variant) -> Model:
    if reason := why_no_model(variant):
        raise Failure(Cause.INVALID, reason)
    dtype = jnp.dtype(number_format(variant["dtype"]).name)
    plugin = variant.plugin
    family: Any = (
        load_plugin(plugin) if plugin else pkgutil.resolve_name(FAMILIES[variant.family].module)
    )
    arguments = public_names(variant.own_axes)
    if plugin is None or plugin.takes_dtype:
        arguments["dtype"] = dtype
    training = variant["mode"] == "train"
    if plugin and is_nnx(family):
        adapter: _Linen | _Nnx = _Nnx(family, arguments, training)
    else:
        adapter = _Linen(family(**arguments), training, random=plugin is not None)

    def as_stored(params: Tree) -> Tree:
        """Inference holds its weights in its dtype, as a server does."""
        if training or dtype == jnp.float32:
            return params
        return jax.tree.map(lambda x: x.astype(dtype) if x.dtype == jnp.float32 else x, params)

    def initialise_stored() -> tuple[Tree, Tree, Tree]:
        _, params, state, inputs = initialise()
        return as_stored(params), state, inputs

    def stated(name: str) -> int | None:
        method = getattr(adapter.module, name, None)
        return int(method(variant["batch_size"])) if callable(method) else None

    def initialise() -> tuple[Tree, Tree, Tree, Tree]:
        inputs_key, model_key = jax.random.split(jax.random.key(0))
        inputs = jax.tree.map(
            lambda x: x.astype(dtype) if jnp.issubdtype(x.dtype, jnp.floating) else x,
            jax.tree.map(jnp.asarray, adapter.module.inputs(inputs_key, variant["batch_size"])),
        )
        return *adapter.initialise(model_key, inputs), inputs

    outputs, params, state, inputs = jax.eval_shape(initialise)
    loss = _own_loss(adapter.module)
    _check_shapes(variant, inputs, outputs, needs_logits=training and loss is None)
    masters = None
    if not training and dtype != jnp.float32:
        masters, params = params, jax.eval_shape(as_stored, params)
        # A layer without a dtype takes that of its weights, so the outputs may narrow too.
        outputs = jax.eval_shape(adapter.apply, params, state, inputs)[0] if plugin else outputs
    return Model(
        apply=adapter.apply,
        initialise=initialise_stored,
        training=training,
        params=params,
        state=state,
        inputs=inputs,
        outputs=outputs,
        loss=loss,
        stated_flops=stated("flops"),
        stated_bytes=stated("bytes"),
        master_params=masters,
        distributions=None if plugin else adapter.distributions,
    )


def _check_shapes(variant: Variant, inputs: Tree, outputs: Tree, needs_logits: bool) -> None:
    batch = variant["batch_size"]
    shapes = [leaf.shape for leaf in jax.tree.leaves(inputs)]
    if not any(batch in shape for shape in shapes):
        detail = (
            f"inputs() gave shapes {shapes} for a batch of {batch}. Use its batch_size argument"
        )
        raise Failure(Cause.MODEL_ERROR, detail)
    if needs_logits and (len(getattr(outputs, "shape", ())) < 2 or outputs.shape[-1] < 1):
        detail = (
            "__call__ must return one array of logits, (batch, ..., classes). Or add a loss method"
        )
        raise Failure(Cause.MODEL_ERROR, detail)


def _parameters(function: Any) -> list[str]:
    return list(inspect.signature(function).parameters)


def _arguments(module: Any, inputs: Tree, training: bool) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """A tuple is several inputs, and a dictionary too if `__call__` has its keys as parameters."""
    names = _parameters(type(module).__call__)
    mode = {"train": training} if "train" in names else {}
    if isinstance(inputs, dict) and inputs.keys() <= set(names):
        return (), inputs | mode
    return (tuple(inputs) if type(inputs) in (tuple, list) else (inputs,)), mode


def _own_loss(module: Any) -> Callable[[Tree, Tree, jax.Array], jax.Array] | None:
    method = getattr(module, "loss", None)
    if not callable(method):
        return None
    others = _parameters(method)[1:]

    def loss(outputs: Tree, inputs: Tree, labels: jax.Array) -> jax.Array:
        if others == ["labels"]:
            extra = (labels,)
        else:
            extra = (inputs,) if len(others) == 1 else tuple(inputs) if others else ()
        return jnp.mean(jnp.asarray(method(outputs, *extra), jnp.float32))

    return loss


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

    def __init__(self, module: nn.Module, training: bool, random: bool) -> None:
        self.module: Any = module
        self._training, self._random = training, random

    def initialise(self, key: jax.Array, inputs: Tree) -> tuple[Tree, Tree, Tree]:
        positional, named = _arguments(self.module, inputs, self._training)
        outputs, variables = self.module.init_with_output(key, *positional, **named)
        self.distributions = _distributions(variables.get("params", {}))
        variables = dict(nn.meta.unbox(variables))
        params = variables.pop("params", {})
        state = variables | ({"_steps": jnp.uint32(0)} if self._random else {})
        if tupled := [name for name, part in variables.items() if _holds_tuples(part)]:
            # What `sow` keeps grows with every call, so it is no state for a step to carry.
            later = jax.eval_shape(self.apply, params, state, inputs)[1]
            for name in tupled:
                if len(jax.tree.leaves(later[name])) > len(jax.tree.leaves(state[name])):
                    del state[name]
        return outputs, params, state

    def apply(self, params: Tree, state: Tree, inputs: Tree) -> tuple[Tree, Tree]:
        positional, named = _arguments(self.module, inputs, self._training)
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

    def __init__(self, family: Any, arguments: dict[str, Any], training: bool) -> None:
        from flax import nnx

        self._nnx: Any = nnx
        self._graph: Any = None
        self._training = training
        self._family, self._arguments = family, arguments
        self.module: Any = nnx.eval_shape(lambda: self._make(jax.random.key(0)))

    def _make(self, key: jax.Array) -> Any:
        takes_rngs = "rngs" in _parameters(self._family.__init__)
        module = self._family(
            **self._arguments, **{"rngs": self._nnx.Rngs(key)} if takes_rngs else {}
        )
        if self._training:
            module.train()
        else:
            module.eval()
        return module

    def _split(self, module: Any) -> tuple[Tree, Tree]:
        self._graph, params, rest = self._nnx.split(module, self._nnx.Param, ...)
        self._layouts = jax.tree.structure(params), jax.tree.structure(rest)
        return jax.tree.leaves(params), jax.tree.leaves(rest)

    def initialise(self, key: jax.Array, inputs: Tree) -> tuple[Tree, Tree, Tree]:
        params, state = self._split(self._make(key))
        return self.apply(params, state, inputs)[0], params, state

    def apply(self, params: Tree, state: Tree, inputs: Tree) -> tuple[Tree, Tree]:
        parts = map(jax.tree.unflatten, self._layouts, (params, state))
        module = self._nnx.merge(self._graph, *parts)
        positional, named = _arguments(module, inputs, self._training)
        outputs = module(*positional, **named)
        return outputs, jax.tree.leaves(self._nnx.split(module, self._nnx.Param, ...)[2])
