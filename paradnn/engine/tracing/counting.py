"""A model's operations and costs, from the jaxpr of its forward pass."""

import hashlib
import math
import re
from dataclasses import replace
from typing import Any, NamedTuple

import jax

from paradnn.costs.operations import (
    Activation,
    Array,
    ForwardPass,
    HeldArrays,
    Kind,
    Operation,
    grouped,
)
from paradnn.costs.quantization import quantized_pass
from paradnn.costs.step import Execution, Work, step_work
from paradnn.costs.totals import Costs, total_costs
from paradnn.engine.tracing.dependencies import Dependencies
from paradnn.engine.tracing.fusion import fuse
from paradnn.engine.tracing.graph import Graph
from paradnn.engine.tracing.held import frozen_params, held_arrays, idle_experts
from paradnn.engine.tracing.matmuls import matmul_shape
from paradnn.engine.tracing.model import Model, Tree
from paradnn.number_formats import HALF_DTYPES
from paradnn.protocol import Failure, StepInfo
from paradnn.spec.variant import Variant
from paradnn.store.records import Cause

# A model may keep a small part, such as its output layer, in another precision.
MOST_MISMATCHED_SHARE = 0.5
_WELL_FUSED = Execution()


class Count:
    """`forward` is None if the model does work whose amount its jaxpr does not show.

    `dense_weights` has the places, among the parameters' leaves, of the dense layers' matrices,
    each with the dimension that is summed over. `frozen` are the places of the floating-point
    parameters that training gives no gradient.
    """

    def __init__(self, variant: Variant, model: Model) -> None:
        self._variant, self._model = variant, model
        closed, results = _forward_jaxpr(model)
        trees = {"param": model.params, "state": model.state}
        roles = [role for role, tree in trees.items() for _ in jax.tree.leaves(tree)]
        roles += ["input"] * (len(closed.jaxpr.invars) - len(roles))
        traced = _operations(closed, roles, results)
        operations, unknown = _in_its_dtype(variant, model, traced.operations), traced.unknown
        dense_share = traced.dense_share
        self.dense_weights = traced.dense_weights | dict.fromkeys(idle_experts(model), 1)
        self.frozen = frozen_params(model, traced.untrained) if model.training else frozenset()
        if variant["quantization"] != "none" and dense_share <= 1 - MOST_MISMATCHED_SHARE:
            detail = (
                f"only {dense_share:.0%} of its matmuls' work on weights can be quantized. That "
                "takes a matmul by one floating-point parameter, as it is stored"
            )
            raise Failure(Cause.INVALID, detail)
        self._digest = _model_digest(model, closed, self.frozen) if variant.plugin else None
        if model.training and model.loss is None:
            logits = Array(model.outputs.size, 8 * model.outputs.dtype.itemsize)
            operations.append(Operation(Kind.REDUCTION, (logits,), layer="loss"))
        self._note = f"FLOPs are unknown: {unknown}" if unknown else None
        self._has_bytes = not unknown or model.stated_bytes is not None
        self.forward: ForwardPass | None = None
        if unknown and model.stated_flops is not None:
            self._note, operations = "FLOPs as stated", [_stated_matmul(model.stated_flops)]
        elif unknown:
            return
        held = grouped(held_arrays(model, self.dense_weights, self.frozen, traced.written))
        forward = quantized_pass(_forward_pass(model, held, operations), variant)
        if model.stated_bytes is not None:
            forward = forward._replace(
                operations=_with_bytes(forward.operations, model.stated_bytes)
            )
        self.forward = forward

    def info(self, execution: Execution = _WELL_FUSED) -> StepInfo:
        tokens = self._model.tokens
        costs = Costs(self._model.param_count, tokens=tokens and tokens * self._variant.passes)
        if self.forward:
            costs = total_costs(self._variant, self.forward, execution)
            if self._note:
                costs = replace(costs, products=None, activations=None)
            if not self._has_bytes:
                costs = replace(costs, bytes=None, work=())
        return StepInfo(costs, self._note, self._digest)

    def work(self, execution: Execution) -> list[Work]:
        """Operation by operation, with their layers."""
        if self.forward is None or not self._has_bytes:
            return []
        return step_work(self._variant, self.forward, execution)


def count_costs(variant: Variant, model: Model) -> StepInfo:
    return Count(variant, model).info()


def _forward_pass(
    model: Model, held: tuple[HeldArrays, ...], operations: list[Operation]
) -> ForwardPass:
    stack = model.params.get("stack") if isinstance(model.params, dict) else None
    touched = model.looked_up_rows.items()
    return ForwardPass(
        held,
        operations,
        model.tokens,
        touched_elements=sum(ids.size * model.params[name].shape[1] for name, ids in touched),
        stacked_params=sum(leaf.size for leaf in jax.tree.leaves(stack)),
    )


def _forward_jaxpr(model: Model) -> tuple[Any, int]:
    """The forward pass with any loss of the family's own, and how many outputs are not state."""
    own_loss = model.loss if model.training else None

    def forward(params: Tree, state: Tree, inputs: Tree, labels: Tree) -> tuple[Tree, Tree]:
        outputs, state = model.apply(params, state, inputs)
        return own_loss(outputs, inputs, labels) if own_loss else outputs, state

    closed, shapes = jax.make_jaxpr(forward, return_shape=True)(
        model.params, model.state, model.inputs, model.labels if own_loss else None
    )
    return closed, len(jax.tree.leaves(shapes[0]))


class _Traced(NamedTuple):
    operations: list[Operation]
    # Why those are not the whole of the work, if they are not.
    unknown: str | None
    dense_weights: dict[int, int]
    # Of the multiply-adds of matmuls by weights, the share that those do.
    dense_share: float
    # The places, among the arguments, of the parameters that no gradient seems to reach, and of
    # the state that the pass changes.
    untrained: frozenset[int]
    written: frozenset[int]


def _operations(closed: Any, roles: list[str], results: int) -> _Traced:
    graph = Graph(closed, roles, _branch_cost)
    dependencies = Dependencies(graph, results)
    unknown = next((node.unknown for node in dependencies.nodes if node.unknown), None)
    dense = {dependencies.dense_weight(node): node for node in dependencies.nodes}
    arguments = list(enumerate(graph.nodes[: len(roles)]))
    places = {n: dependencies.summed_dimension(dense[w]) for n, w in arguments if w in dense}
    by_weights = filter(dependencies.multiplies_weights, dependencies.nodes)
    total = sum(math.prod(matmul_shape(node)) * node.repeats for node in by_weights)
    operations = fuse(graph, dependencies, results)
    in_dense = sum(op.multiply_adds * op.repeats for op in operations if op.is_dense)
    params = ((place, node) for place, node in arguments if node.name == "param")
    untrained = frozenset(n for n, node in params if not dependencies.has_gradient(node, node))
    kept = set(graph.outputs[results:])
    written = frozenset(n for n, node in arguments if node.name == "state" and node not in kept)
    return _Traced(operations, unknown, places, in_dense / max(total, 1), untrained, written)


def _branch_cost(branch: Any) -> object:
    roles = ["param"] * len(branch.invars)
    operations, unknown, *_ = _operations(branch, roles, len(branch.outvars))
    work = [(op.multiply_adds * op.repeats, op.operands) for op in operations]
    backward = sum(amount * array.has_gradient for amount, arrays in work for array in arrays)
    return unknown, sum(amount for amount, _ in work), backward


def _stated_matmul(flops: int) -> Operation:
    """With a gradient for both operands, training counts it three times."""
    nothing = Array(0, 8)
    return Operation(Kind.MATMUL, (nothing, nothing), (nothing,), shape=(1, 1, 1, flops // 2))


def _with_bytes(operations: list[Operation], stated: int) -> list[Operation]:
    """The matmuls alone, with the stated bytes shared among them by their FLOPs."""
    matmuls = [op for op in operations if op.multiply_adds] or [_stated_matmul(0)]
    weights = [max(op.multiply_adds * op.repeats, 1) for op in matmuls]
    total, found = sum(weights), []
    for operation, weight in zip(matmuls, weights, strict=True):
        share = round(stated * weight / total / operation.repeats)
        operands = tuple(Array(0, 8, array.has_gradient) for array in operation.operands)
        operands = (operands[0]._replace(elements=share), *operands[1:])
        results = (Array(operation.results[0].elements, 0),)
        found.append(
            operation._replace(operands=operands, results=results, activation=Activation.NONE)
        )
    return found


def _in_its_dtype(variant: Variant, model: Model, operations: list[Operation]) -> list[Operation]:
    """A model that ignores its dtype would be recorded under a precision that never ran.

    One may multiply in 16 bits with narrow weights that it brings itself, which sets its peak.
    """
    own = {leaf.dtype.name for leaf in jax.tree.leaves(model.master_params or model.params)}
    if any("int" in name or "float8" in name for name in own):
        own.update(HALF_DTYPES)
    own = own.intersection(HALF_DTYPES) if variant["dtype"] in ("auto", "float32") else set()
    operations = [op._replace(precision=op.dtype) if op.dtype in own else op for op in operations]
    total = mismatched = 0
    for operation in operations:
        total += (amount := operation.multiply_adds * operation.repeats)
        is_own = operation.dtype in own or operation.precision in ("int8", "fp8")
        mismatched += 0 if is_own or operation.dtype == variant["dtype"] else amount
    if variant["dtype"] != "auto" and mismatched > MOST_MISMATCHED_SHARE * total:
        detail = (
            f"{mismatched / total:.0%} of its FLOPs are not in {variant['dtype']}. "
            "Give the family a dtype field, and pass that to every layer"
        )
        raise Failure(Cause.INVALID, detail)
    return operations


def _model_digest(model: Model, closed: Any, frozen: frozenset[int]) -> str:
    """It follows the computation alone, so a comment or a renamed variable does not change it."""
    if model.master_params is not None:
        # Of float32 weights, so that it is the same whatever inference stores them in.
        closed = _forward_jaxpr(replace(model, params=model.master_params))[0]
    text = re.sub(r"0x[0-9a-f]+|(name|name_and_src_info)=.*| at \S+:\d+", "", str(closed.jaxpr))
    text += f"frozen {sorted(frozen)}" if frozen else ""
    return hashlib.sha256("".join(text.split()).encode()).hexdigest()[:16]
