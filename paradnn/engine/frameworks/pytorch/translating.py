"""Running an exported graph in JAX.

An array may hold its tensor's dimensions in another order, and is only transposed where an
operation needs that. So images keep their channels last from one convolution to the next.
"""

import itertools
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from paradnn.engine.frameworks.pytorch import operations
from paradnn.engine.frameworks.pytorch.graph import Call, Graph, Name, TensorType, known_as
from paradnn.engine.frameworks.pytorch.layers import LAYERS, Order
from paradnn.protocol import Failure
from paradnn.store.records import Cause

KNOWN = frozenset(
    {"permute", *LAYERS, *operations.POINTWISE, *operations.ALONG_DIMENSIONS}
    | {*operations.OTHERS, *operations.TO_SHAPE, *operations.RANDOM}
)


class Tensor(NamedTuple):
    """`array` is what PyTorch would call `tensor.permute(order)`."""

    array: Any
    order: Order

    @classmethod
    def plain(cls, array: Any) -> "Tensor":
        return cls(array, tuple(range(array.ndim)))

    @property
    def is_plain(self) -> bool:
        return self.order == tuple(sorted(self.order))

    def laid_out(self, order: Order | None = None) -> Any:
        """In `order`, which may have more dimensions to broadcast over, or else as in PyTorch."""
        order = tuple(sorted(self.order)) if order is None else order
        if order == self.order or not self.order:
            return self.array
        added = len(order) - len(self.order)
        own = (*range(added), *(added + dimension for dimension in self.order))
        array = self.array.reshape((1,) * added + self.array.shape) if added else self.array
        return array.transpose([own.index(dimension) for dimension in order])


def names_in(value: Any) -> Iterator[Name]:
    return (leaf for leaf in jax.tree.leaves(value) if isinstance(leaf, Name))


def stored_orders(graph: Graph) -> dict[Name, Order]:
    """For each parameter, the order that its layers take, if all of its users agree."""
    wanted: dict[Name, set[Order]] = {name: set() for name in graph.parameters}
    for call in graph.calls:
        orders = LAYERS[call.operation].orders if call.operation in LAYERS else {}
        for argument, value in call.arguments.items():
            for name in filter(wanted.__contains__, names_in(value)):
                rank = len(graph.parameters[name].shape)
                wanted[name].add(tuple(orders.get(argument, range)(rank)))
    return {
        name: orders.pop() if len(orders) == 1 else tuple(range(len(graph.parameters[name].shape)))
        for name, orders in wanted.items()
    }


def evaluate(
    calls: list[Call], given: Mapping[Name, Tensor], dtype: Any, key: Any = None
) -> dict[Name, Tensor]:
    """Every tensor of the graph. Matmuls run in `dtype`, as under PyTorch's autocast."""
    tensors = dict(given)
    keys = (jax.random.fold_in(key, number) for number in itertools.count())
    for call in calls:
        path = call.module.partition(" ")[0].replace(".", "/")
        try:
            with jax.named_scope(f"Model/{path}" if "the model" not in call.module else "Model"):
                tensors.update(
                    zip(call.results, _results(call, tensors, dtype, keys), strict=False)
                )
        except (NotImplementedError, TypeError, ValueError, KeyError, IndexError) as error:
            reason = str(error).partition("\n")[0]
            detail = f"{call.module} uses aten.{call.operation} in a way that paradnn cannot"
            raise Failure(Cause.MODEL_ERROR, f"{detail} translate to JAX: {reason}") from None
    return tensors


def _results(
    call: Call, tensors: Mapping[Name, Tensor], dtype: Any, keys: Iterator[Any]
) -> list[Tensor]:
    name = known_as(call.operation, KNOWN)
    assert name is not None, "exporting refuses any other operation"
    arguments, (first, *_) = call.arguments, call.results.values()
    operands = [tensors[each] for each in names_in(list(arguments.values()))]
    if name == "permute":
        dimensions = [each % len(first.shape) for each in arguments["dims"]]
        return [Tensor(operands[0].array, tuple(map(dimensions.index, operands[0].order)))]

    def arrays(value: Any, order_for: Any = None, cast: Any = None) -> Any:
        if isinstance(value, list):
            return [arrays(each, order_for, cast) for each in value]
        if not isinstance(value, Name):
            return value
        array = tensors[value].laid_out(order_for and order_for(len(tensors[value].order)))
        return array.astype(cast) if cast and _is_floating(array) else array

    if name in LAYERS:
        function, orders, multiplies = LAYERS[name]
        given = [
            arrays(value, orders.get(argument), dtype if multiplies else None)
            for argument, value in arguments.items()
        ]
        of_first = orders.get(next(iter(arguments)))
        return _typed(
            call, function(*given, **call.options), of_first and of_first(len(first.shape))
        )

    order = _shared_order(name, operands, first)
    if order and name in operations.ALONG_DIMENSIONS:
        arguments = _reordered(arguments, order)
    cast = jnp.float32 if name in operations.IN_FLOAT32 else None
    given = arrays(list(arguments.values()), order and (lambda _: order), cast)
    shape = tuple(first.shape[dimension] for dimension in order) if order else first.shape
    if name in operations.RANDOM:
        found = operations.RANDOM[name](next(keys), shape, *given, **call.options)
    elif name in operations.TO_SHAPE:
        found = operations.TO_SHAPE[name](shape, *given, **call.options)
    else:
        tables = operations.POINTWISE, operations.ALONG_DIMENSIONS, operations.OTHERS
        found = next(table[name] for table in tables if name in table)(*given, **call.options)
    return _typed(call, found, order)


def _shared_order(name: str, operands: list[Tensor], result: TensorType) -> Order | None:
    """That of the first operand with an order of its own, if the operation works in any."""
    alike = [each for each in operands if len(each.order) == len(result.shape)]
    is_pointwise = name in operations.POINTWISE or name == "native_dropout"
    if is_pointwise or (name in operations.ALONG_DIMENSIONS and len(alike) == len(operands)):
        return next((each.order for each in alike if not each.is_plain), None)
    return None


def _reordered(arguments: dict[str, Any], order: Order) -> dict[str, Any]:
    """The same arguments, for arrays in that order."""
    changed = {
        name: jax.tree.map(lambda dimension: order.index(dimension % len(order)), arguments[name])
        for name in arguments.keys() & {"dim", "dims"}
    }
    if "pad" in arguments:
        pad = [*arguments["pad"], *[0] * 2 * len(order)]
        starts = (2 * (len(order) - 1 - dimension) for dimension in reversed(order))
        changed["pad"] = [amount for start in starts for amount in pad[start : start + 2]]
    return arguments | changed


def _typed(call: Call, found: Any, order: Order | None) -> list[Tensor]:
    """Each result is checked against the shape that PyTorch gives it."""
    tensors = []
    parts = found if isinstance(found, list | tuple) else [found]
    for array, wanted in zip(parts, call.results.values(), strict=False):
        if array is None:
            tensors.append(Tensor(None, ()))
            continue
        own = order if order and len(order) == len(wanted.shape) else range(len(wanted.shape))
        shape = tuple(wanted.shape[dimension] for dimension in own)
        if call.operation == "lstm.input":
            # PyTorch 2.11 declares one more dimension of the last states, which exporting drops.
            array = array.reshape(shape)
        if array.shape != shape:
            raise ValueError(f"its result has the shape {array.shape} and not {shape}")
        if not (wanted.is_floating and _is_floating(array)):
            array = jnp.asarray(array).astype(jax.dtypes.canonicalize_dtype(wanted.dtype))
        tensors.append(Tensor(array, tuple(own)))
    return tensors


def _is_floating(array: Any) -> bool:
    return bool(jnp.issubdtype(array.dtype, jnp.floating))
