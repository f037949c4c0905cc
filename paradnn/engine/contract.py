"""What every family must do, built in or not. Each check says what to mend."""

import math
from collections.abc import Callable

import jax
import numpy as np

from paradnn.engine.blame import as_failure
from paradnn.engine.compiling import finish, trace
from paradnn.engine.counting import count_costs
from paradnn.engine.measure import load, losses, results_of
from paradnn.engine.model import build_model
from paradnn.protocol import Job
from paradnn.spec.variant import Variant

LEARNING_STEPS = 12
LEARNING_RATE = 1e-3


class Breach(Exception):
    """A check that ran, and found fault."""


def _builds(variant: Variant) -> str:
    model = build_model(variant)
    if not model.param_count:
        raise Breach("it has no parameters. Create its layers in __call__ under @nn.compact")
    if wrong := {str(leaf.dtype) for leaf in jax.tree.leaves(model.params)} - {"float32"}:
        raise Breach(f"some weights are {wrong.pop()}. Leave param_dtype at float32")
    return f"{model.param_count:,} parameters"


def _counts(variant: Variant) -> str:
    double = variant.having(batch_size=2 * variant["batch_size"])
    small, large = (count_costs(v, build_model(v)) for v in (variant, double))
    if small.get("flops") is None:
        raise Breach(
            f"{small['detail']}. Add a method flops(self, batch_size) for the forward pass"
        )
    if small["params"] != large["params"]:
        raise Breach("its parameters change with the batch size. Keep the batch dimension apart")
    if large["flops"] <= small["flops"]:
        raise Breach(
            "its FLOPs do not grow with the batch. It needs a product or convolution of its inputs"
        )
    return f"{small['flops']:,} FLOPs per training step"


def _precision(variant: Variant) -> str:
    for dtype in ("bfloat16", "float16"):
        _builds(variant.having(dtype=dtype))
        count_costs(variant.having(dtype=dtype), build_model(variant.having(dtype=dtype)))
    return "multiplies in 16 bits, with float32 weights"


def _infers(variant: Variant) -> str:
    job = Job(variant.having(mode="infer"))
    program = finish(trace(job))
    stepper = load(program, job, lambda _: None)
    stepper(1)
    outputs = results_of(program, stepper)
    if not all(np.isfinite(part).all() for part in outputs):
        raise Breach("its outputs are not finite. Check the scale of its initialisers and inputs")
    if not any(part.any() for part in outputs):
        raise Breach(
            "its outputs are all zero, and hardware runs faster on zeros. Use random values"
        )
    return "outputs are finite and not all zero"


def _learns(variant: Variant) -> str:
    found = losses(variant.having(optimizer="adam"), LEARNING_STEPS, LEARNING_RATE)
    if not all(map(math.isfinite, found)):
        raise Breach("its loss is not finite. Check the scale of its initialisers and inputs")
    if min(found[LEARNING_STEPS // 2 :]) >= found[0]:
        raise Breach("its loss does not fall. Check that the gradient reaches the parameters")
    return f"the loss falls from {found[0]:.3g} to {found[-1]:.3g}"


CHECKS: dict[str, Callable[[Variant], str]] = {
    "builds": _builds,
    "counts": _counts,
    "precision": _precision,
    "infers": _infers,
    "learns": _learns,
}


def check_family(variant: Variant) -> list[tuple[str, bool, str]]:
    """Each check's name, whether it passed, and the evidence or the remedy."""
    variant = variant.having(dtype="float32", mode="train", devices=1)
    results = []
    for name, check in CHECKS.items():
        try:
            results.append((name, True, check(variant)))
        except Breach as breach:
            results.append((name, False, str(breach)))
        except Exception as error:
            results.append((name, False, as_failure(error).detail))
        if not results[0][1]:
            break
    return results
