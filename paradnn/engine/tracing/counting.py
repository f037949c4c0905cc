"""A model's operations and costs, from the jaxpr of its forward pass."""

import hashlib
import re
from collections import Counter
from dataclasses import replace
from typing import Any

import jax

from paradnn.costs.operations import Array, ForwardPass, Kind, Operation
from paradnn.costs.step import Execution, Work, step_work
from paradnn.costs.totals import Costs, total_costs
from paradnn.engine.tracing.dependencies import Dependencies
from paradnn.engine.tracing.fusion import fuse
from paradnn.engine.tracing.graph import Graph
from paradnn.engine.tracing.model import Model, Tree
from paradnn.protocol import Failure, StepInfo
from paradnn.spec.variant import Variant
from paradnn.store.records import Cause

# A model may keep a small part, such as its output layer, in another precision.
MOST_MISMATCHED_SHARE = 0.5
_WELL_FUSED = Execution()


class Count:
    """`forward` is None if the model does work whose amount its jaxpr does not show."""

    def __init__(self, variant: Variant, model: Model) -> None:
        self._variant, self._model = variant, model
        closed, results = _forward_jaxpr(model)
        trees = {"param": model.params, "state": model.state}
        roles = [role for role, tree in trees.items() for _ in jax.tree.leaves(tree)]
        roles += ["input"] * (len(closed.jaxpr.invars) - len(roles))
        operations, unknown = _operations(closed, roles, results)
        _require_dtype(variant, operations)
        self._precision = _main_precision(operations)
        self._digest = None
        if variant.plugin:
            # Of float32 weights, so that it is the same whatever inference stores them in.
            has_masters = model.master_params is None
            self._digest = _digest(
                (
                    closed
                    if has_masters
                    else _forward_jaxpr(replace(model, params=model.master_params))[0]
                ).jaxpr
            )
        if model.training and model.loss is None:
            logits = Array(model.outputs.size, 8 * model.outputs.dtype.itemsize)
            operations.append(Operation(Kind.REDUCTION, (logits,), layer="loss"))
        self._note = f"FLOPs are unknown: {unknown}" if unknown else None
        self._has_bytes = not unknown or model.stated_bytes is not None
        if unknown and model.stated_flops is not None:
            self._note, operations = "FLOPs as stated", [_stated_matmul(model.stated_flops)]
        elif unknown:
            self.forward = None
            return
        self.forward = ForwardPass(
            model.param_count, len(jax.tree.leaves(model.params)), operations
        )
        if model.stated_bytes is not None:
            self.forward = self.forward._replace(
                operations=_with_bytes(operations, model.stated_bytes)
            )

    def info(self, execution: Execution = _WELL_FUSED) -> StepInfo:
        costs = Costs(self._model.param_count)
        if self.forward:
            costs = total_costs(self._variant, self.forward, execution)
            if self._note:
                costs = replace(costs, products=None, activations=None)
            if not self._has_bytes:
                costs = replace(costs, bytes=None, work=())
        return StepInfo(costs, self._note, self._digest, self._precision)

    def work(self, execution: Execution) -> list[Work]:
        """Operation by operation, with their layers."""
        if self.forward is None or not self._has_bytes:
            return []
        return step_work(self._variant, self.forward, execution)


def count_costs(variant: Variant, model: Model) -> StepInfo:
    return Count(variant, model).info()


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


def _operations(closed: Any, roles: list[str], results: int) -> tuple[list[Operation], str | None]:
    """The operations, and why they are not the whole of the work, if they are not."""
    graph = Graph(closed, roles, _branch_cost)
    dependencies = Dependencies(graph, results)
    unknown = next((node.unknown for node in dependencies.nodes if node.unknown), None)
    return fuse(graph, dependencies, results), unknown


def _branch_cost(branch: Any) -> object:
    operations, unknown = _operations(branch, ["param"] * len(branch.invars), len(branch.outvars))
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
        found.append(operation._replace(operands=operands, results=results, has_activation=False))
    return found


def _flops_by(operations: list[Operation], field: str) -> Counter[str | None]:
    shares: Counter[str | None] = Counter()
    for operation in operations:
        shares[getattr(operation, field)] += operation.multiply_adds * operation.repeats
    return shares


def _main_precision(operations: list[Operation]) -> str | None:
    return next((name for name, _ in _flops_by(operations, "precision").most_common(1)), None)


def _require_dtype(variant: Variant, operations: list[Operation]) -> None:
    """A model that ignores its dtype would be recorded under a precision that never ran."""
    shares = _flops_by(operations, "dtype")
    mismatched = shares.total() - shares[variant["dtype"]]
    if variant["dtype"] != "auto" and mismatched > MOST_MISMATCHED_SHARE * shares.total():
        detail = (
            f"{mismatched / shares.total():.0%} of its FLOPs are not in {variant['dtype']}. "
            "Give the family a dtype field, and pass that to every layer"
        )
        raise Failure(Cause.INVALID, detail)


def _digest(jaxpr: Any) -> str:
    """It follows the computation alone, so a comment or a renamed variable does not change it."""
    text = re.sub(r"0x[0-9a-f]+|(name|name_and_src_info)=.*| at \S+:\d+", "", str(jaxpr))
    return hashlib.sha256("".join(text.split()).encode()).hexdigest()[:16]
