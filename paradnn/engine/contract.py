"""What every family must do, built in or not. Each check says what to fix."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np

from paradnn.engine.failures import as_failure
from paradnn.engine.frameworks.building import build_model
from paradnn.engine.step.compiling import compile_program, trace
from paradnn.engine.timing.measure import load, losses, results_of
from paradnn.engine.tracing.counting import count_costs
from paradnn.number_formats import HALF_DTYPES
from paradnn.protocol import Check, CheckFamily, Job
from paradnn.spec.variant import Variant

LEARNING_STEPS = 12
LEARNING_RATE = 1e-3


class CheckFailed(Exception):
    """A check that ran, and found fault."""


def _builds(variant: Variant) -> str:
    model = build_model(variant)
    if not model.param_count:
        raise CheckFailed("it has no parameters. In Linen, create its layers under @nn.compact")
    return f"{model.param_count:,} parameters"


def _counts(variant: Variant) -> str:
    double = variant.having(batch_size=2 * variant["batch_size"])
    info = count_costs(variant, build_model(variant))
    small, large = info.costs, count_costs(double, build_model(double)).costs
    if small.flops is None or large.flops is None:
        raise CheckFailed(f"{info.note}. Add a method flops(self, batch_size) for the forward pass")
    if small.params != large.params:
        raise CheckFailed(
            "its parameters change with the batch size. Keep the batch dimension apart"
        )
    if large.flops <= small.flops:
        raise CheckFailed(
            "its FLOPs do not grow with the batch. It needs a matmul or convolution of its inputs"
        )
    return f"{small.flops:,} FLOPs per step"


def _precision(variant: Variant, dtypes: Sequence[str]) -> str:
    for dtype in dtypes:
        count_costs(variant.having(dtype=dtype), build_model(variant.having(dtype=dtype)))
    return f"multiplies in {' and '.join(dtypes)}"


def _infers(variant: Variant) -> str:
    job = Job(variant)
    program = compile_program(trace(job))
    stepper = load(program, job, lambda _: None)
    stepper(2)
    outputs = results_of(program, stepper)
    if not all(np.isfinite(part).all() for part in outputs):
        raise CheckFailed(
            "its outputs are not finite. Check the scale of its initialisers and inputs"
        )
    if not any(part.any() for part in outputs):
        raise CheckFailed(
            "its outputs are all zero, and hardware runs faster on zeros. Use random values"
        )
    return "outputs are finite and not all zero"


def _learns(variant: Variant) -> str:
    found = losses(Job(variant.having(optimizer="adam")), LEARNING_STEPS, LEARNING_RATE)
    if not all(map(math.isfinite, found)):
        raise CheckFailed("its loss is not finite. Check the scale of its initialisers and inputs")
    if min(found[LEARNING_STEPS // 2 :]) >= found[0]:
        raise CheckFailed("its loss does not fall. Check that the gradient reaches the parameters")
    return f"the loss falls from {found[0]:.3g} to {found[-1]:.3g}"


def _checks(task: CheckFamily) -> Iterator[tuple[str, Callable[[], str]]]:
    """Only for the modes, dtypes and quantizations that would be run."""
    modes = [mode for mode in ("train", "infer", "decode") if mode in task.modes]
    dtype = "float32" if {"auto", "float32"} & set(task.dtypes) else task.dtypes[0]
    variant = task.variant.having(dtype=dtype, mode=modes[0], devices=1, quantization="none")
    yield "builds", partial(_builds, variant)
    yield "counts", partial(_counts, variant)
    can_choose = "auto" in task.dtypes and (variant.plugin is None or variant.plugin.takes_dtype)
    if dtypes := [dtype for dtype in HALF_DTYPES if can_choose or dtype in task.dtypes]:
        yield "precision", partial(_precision, variant, dtypes)
    for mode, name in (("infer", "infers"), ("decode", "decodes")):
        for quantization in task.quantizations if mode in modes else ():
            label = name if quantization == "none" else f"{name} in {quantization}"
            yield label, partial(_infers, variant.having(mode=mode, quantization=quantization))
    if "train" in modes:
        quantization = "none" if "none" in task.quantizations else task.quantizations[0]
        yield "learns", partial(_learns, variant.having(quantization=quantization))


def check_family(task: CheckFamily) -> list[Check]:
    """A failed check's evidence includes the remedy."""
    results = []
    for name, check in _checks(task):
        try:
            results.append(Check(name, True, check()))
        except CheckFailed as failed:
            results.append(Check(name, False, str(failed)))
        except Exception as error:
            results.append(Check(name, False, as_failure(error).detail))
        if not results[0].passed:
            break
    return results
