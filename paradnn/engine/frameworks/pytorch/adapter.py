"""A PyTorch family as a `Model`."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from paradnn.engine.frameworks import weights
from paradnn.engine.frameworks.conventions import arguments_of, require_no_decoding
from paradnn.engine.frameworks.losses import loss_of_any_outputs
from paradnn.engine.frameworks.pytorch import process
from paradnn.engine.frameworks.pytorch.graph import Graph, Name, TensorType
from paradnn.engine.frameworks.pytorch.masks import needed_for, without_plain_masks
from paradnn.engine.frameworks.pytorch.translating import KNOWN, Tensor, evaluate, stored_orders
from paradnn.engine.tracing.model import Model, Tree
from paradnn.number_formats import number_format
from paradnn.spec.variant import Variant

KEPT_GRAPHS = 4
_STEPS = "(steps)"
_graphs: dict[object, Graph] = {}


def adapt(variant: Variant) -> Model:
    require_no_decoding(variant)
    assert variant.plugin is not None
    arguments, training = arguments_of(variant), variant["mode"] == "train"
    plugin, batch = variant.plugin, variant["batch_size"]
    # One export serves every dtype and device count.
    key = plugin.source, plugin.digest, repr(arguments), training, batch
    if key not in _graphs:
        exported = process.call("export_family", plugin, arguments, training, batch, KNOWN)
        _graphs[key] = simplified(exported)
        if len(_graphs) > KEPT_GRAPHS:
            del _graphs[next(iter(_graphs))]
    inputs = partial(process.call, "input_values", plugin, arguments, batch)
    return as_model(_graphs[key], jnp.dtype(number_format(variant["dtype"]).name), training, inputs)


def simplified(graph: Graph) -> Graph:
    calls = without_plain_masks(graph.calls, _constants(graph))
    wanted = {*graph.outputs, *graph.updates.values(), *([graph.loss] if graph.loss else [])}
    return graph._replace(calls=needed_for(calls, wanted))


def _constants(graph: Graph) -> dict[Name, Any]:
    """The buffers that hold indices or masks. Any others are state."""

    def is_constant(value: Any) -> bool:
        return value.dtype.kind not in "fc" or (value.ndim > 1 and len(np.unique(value)) == 2)

    unchanged = (item for item in graph.buffers.items() if item[0] not in graph.updates)
    return {name: value for name, value in unchanged if is_constant(value)}


def as_model(graph: Graph, dtype: Any, training: bool, inputs: Callable[[], list[Any]]) -> Model:
    """Weights are stored as JAX's layers take them, so that no step has to transpose them."""
    constants, orders = _constants(graph), stored_orders(graph)
    state = {name.text: value for name, value in graph.buffers.items() if name not in constants}
    state[_STEPS] = np.zeros((), np.uint32)
    types = {name: kind for call in graph.calls for name, kind in call.results.items()}
    types |= graph.inputs | graph.parameters

    def in_dtype(array: Any) -> Any:
        return array.astype(dtype) if jnp.issubdtype(array.dtype, jnp.floating) else array

    def apply(params: Tree, state: Tree, inputs: Tree) -> tuple[Tree, Tree]:
        given = {name: Tensor.plain(jnp.asarray(value)) for name, value in constants.items()}
        given |= {Name(text): Tensor.plain(value) for text, value in state.items()}
        given |= zip(graph.inputs, map(Tensor.plain, inputs), strict=True)
        for name, order in orders.items():
            value = in_dtype(params[name.text])
            given[name] = Tensor(
                jax.lax.stop_gradient(value) if name in graph.frozen else value, order
            )
        key = jax.random.fold_in(jax.random.key(0), state[_STEPS])
        tensors = evaluate(graph.calls, given, dtype, key)
        outputs = [in_dtype(tensors[name].laid_out()) for name in graph.outputs]
        if graph.loss:
            outputs.append(tensors[graph.loss].array.astype(jnp.float32))
        updated = {
            name.text: tensors[new].laid_out().astype(state[name.text].dtype)
            for name, new in graph.updates.items()
        }
        return outputs, state | updated | {_STEPS: state[_STEPS] + 1}

    def distribution(name: Name) -> Any:
        if name in graph.vectors:
            return weights.for_vector(graph.vectors[name])
        return weights.for_matrix(math.prod(graph.parameters[name].shape[1:]))

    params = {
        name.text: _abstract(kind._replace(shape=tuple(kind.shape[n] for n in orders[name])))
        for name, kind in graph.parameters.items()
    }
    outputs = [_abstract(types[name], dtype) for name in graph.outputs]
    return Model(
        apply=apply,
        training=training,
        params=params,
        state={
            text: _abstract(TensorType(value.shape, value.dtype.name))
            for text, value in state.items()
        },
        inputs=[_abstract(kind, dtype) for kind in graph.inputs.values()],
        outputs=[*outputs, _abstract(types[graph.loss])] if graph.loss else outputs,
        loss=(lambda outputs, *_: outputs[-1]) if graph.loss else loss_of_any_outputs,
        distributions={name.text: distribution(name) for name in graph.parameters},
        host_values=lambda: {"state": state, "inputs": inputs()},
        stated_flops=graph.stated.flops,
        stated_bytes=graph.stated.bytes,
        tokens=graph.stated.tokens,
    )


def _abstract(kind: TensorType, floating: Any = jnp.float32) -> jax.ShapeDtypeStruct:
    dtype = floating if kind.is_floating else jax.dtypes.canonicalize_dtype(kind.dtype)
    return jax.ShapeDtypeStruct(kind.shape, dtype)
