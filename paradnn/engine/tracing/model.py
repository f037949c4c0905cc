"""A variant's model as pure functions, and the shapes of what they take. Nothing is allocated."""

import inspect
import math
import pkgutil
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp

from paradnn.engine.tracing.adapters import LinenAdapter, NnxAdapter, parameters_of
from paradnn.engine.tracing.plugins import is_nnx, load_plugin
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
    tokens: int | None = None
    # Whether inference carries `state` from step to step.
    writes_cache: bool = False
    # Given the inputs, the rows that they look up, by the name of a table among `params`.
    touched_rows: Callable[[Tree], dict[str, jax.Array]] | None = None
    # Where inference has narrowed `params`, what the family itself declares.
    master_params: Tree | None = None
    # A tree like `params` of the `Normal` that each is drawn from, if all of them say so.
    distributions: Tree | None = None
    # The places, among the leaves of `params`, of those that training gives no gradient.
    frozen: frozenset[int] = frozenset()

    @property
    def looked_up_rows(self) -> dict[str, jax.ShapeDtypeStruct]:
        """The shapes of what `touched_rows` gives."""
        return jax.eval_shape(self.touched_rows, self.inputs) if self.touched_rows else {}

    @property
    def labels(self) -> jax.ShapeDtypeStruct:
        """One for each row of logits."""
        return jax.ShapeDtypeStruct(jax.tree.leaves(self.outputs)[0].shape[:-1], jnp.int32)

    @property
    def param_count(self) -> int:
        return sum(math.prod(leaf.shape) for leaf in jax.tree.leaves(self.params))


def build_model(variant: Variant, module_class: Any = None) -> Model:
    """`module_class` stands in for the variant's family, and is written like a built-in one."""
    if reason := why_no_model(variant):
        raise Failure(Cause.INVALID, reason)
    dtype = jnp.dtype(number_format(variant["dtype"]).name)
    plugin = variant.plugin
    family: Any = module_class or (
        load_plugin(plugin) if plugin else pkgutil.resolve_name(FAMILIES[variant.family].module)
    )
    arguments = public_names(variant.own_axes)
    if plugin is None or plugin.takes_dtype:
        arguments["dtype"] = dtype
    if plugin is None and hasattr(family, "replicas"):
        arguments["replicas"] = variant.replicas
    mode = variant["mode"]
    training = mode == "train"
    if plugin and is_nnx(family):
        adapter: LinenAdapter | NnxAdapter = NnxAdapter(family, arguments, mode)
    else:
        adapter = LinenAdapter(family(**arguments), mode, random=plugin is not None)
    module, batch = adapter.module, variant["batch_size"]
    # As in Flax's own attention, whole sequences give the cache its size, and a step takes a token.
    has_decode_inputs = mode == "decode" and hasattr(module, "decode_inputs")

    def as_stored(params: Tree) -> Tree:
        """Inference holds its weights in its dtype, as a server does."""
        if training or dtype == jnp.float32:
            return params
        return jax.tree.map(lambda x: x.astype(dtype) if x.dtype == jnp.float32 else x, params)

    def initialise_stored() -> tuple[Tree, Tree, Tree]:
        _, params, state, inputs = initialise()
        return as_stored(params), state, inputs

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
    loss = _own_loss(module)
    _check_shapes(variant, inputs, outputs, needs_logits=training and loss is None)
    masters = None
    if not training and dtype != jnp.float32:
        masters, params = params, jax.eval_shape(as_stored, params)
    if plugin and (masters is not None or mode == "decode"):
        # A layer without a dtype takes that of its weights, so the outputs may narrow too.
        try:
            outputs = jax.eval_shape(adapter.apply, params, state, inputs)[0]
        except TypeError as error:
            if masters is None or "dtype" not in str(error):
                raise
            detail = f"its weights are {dtype}, but not all else is. Pass dtype to every layer"
            raise Failure(Cause.INVALID, f"{detail} ({error})") from None
    built_in = variant.built_in
    return Model(
        apply=adapter.apply,
        initialise=initialise_stored,
        training=training,
        params=params,
        state=state,
        inputs=inputs,
        outputs=outputs,
        loss=loss,
        stated_flops=_stated(module, "flops", batch),
        stated_bytes=_stated(module, "bytes", batch),
        tokens=batch if has_decode_inputs else _stated(module, "tokens", batch),
        writes_cache=mode == "decode" or bool(built_in and built_in.has_cache and not training),
        touched_rows=getattr(module, "touched_rows", None) if built_in else None,
        master_params=masters,
        distributions=None if plugin else adapter.distributions,
    )


def _in_dtype(inputs: Tree, dtype: Any) -> Tree:
    return jax.tree.map(
        lambda x: x.astype(dtype) if jnp.issubdtype(x.dtype, jnp.floating) else x,
        jax.tree.map(jnp.asarray, inputs),
    )


def _stated(module: Any, name: str, batch_size: int) -> int | None:
    """What a family's method says of a forward pass."""
    method = getattr(module, name, None)
    if name == "flops":
        return int(method(batch_size)) if callable(method) else None
    # A family may have a method `tokens` or `bytes` for a purpose of its own.
    with suppress(Exception):
        if inspect.ismethod(method) and jnp.ndim(number := method(batch_size)) == 0:
            return int(number)
    return None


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


def _own_loss(module: Any) -> Callable[[Tree, Tree, jax.Array], jax.Array] | None:
    method = getattr(module, "loss", None)
    if not callable(method):
        return None
    others = parameters_of(method)[1:]

    def loss(outputs: Tree, inputs: Tree, labels: jax.Array) -> jax.Array:
        if others == ["labels"]:
            extra = (labels,)
        else:
            extra = (inputs,) if len(others) == 1 else tuple(inputs) if others else ()
        return jnp.mean(jnp.asarray(method(outputs, *extra), jnp.float32))

    return loss
