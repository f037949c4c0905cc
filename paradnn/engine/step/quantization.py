"""Eight-bit dense layers for any model, by running its jaxpr with other matmuls.

A weight has one scale, so any view of it is the same view of its 8-bit values. Activations are
scaled as they come: by row for int8, and as a whole for fp8, which is what cuBLAS takes.
"""

from collections.abc import Collection, Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.core import Literal

from paradnn.engine.tracing.dependencies import WEIGHT_VIEWS
from paradnn.engine.tracing.graph import has_matmul
from paradnn.engine.tracing.jaxprs import bodies_of, jaxpr_of, scan_layout, variables
from paradnn.engine.tracing.model import Model, Tree
from paradnn.families.initialisers import Normal
from paradnn.number_formats import QUANTIZATIONS
from paradnn.protocol import Failure
from paradnn.store.records import Cause

# Each format's dtype, and its largest value.
STORAGE = {"int8": (jnp.int8, 127.0), "fp8": (jnp.float8_e4m3fn, 448.0)}
# No value that the engine draws for a weight lies further from 0 than this many deviations.
LARGEST_DEVIATIONS = 5.5


class Quantized(NamedTuple):
    """It stands for `values * scale`."""

    values: Any
    scale: Any


def quantize(x: jax.Array, format: str, axes: Sequence[int] | None = None) -> Quantized:
    """With `axes`, the scale is shared along those alone, and lacks them."""
    dtype, largest = STORAGE[format]
    x = x.astype(jnp.float32)
    scale = jnp.maximum(jnp.abs(x).max(axes, keepdims=True), 1e-30) / largest
    values = jnp.round(x / scale) if format == "int8" else jnp.clip(x / scale, -largest, largest)
    return Quantized(values.astype(dtype), scale.squeeze(axes and tuple(axes)))


def quantized(model: Model, quantization: str, dense_weights: Collection[int]) -> Model:
    """`dense_weights` are the places of the parameters to narrow, among the leaves."""
    storage, matmul = QUANTIZATIONS[quantization]
    layout: Any = jax.tree.structure(model.params)

    def replaced(function: Any, tree: Tree) -> Tree:
        leaves = enumerate(jax.tree.leaves(tree))
        return layout.unflatten([function(x) if n in dense_weights else x for n, x in leaves])

    def narrowed(params: Tree) -> Tree:
        return replaced(lambda weight: quantize(weight, storage), params)

    def drawn(normal: Normal) -> Quantized:
        deviation = STORAGE[storage][1] / LARGEST_DEVIATIONS
        return Quantized(Normal(deviation**2), Normal(0, mean=normal.variance**0.5 / deviation))

    def apply(params: Tree, state: Tree, inputs: Tree) -> tuple[Tree, Tree]:
        closed, shapes = jax.make_jaxpr(model.apply, return_shape=True)(model.params, state, inputs)
        arguments = [*layout.flatten_up_to(params), *jax.tree.leaves((state, inputs))]
        results = _Interpreter(matmul).run(closed, arguments)
        outputs, state = jax.tree.unflatten(jax.tree.structure(shapes), results)
        return outputs, state

    distributions = model.distributions and replaced(drawn, model.distributions)
    return model.with_params(narrowed, apply=apply, distributions=distributions)


def _plain(value: Any, variable: Any) -> Any:
    """`value` as the array that `variable` would have held."""
    if not isinstance(value, Quantized):
        return value
    return (value.values.astype(jnp.float32) * value.scale).astype(variable.aval.dtype)


class _Interpreter:
    """`matmul` is the format to multiply in, or None for the activations' own."""

    def __init__(self, matmul: str | None) -> None:
        self._format = matmul

    def run(self, closed: Any, arguments: Sequence[Any], keep_narrow: bool = False) -> list[Any]:
        jaxpr = getattr(closed, "jaxpr", closed)
        known = dict(zip(jaxpr.constvars, getattr(closed, "consts", ()), strict=True))
        known |= dict(zip(jaxpr.invars, arguments, strict=True))

        def read(atom: Any) -> Any:
            return atom.val if isinstance(atom, Literal) else known[atom]

        for equation in jaxpr.eqns:
            scope = str(equation.source_info.name_stack)
            with jax.named_scope(scope) if scope else nullcontext():
                results = self._equation(equation, list(map(read, equation.invars)))
            known.update(zip(equation.outvars, results, strict=True))
        return [read(var) if keep_narrow else _plain(read(var), var) for var in jaxpr.outvars]

    def _equation(self, equation: Any, operands: list[Any]) -> list[Any]:
        name, bodies = equation.primitive.name, bodies_of(equation)
        if not any(isinstance(operand, Quantized) for operand in operands):
            return _evaluate(equation, operands)
        if name == "convert_element_type":
            return operands
        if name in WEIGHT_VIEWS:
            values, scale = operands[0]
            return [Quantized(part, scale) for part in _evaluate(equation, [values, *operands[1:]])]
        if name == "dot_general":
            return [self._matmul(equation, operands)]
        body = equation.params.get("jaxpr") or equation.params.get("call_jaxpr")
        if name == "scan":
            return self._scan(equation, body, operands)
        if body is not None and name != "shard_map":
            return self.run(body, operands, keep_narrow=True)
        if any(map(has_matmul, bodies)):
            raise Failure(Cause.INVALID, f"a dense layer inside a {name} cannot be quantized")
        return _evaluate(equation, list(map(_plain, operands, equation.invars)))

    def _matmul(self, equation: Any, operands: list[Any]) -> jax.Array:
        side = int(isinstance(operands[1], Quantized))
        weight, x = operands[side], _plain(operands[1 - side], equation.invars[1 - side])
        dimensions, dtype = equation.params["dimension_numbers"], equation.outvars[0].aval.dtype

        def multiply(x: jax.Array, values: jax.Array, sums: Any) -> jax.Array:
            pair = (x, values) if side else (values, x)
            return lax.dot_general(*pair, dimensions, preferred_element_type=sums)

        if self._format is None:
            result = multiply(x, weight.values.astype(x.dtype), jnp.float32) * weight.scale
        elif self._format == "fp8":
            values, scale = quantize(x, "fp8")
            result = multiply(values, weight.values, jnp.float32) * (scale * weight.scale)
        else:
            inner, batch = (axes[1 - side] for axes in dimensions)
            values, scale = quantize(x, "int8", inner)
            sums = multiply(values, weight.values, jnp.int32)
            # A result has the batch's dimensions, then the left's others, and then the right's.
            kept = [axis for axis in range(x.ndim) if axis not in inner]
            free = [axis for axis in kept if axis not in batch]
            scale = scale.transpose([kept.index(axis) for axis in (*batch, *free)])
            first = len(batch) if side else sums.ndim - len(free)
            places = (*range(len(batch)), *range(first, first + len(free)))
            result = sums * lax.broadcast_in_dim(scale * weight.scale, sums.shape, places)
        narrowed: jax.Array = result.astype(dtype)
        return narrowed

    def _scan(self, equation: Any, body: Any, operands: list[Any]) -> list[Any]:
        constants, states = scan_layout(equation)
        end, params = constants + states, equation.params
        first = list(map(_plain, operands[constants:end], equation.invars[constants:end]))
        sequences = operands[end:]

        def advance(state: list[Any], slices: list[Any]) -> tuple[list[Any], list[Any]]:
            slices = [
                Quantized(part, whole.scale) if isinstance(whole, Quantized) else part
                for part, whole in zip(slices, sequences, strict=True)
            ]
            results = self.run(body, [*operands[:constants], *state, *slices])
            return results[:states], results[states:]

        arrays = [each.values if isinstance(each, Quantized) else each for each in sequences]
        last, stacked = lax.scan(
            advance, first, arrays, params["length"], params["reverse"], params["unroll"]
        )
        return [*last, *stacked]


def _evaluate(equation: Any, operands: list[Any]) -> list[Any]:
    """Whatever JAX would do for it."""
    if bodies_of(equation):
        given = dict(zip(map(id, equation.invars), operands, strict=True))
        inputs = list(dict.fromkeys(variables(equation.invars)))
        alone = jaxpr_of(inputs, equation.outvars, [equation])
        return list(jax.core.eval_jaxpr(alone, (), *(given[id(var)] for var in inputs)))
    params = equation.params
    if params.get("fill_value") is not None and operands[0].dtype == jnp.int8:
        # A gather fills what is out of range with NaN, which an integer cannot hold.
        params = {**params, "fill_value": 0}
    results = equation.primitive.bind(*operands, **params)
    return list(results) if equation.primitive.multiple_results else [results]
