"""Model FLOPs and bytes, from a walk over the forward jaxpr."""

import hashlib
import math
import re
from collections.abc import Iterator, Sequence
from typing import Any

import jax
from jax.extend.core import Literal

from paradnn.costs.totals import Costs, Matmul, total_costs
from paradnn.engine.tracing.jaxprs import bodies_of, is_inexact, leading_to
from paradnn.engine.tracing.model import Model, Tree
from paradnn.protocol import Failure, StepInfo
from paradnn.spec.variant import Variant
from paradnn.store.records import Cause

# Primitives that multiply, but not as a dense matmul or convolution.
_OPAQUE = re.compile(
    r"pallas_call|ffi_call|callback|custom_partitioning|ragged_dot|_attention|rnn_fwd|scaled_(dot|mat)"
    r"|(coo|csr)_(dot|mat|spdot)|_solve$|^(fft|cholesky|lu|qr|geqrf|geqp3|svd|eigh?|schur)$"
)
# Where a family states its forward FLOPs: the pass itself, and one for each operand's gradient.
TRAINING_PASSES = 3
# A model may keep a small part, such as its output layer, in another precision.
MOST_MISMATCHED_SHARE = 0.5


class Uncountable(Exception):
    """The model does work whose amount its jaxpr does not show."""


def count_costs(variant: Variant, model: Model) -> StepInfo:
    """The step's costs, and a digest of the model's structure. What cannot be counted is None."""
    jaxpr, results = _forward(model)
    weights = len(jax.tree.leaves(model.params))
    digest = _digest(jaxpr) if variant.plugin else None
    try:
        matmuls, _ = _walk(jaxpr, [n < weights for n in range(len(jaxpr.invars))], results)
    except Uncountable as cause:
        _require_precision(variant, list(_matmuls_anywhere(jaxpr)))
        if model.stated_flops is None:
            return StepInfo(Costs(model.param_count), f"FLOPs are unknown: {cause}", digest)
        flops = model.stated_flops * (TRAINING_PASSES if model.training else 1)
        return StepInfo(Costs(model.param_count, flops), "FLOPs as stated", digest)
    _require_precision(variant, matmuls)
    return StepInfo(total_costs(variant, model.param_count, matmuls), model_digest=digest)


def _forward(model: Model) -> tuple[Any, int]:
    """The forward pass with any loss of the family's own, and how many outputs are not state."""
    own_loss = model.loss if model.training else None

    def forward(params: Tree, state: Tree, inputs: Tree, labels: Tree) -> tuple[Tree, Tree]:
        outputs, state = model.apply(params, state, inputs)
        return own_loss(outputs, inputs, labels) if own_loss else outputs, state

    closed, shapes = jax.make_jaxpr(forward, return_shape=True)(
        model.params, model.state, model.inputs, model.labels if own_loss else None
    )
    return closed.jaxpr, len(jax.tree.leaves(shapes[0]))


def _matmuls_anywhere(jaxpr: Any) -> Iterator[Matmul]:
    """Each once, however often it runs."""
    for equation in jaxpr.eqns:
        if equation.primitive.name in _MULTIPLY_ADDS:
            yield from _visit(equation, [False, False])[0]
        for body in bodies_of(equation):
            yield from _matmuls_anywhere(body)


def _require_precision(variant: Variant, matmuls: list[Matmul]) -> None:
    """A model that ignores its dtype would be recorded under a precision that never ran."""
    if variant["dtype"] == "auto":
        return
    work = [matmul.multiply_adds * matmul.repeats for matmul in matmuls]
    mismatched = sum(w for w, p in zip(work, matmuls, strict=True) if p.dtype != variant["dtype"])
    if mismatched > MOST_MISMATCHED_SHARE * sum(work):
        detail = (
            f"{mismatched / sum(work):.0%} of its FLOPs are not in {variant['dtype']}. "
            "Give the family a dtype field, and pass that to every layer"
        )
        raise Failure(Cause.INVALID, detail)


def _digest(jaxpr: Any) -> str:
    """It follows the computation alone, so a comment or a renamed variable does not change it."""
    text = re.sub(r"0x[0-9a-f]+|(name|name_and_src_info)=.*| at \S+:\d+", "", str(jaxpr))
    return hashlib.sha256("".join(text.split()).encode()).hexdigest()[:16]


def _walk(
    jaxpr: Any, learned_inputs: Sequence[bool], results: int | None = None
) -> tuple[list[Matmul], list[bool]]:
    """The matmuls in `jaxpr`, and which of its outputs depend on the parameters.

    Gradients flow from the first `results` outputs, or from all.
    """
    learned = {var for var, flag in zip(jaxpr.invars, learned_inputs, strict=True) if flag}
    # The compiler drops what nothing uses, and a frozen part has no backward pass.
    used = leading_to(jaxpr, jaxpr.outvars)
    trained = leading_to(jaxpr, jaxpr.outvars[:results], by_gradient=True)

    def flags(variables: Sequence[Any]) -> list[bool]:
        return [not isinstance(var, Literal) and var in learned for var in variables]

    matmuls = []
    for number, equation in enumerate(jaxpr.eqns):
        if number in used:
            found, outputs = _visit(equation, flags(equation.invars))
            matmuls += found if number in trained else [p._replace(gradients=0) for p in found]
            marked = zip(equation.outvars, outputs, strict=True)
            learned.update(var for var, flag in marked if flag and is_inexact(var))
    return matmuls, flags(jaxpr.outvars)


def _visit(equation: Any, learned: list[bool]) -> tuple[list[Matmul], list[bool]]:
    name = equation.primitive.name
    outputs = [any(learned) and name != "stop_gradient"] * len(equation.outvars)
    if name in _MULTIPLY_ADDS:
        left, right, result = (
            math.prod(v.aval.shape) for v in (*equation.invars, *equation.outvars)
        )
        dtype = max((var.aval.dtype for var in equation.invars), key=lambda d: d.itemsize)
        work = _MULTIPLY_ADDS[name](equation)
        return [Matmul(work, left + right, result, sum(learned), dtype=dtype.name)], outputs
    if _OPAQUE.search(name):
        raise Uncountable(f"{name} is an opaque kernel")
    if name == "while":
        raise Uncountable("a while loop has no known trip count")
    bodies = bodies_of(equation)
    if name == "scan":
        return _scan(equation, bodies[0], learned)
    if name == "cond":
        return _cond(bodies, learned[1:])
    if len(bodies) == 1 and len(bodies[0].invars) == len(learned):
        return _walk(bodies[0], learned)
    if any(_walk(body, [True] * len(body.invars))[0] for body in bodies):
        raise Uncountable(f"{name} multiplies an unknown number of times")
    return [], outputs


def _dot(equation: Any) -> int:
    (contracted, _), _ = equation.params["dimension_numbers"]
    inner = math.prod(equation.invars[0].aval.shape[axis] for axis in contracted)
    return int(math.prod(equation.outvars[0].aval.shape) * inner)


def _convolution(equation: Any) -> int:
    image, kernel, result = (var.aval.shape for var in (*equation.invars, *equation.outvars))
    image_axes, _, result_axes = equation.params["dimension_numbers"]
    # A transposed convolution spreads its input out with zeros, which are no model work.
    spread = any(factor > 1 for factor in equation.params["lhs_dilation"])
    shape, axes = (image, image_axes) if spread else (result, result_axes)
    positions = result[result_axes[0]] * math.prod(shape[axis] for axis in axes[2:])
    return int(positions * math.prod(kernel))


_MULTIPLY_ADDS = {"dot_general": _dot, "conv_general_dilated": _convolution}


def _scan(equation: Any, body: Any, learned: list[bool]) -> tuple[list[Matmul], list[bool]]:
    # The inputs are constants, state and sequences, in this order. JAX versions differ in how they
    # say so, but a sequence always has one dimension more outside the body than inside.
    def unstacked(outside: Sequence[Any], inside: Sequence[Any]) -> int:
        return sum(a.aval.ndim == b.aval.ndim for a, b in zip(outside, inside, strict=True))

    end = unstacked(equation.invars, body.invars)
    start = end - unstacked(equation.outvars, body.outvars)
    learned = [flag or start <= index < end for index, flag in enumerate(learned)]
    matmuls, outputs = _walk(body, learned)
    length = equation.params["length"]
    return [matmul._replace(repeats=matmul.repeats * length) for matmul in matmuls], outputs


def _cond(branches: list[Any], learned: list[bool]) -> tuple[list[Matmul], list[bool]]:
    walked = [_walk(branch, learned) for branch in branches]
    costs = {
        (
            sum(p.multiply_adds * p.repeats for p in matmuls),
            sum(p.multiply_adds * p.repeats * p.gradients for p in matmuls),
        )
        for matmuls, _ in walked
    }
    if len(costs) > 1:
        raise Uncountable("the branches of a cond differ in cost")
    return walked[0][0], [any(flags) for flags in zip(*(out for _, out in walked), strict=True)]
