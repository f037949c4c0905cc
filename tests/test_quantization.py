"""Narrow dense layers, against the float32 model and hand counts."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import CEILINGS, header, variant
from jax import lax

from paradnn.costs.closed_forms import closed_form, least_bytes
from paradnn.engine.frameworks.building import build_model
from paradnn.engine.step.compiling import compile_program, trace
from paradnn.engine.step.quantization import quantized
from paradnn.engine.step.values import fill
from paradnn.engine.tracing.counting import Count
from paradnn.engine.tracing.model import Model
from paradnn.protocol import Failure, Hello, Job
from paradnn.runner.calibration import Calibration
from paradnn.runner.recording import make_record
from paradnn.spec.variant import Variant
from paradnn.store.records import Cause, Device

# The relative error of the outputs of a few layers.
ERRORS = {"int8-weights": 0.04, "int8": 0.06, "fp8": 0.2, "int4-weights": 0.4}
OPERANDS = {"int8-weights": "float32", "int8": "int8", "fp8": "float8_e4m3fn"}
OPERANDS["int4-weights"] = "float32"


def error(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


def compare(of, model):
    """The relative error of the quantized model, and that model."""
    narrow = quantized(model, of, Count(of, model).dense_weights)
    found, expected = (jax.jit(lambda m=m: m.apply(*m.initialise())[0])() for m in (narrow, model))
    return error(found, expected), narrow


def matmul_operands(jaxpr):
    for equation in jaxpr.eqns:
        if equation.primitive.name == "dot_general":
            yield {var.aval.dtype.name for var in equation.invars}
        for value in equation.params.values():
            yield from matmul_operands(value) if hasattr(value, "eqns") else ()


def function_model(function, weights, inputs):
    random = np.random.default_rng(0)
    w, x = (random.normal(size=shape).astype("float32") for shape in (weights, inputs))
    # Rows of very different sizes show whether each has a scale of its own, in the right place.
    x *= np.exp(random.normal(size=(*inputs[:-1], 1)), dtype="float32")
    shapes = jax.eval_shape(lambda: dict(params=w, state={}, inputs=x, outputs=function(w, x)))
    return Model(
        apply=lambda w, _, x: (function(w, x), {}),
        initialise=lambda: (w, {}, x),
        training=False,
        **shapes,
    )


LAYERS = {
    "transposed": (lambda w, x: x @ w.T, (5, 32), (3, 4, 32)),
    "weight first": (
        lambda w, x: lax.dot_general(w, x, (((1,), (2,)), ((), ()))),
        (5, 32),
        (3, 4, 32),
    ),
    "batched": (lambda w, x: jnp.einsum("tei,eio->teo", x, w), (4, 32, 6), (3, 4, 32)),
    "scanned": (
        lambda w, x: lax.scan(lambda h, each: (h @ each, None), x, w)[0],
        (2, 32, 32),
        (4, 32),
    ),
    "recomputed": (jax.checkpoint(lambda w, x: x @ w[1]), (2, 32, 8), (4, 32)),
}


@pytest.mark.parametrize("quantization", ERRORS)
@pytest.mark.parametrize("name", LAYERS)
def test_a_dense_layer_is_found_however_it_is_written(name, quantization):
    of = variant("fc", 1, 1, 1, 1, 1, mode="infer", quantization=quantization)
    found, narrow = compare(of, function_model(*LAYERS[name]))
    assert 1e-4 < found < ERRORS[quantization] / 2
    jaxpr = jax.make_jaxpr(narrow.apply)(narrow.params, {}, narrow.inputs)
    assert list(matmul_operands(jaxpr)) == [{OPERANDS[quantization]}]


@pytest.mark.parametrize(
    ("of", "quantization"),
    [
        (variant("rnn", "gru", 1, 16, 3, 9, 2, mode="infer"), "int8-weights"),
        (variant("llm", 1, 32, 4, 2, 8, 32, 40, 4, True, 4, 2, 1, mode="decode"), "int8"),
        (variant("fc", 2, 32, 32, 8, 4, mode="infer"), "fp8"),
    ],
    ids=str,
)
@pytest.mark.slow
def test_a_familys_outputs_stay_close_to_float32(of, quantization):
    of = of.having(quantization=quantization)
    assert 1e-4 < compare(of, build_model(of))[0] < ERRORS[quantization]


@pytest.mark.parametrize("quantization", ["int8-weights", "fp8"])
def test_the_step_holds_one_byte_for_a_weight_of_the_right_size(quantization):
    of = variant("fc", 1, 512, 512, 512, 1, mode="infer", quantization=quantization)
    params = fill(trace(Job(of)).step)[1]["params"]
    assert sum(leaf.nbytes for leaf in jax.tree.leaves(params)) == 2 * (512 * 512 + 4 + 4 * 512)
    values, scale = params["output"]["kernel"]
    assert np.std(np.float32(values) * scale) == pytest.approx((2 / 512) ** 0.5, rel=0.03)
    activations = 4 + 4 if quantization == "int8-weights" else (4 + 1) + 1 + 4
    assert closed_form(of).bytes == 2 * (512 * 512 + 512 * activations)


@pytest.mark.parametrize("rows", [1, 5, 100])
@pytest.mark.parametrize("transposed", [False, True])
def test_each_group_of_four_bit_weights_has_its_own_scale(rows, transposed):
    of = variant("fc", 1, 1, 1, 1, 1, mode="infer", quantization="int4-weights")
    layer = (lambda w, x: x @ w.T, (3, 288)) if transposed else (lambda w, x: x @ w, (288, 3))
    model = function_model(*layer, (rows, 288))
    narrow, (w, _, x) = compare(of, model)[1], model.initialise()
    groups = (w.T if transposed else w).reshape(2, 144, 3)
    scales = np.abs(groups).max(1, keepdims=True) / 7
    expected = x @ (np.round(groups / scales) * scales).reshape(288, 3)
    assert error(jax.jit(lambda: narrow.apply(*narrow.initialise())[0])(), expected) < 1e-5


@pytest.mark.parametrize("cache_dtype", ["fp8", "int8"])
def test_the_count_and_the_compiled_step_hold_the_same_bytes(cache_dtype):
    of = variant("llm", 1, 256, 2, 1, 128, 384, 512, 64, True, 8, 2, 2, mode="decode")
    of = of.having(quantization="int4-weights", cache_dtype=cache_dtype, dtype="bfloat16")
    sizes = compile_program(trace(Job(of))).code.memory_analysis()
    weights = 256 * (512 + 256 + 8 + 8 * 3 * 384 + 512)
    by_hand = weights * (0.5 + 2 / 128) + 2 * 2 * 64 * 128
    assert least_bytes(of) == sizes.argument_size_in_bytes == pytest.approx(by_hand, rel=0.003)


def test_what_cannot_be_quantized_is_invalid():
    of = variant("fc", 1, 1, 1, 1, 1, mode="infer", quantization="int8")
    branching = lambda w, x: lax.cond(x[0, 0] > 0, lambda: x @ w, lambda: -x @ w)  # noqa: E731
    with pytest.raises(Failure, match="inside a cond"):
        compare(of, function_model(branching, (4, 4), (2, 4)))
    with pytest.raises(Failure, match="only 0% of its"):
        compare(of, function_model(lambda w, x: x @ x.T * w, (2, 2), (2, 4)))
    with pytest.raises(Failure, match="only 25% of its"):
        compare(
            of, function_model(lambda w, x: x @ w @ jnp.concatenate([w, -w, w], 1), (4, 4), (2, 4))
        )


@pytest.mark.parametrize(
    ("kind", "capability", "quantization", "expected"),
    [
        ("NVIDIA H100 80GB HBM3", 9.0, "fp8", ("fp8", False, 1978.9)),
        ("NVIDIA H100 80GB HBM3", 9.0, "int8-weights", ("bfloat16", False, 989.4)),
        ("NVIDIA A100-SXM4-40GB", 8.0, "int8", ("int8", False, 624)),
        ("NVIDIA A100-SXM4-40GB", 8.0, "fp8", ("float16", True, 312)),
        ("TPU v5 lite", None, "int8", ("int8", False, 394)),
        ("TPU v5 lite", None, "fp8", ("bfloat16", True, 197)),
        ("a processor", None, "int8", ("float32", True, 0.1)),
    ],
)
def test_the_peak_follows_the_format_that_really_multiplies(
    kind, capability, quantization, expected
):
    backend = "gpu" if capability else "tpu" if "TPU" in kind else "cpu"
    device = Device(backend=backend, kind=kind, count=1, capability=capability)
    calibration = Calibration(
        header(device=device), Hello(device, {}, {}, {}, ["int8"], False), CEILINGS
    )
    of = Variant.example("fc").having(mode="infer", dtype="bfloat16", quantization=quantization)
    record = make_record(calibration, of, Failure(Cause.ERROR, "made up"))
    assert (record.arithmetic, record.emulated) == expected[:2]
    assert record.peak_flops_per_second == pytest.approx(expected[2] * 1e12)
