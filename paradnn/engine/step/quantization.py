"""Narrow dense layers for any model, by running its jaxpr with other matmuls.

An 8-bit weight has one scale, so any view of it is the same view of its 8-bit values.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.core import Literal

from paradnn.engine.step.narrow_matmuls import multiply
from paradnn.engine.step.narrow_weights import Quantized, distribution_of, quantize_weight
from paradnn.engine.tracing.dependencies import WEIGHT_VIEWS
from paradnn.engine.tracing.graph import MATMULS
from paradnn.engine.tracing.jaxprs import bodies_of, contains, jaxpr_of, scan_layout, variables
from paradnn.engine.tracing.model import Model, Tree, map_by_place
from paradnn.number_formats import QUANTIZATIONS
from paradnn.protocol import Failure
from paradnn.spec.variant import Variant
from paradnn.store.records import Cause


def quantized(model: Model, variant: Variant, dense_weights: Mapping[int, int]) -> Model:
    """`dense_weights` has the places, among the leaves, of the parameters to narrow.

    With each is the dimension that its matmul sums over.
    """
    scheme = QUANTIZATIONS[variant["quantization"]]
    layout: Any = jax.tree.structure(model.params)

    def on_dense(function: Callable[[Any, int], Quantized], tree: Tree) -> Tree:
        return map_by_place(
            lambda place, x: function(x, dense_weights[place]) if place in dense_weights else x,
            tree,
        )

    narrowed = partial(on_dense, partial(quantize_weight, scheme, variant.tensor_devices))

    def apply(params: Tree, state: Tree, inputs: Tree) -> tuple[Tree, Tree]:
        closed, shapes = jax.make_jaxpr(model.apply, return_shape=True)(model.params, state, inputs)
        arguments = [*layout.flatten_up_to(params), *jax.tree.leaves((state, inputs))]
        results = _Interpreter(variant).run(closed, arguments)
        outputs, state = jax.tree.unflatten(jax.tree.structure(shapes), results)
        return outputs, state

    distributions = model.distributions and on_dense(
        lambda normal, _: distribution_of(scheme, normal), model.distributions
    )
    is_frozen = [place in model.frozen for place in range(layout.num_leaves)]
    is_frozen = jax.tree.leaves(on_dense(lambda *_: Quantized(True, True), is_frozen))
    frozen = frozenset(place for place, each in enumerate(is_frozen) if each)
    return model.with_params(narrowed, apply=apply, distributions=distributions, frozen=frozen)


def _plain(value: Any, variable: Any) -> Any:
    """`value` as the array that `variable` would have held."""
    return value.widened(variable.aval.dtype) if isinstance(value, Quantized) else value


class _Interpreter:
    def __init__(self, variant: Variant) -> None:
        self._variant = variant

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
        name = equation.primitive.name
        if not any(isinstance(operand, Quantized) for operand in operands):
            return _evaluate(equation, operands)
        if name in ("convert_element_type", "stop_gradient"):
            return operands
        if name in WEIGHT_VIEWS and not operands[0].has_groups:
            values, scale = operands[0]
            return [Quantized(part, scale) for part in _evaluate(equation, [values, *operands[1:]])]
        if name == "transpose":
            return [Quantized(*(_evaluate(equation, [part])[0] for part in operands[0]))]
        if name == "dot_general" or name.startswith("ragged_dot"):
            return [self._matmul(equation, operands)]
        body = equation.params.get("jaxpr") or equation.params.get("call_jaxpr")
        if name == "scan":
            return self._scan(equation, body, operands)
        if body is not None and name != "shard_map":
            return self.run(body, operands, keep_narrow=True)
        if contains(equation, MATMULS):
            raise Failure(Cause.INVALID, f"a dense layer inside a {name} cannot be quantized")
        return _evaluate(equation, list(map(_plain, operands, equation.invars)))

    def _matmul(self, equation: Any, operands: list[Any]) -> jax.Array:
        side = int(isinstance(operands[1], Quantized))
        x = _plain(operands[1 - side], equation.invars[1 - side])
        matmul = partial(multiply, equation, side, self._variant)
        # The backward pass widens the weight again, or every layer's wide copy would be kept.
        run: Any = jax.checkpoint(matmul) if self._variant["mode"] == "train" else matmul
        result: jax.Array = run(x, operands[side], *operands[2:])
        return result

    def _scan(self, equation: Any, body: Any, operands: list[Any]) -> list[Any]:
        constants, states = scan_layout(equation)
        end, params = constants + states, equation.params
        first = list(map(_plain, operands[constants:end], equation.invars[constants:end]))
        sequences = operands[end:]

        def advance(state: list[Any], slices: list[Any]) -> tuple[list[Any], list[Any]]:
            slices = [
                Quantized(part, whole.scale) if _has_one_scale(whole) else part
                for part, whole in zip(slices, sequences, strict=True)
            ]
            results = self.run(body, [*operands[:constants], *state, *slices])
            return results[:states], results[states:]

        arrays = [each.values if _has_one_scale(each) else each for each in sequences]
        last, stacked = lax.scan(
            advance, first, arrays, params["length"], params["reverse"], params["unroll"]
        )
        return [*last, *stacked]


def _has_one_scale(value: Any) -> bool:
    return isinstance(value, Quantized) and not value.has_groups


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
