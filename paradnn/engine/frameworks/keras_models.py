"""A Keras 3 family as a `Model`, on Keras's JAX backend."""

import inspect
import math
from functools import lru_cache
from typing import Any
from unittest.mock import patch

import jax
import jax.numpy as jnp
import numpy as np

from paradnn.engine.frameworks import weights
from paradnn.engine.frameworks.conventions import arguments_of, require_no_decoding, stated_by
from paradnn.engine.frameworks.loading import load_plugin
from paradnn.engine.frameworks.losses import loss_of_any_outputs, own_loss
from paradnn.engine.tracing.model import Model, Tree
from paradnn.number_formats import number_format
from paradnn.protocol import Failure
from paradnn.spec.plugin import KERAS_APPLICATIONS
from paradnn.spec.variant import Variant
from paradnn.store.records import Cause

# For those of `keras.applications` that take images of any size.
USUAL_IMAGE = (224, 224, 3)
# The weights that batch norm and `Normalization` keep, which are no parameters.
_STATISTICS = ("moving_mean", "moving_variance", "moving_stddev", "mean", "variance")


def adapt(variant: Variant) -> Model:
    require_no_decoding(variant)
    assert variant.plugin is not None
    family, arguments = load_plugin(variant.plugin), arguments_of(variant)
    if is_application := variant.plugin.source.module == KERAS_APPLICATIONS:
        arguments["weights"] = None
    dtype, training = number_format(variant["dtype"]).name, variant["mode"] == "train"
    # Training keeps float32 weights, and inference holds them in its dtype.
    policy = f"mixed_{dtype}" if training and dtype != "float32" else dtype
    model = _built(family, policy, **arguments)
    if is_application and None in model.inputs[0].shape[1:]:
        model = _built(family, policy, **arguments | {"input_shape": USUAL_IMAGE})
    return as_model(model, jnp.dtype(dtype), training, variant["batch_size"])


def _keras() -> Any:
    import keras

    if (backend := keras.config.backend()) != "jax":
        detail = f"this process already runs Keras on {backend}. Measure without --in-process"
        raise Failure(Cause.ERROR, detail)
    return keras


def _weightless(values: Any = None) -> Any:
    """In this scope Keras allocates no variable, and changes none."""
    return _keras().StatelessScope(values, initialize_variables=False)


def _deferring_values() -> Any:
    """That scope refuses a variable that is given its value, such as an optimizer's rate."""
    variable = _keras().Variable
    original = variable.__init__

    def deferred(self: Any, initializer: Any, shape: Any = None, *args: Any, **options: Any) -> Any:
        if callable(initializer) or isinstance(initializer, str):
            return original(self, initializer, shape, *args, **options)
        value = jnp.asarray(initializer)
        options = options if args else {"dtype": value.dtype.name} | options
        return original(self, lambda _, dtype: value.astype(dtype), value.shape, *args, **options)

    return patch.object(variable, "__init__", deferred)


def _call(model: Any, inputs: Tree, **options: Any) -> Tree:
    """A tuple is several arguments if `call` needs several."""
    parameters = list(inspect.signature(model.call).parameters.values())[1:]
    needs_more = any(
        each.default is each.empty and each.kind == each.POSITIONAL_OR_KEYWORD
        for each in parameters
    )
    return model(*inputs, **options) if needs_more else model(inputs, **options)


@lru_cache(maxsize=2, typed=True)
def _built(family: Any, policy: str, /, **arguments: Any) -> Any:
    keras = _keras()
    keras.utils.clear_session(free_memory=False)
    keras.utils.set_random_seed(0)
    # The work of cuDNN's kernels, for attention and for LSTMs, would be hidden from the count.
    keras.config.disable_flash_attention()
    keras.config.set_dtype_policy(policy)
    with _weightless(), _deferring_values():
        model = family(**arguments)
        if not isinstance(model, keras.Model):
            detail = f"{family.__name__} gives a {type(model).__name__}, and not a keras.Model"
            raise Failure(Cause.MODEL_ERROR, detail)
        if not model.built:
            inputs = _inputs(model, 1)
            _call(model, jax.tree.map(lambda x: keras.KerasTensor(x.shape, x.dtype.name), inputs))
    for layer in model._flatten_layers():
        if isinstance(layer, keras.layers.LSTM):
            layer.use_cudnn = False
    return model


def _inputs(model: Any, batch_size: int) -> Tree:
    """The arrays that the method `inputs` gives, or else the shapes of the symbolic inputs."""
    inputs = getattr(model, "inputs", None)
    if callable(inputs):
        return jax.tree.map(np.asarray, inputs(batch_size))
    if not inputs or any(None in each.shape[1:] for each in inputs):
        shapes = [each.shape for each in inputs or ()]
        found = f"its inputs have the shapes {shapes}" if shapes else "its inputs are unknown"
        remedy = "Give keras.Input every size, or add a method inputs(self, batch_size)"
        raise Failure(Cause.MODEL_ERROR, f"{found}. {remedy}")

    def shape_of(symbol: Any) -> jax.ShapeDtypeStruct:
        is_floating = "float" in symbol.dtype and not _is_looked_up(symbol)
        dtype = jnp.float32 if is_floating else bool if symbol.dtype == "bool" else jnp.int32
        return jax.ShapeDtypeStruct((batch_size, *symbol.shape[1:]), dtype)

    is_sequential = isinstance(model, _keras().Sequential)
    return jax.tree.map(shape_of, inputs[0] if is_sequential else model.input)


def _input_values(model: Any, batch_size: int) -> Tree:
    random = np.random.default_rng(0)
    tables = [each.shape[0] for each in model.weights if each.name == "embeddings"]

    def value(like: Any) -> Any:
        if isinstance(like, np.ndarray):
            return like
        if like.dtype == jnp.float32:
            return random.standard_normal(like.shape, np.float32)
        limit = 2 if like.dtype == bool else min(tables, default=2)
        return random.integers(limit, size=like.shape, dtype=like.dtype)

    return jax.tree.map(value, _inputs(model, batch_size))


def _is_looked_up(symbol: Any) -> bool:
    """`keras.Input` is float32 unless told otherwise, even where it holds an embedding's ids."""
    readers = (node.operation for node in symbol._keras_history.operation._outbound_nodes)
    first_weights = [each.weights[0] for each in readers if getattr(each, "weights", None)]
    return any(weight.name == "embeddings" for weight in first_weights)


def as_model(model: Any, dtype: Any, training: bool, batch_size: int) -> Model:
    def is_parameter(variable: Any) -> bool:
        is_statistic = variable.name in _STATISTICS or "float" not in variable.dtype
        return bool(variable.trainable or not is_statistic)

    variables = {f"{place} {each.path}": each for place, each in enumerate(model.variables)}
    owned = {id(each) for each in (*model.trainable_variables, *model.non_trainable_variables)}
    params = {n: v for n, v in variables.items() if is_parameter(v) and id(v) in owned}
    state = {n: v for n, v in variables.items() if not is_parameter(v)}
    trained = {id(each) for each in model.trainable_variables}

    def apply(param_values: Tree, state_values: Tree, inputs: Tree) -> tuple[Tree, Tree]:
        values = [
            (variable, value if id(variable) in trained else jax.lax.stop_gradient(value))
            for name, value in (param_values | state_values).items()
            for variable in [variables[name]]
        ]
        with _weightless(values) as scope, jax.named_scope("Model"):
            outputs = _call(model, inputs, training=training)
        return outputs, {name: scope.get_current_value(each) for name, each in state.items()}

    def initial(variable: Any) -> Any:
        with _weightless():
            return np.asarray(variable.value)

    def distribution(variable: Any) -> Any:
        if variable.ndim < 2:
            return weights.for_vector(initial(variable))
        return weights.for_matrix(_inputs_per_output(variable))

    def in_dtype(x: Any) -> jax.ShapeDtypeStruct:
        own = dtype if x.dtype.kind == "f" else jax.dtypes.canonicalize_dtype(x.dtype)
        return jax.ShapeDtypeStruct(x.shape, own)

    shapes = [
        {name: jax.ShapeDtypeStruct(each.shape, each.dtype) for name, each in part.items()}
        for part in (params, state)
    ]
    inputs = jax.tree.map(in_dtype, _inputs(model, batch_size))
    stated, has_loss = stated_by(model, batch_size), inspect.ismethod(getattr(model, "loss", None))
    return Model(
        apply=apply,
        training=training,
        params=shapes[0],
        state=shapes[1],
        inputs=inputs,
        outputs=jax.eval_shape(apply, *shapes, inputs)[0],
        loss=own_loss(model) if has_loss else loss_of_any_outputs,
        distributions={name: distribution(each) for name, each in params.items()},
        host_values=lambda: {
            "state": {name: initial(each) for name, each in state.items()},
            "inputs": _input_values(model, batch_size),
        },
        stated_flops=stated.flops,
        stated_bytes=stated.bytes,
        tokens=stated.tokens,
    )


def _inputs_per_output(variable: Any) -> int:
    if variable.name == "embeddings":
        return int(variable.shape[-1])
    is_depthwise = variable.ndim > 2 and variable.shape[-1] == 1
    return math.prod(variable.shape[: -2 if is_depthwise else -1])
