"""Every family's step lowers for a TPU and for a GPU, with that device's formulations."""

from types import SimpleNamespace

import jax
import numpy as np
import pytest
from helpers import variant
from jax import export

from paradnn.engine.formulations import reformulate
from paradnn.engine.formulations.attention import fused_attention
from paradnn.engine.step.build import build_step
from paradnn.engine.step.placement import Placement
from paradnn.engine.step.quantization import quantized
from paradnn.engine.tracing.counting import Count
from paradnn.engine.tracing.model import build_model
from paradnn.families.layers import Attention
from paradnn.spec.families import FAMILIES
from paradnn.spec.variant import Variant

H100 = SimpleNamespace(platform="gpu", compute_capability="9.0")
DEVICES = {"tpu": SimpleNamespace(platform="tpu"), "cuda": H100}


@pytest.fixture
def cudnn(monkeypatch):
    """JAX asks the installed cuDNN and the present GPU before it lowers the fused kernel."""
    from jax._src.cudnn import fused_attention_stablehlo as kernel

    monkeypatch.setattr(kernel, "check_cudnn_version", lambda: 92000)
    for check in ("check_compute_capability", "is_cuda_compute_capability_equal"):
        monkeypatch.setattr(kernel, check, lambda _: True, raising=False)


CASES = [(family, "train", "none") for family in FAMILIES]
CASES += [("dlrm", "infer", "int8"), ("llm", "infer", "none"), ("llm", "infer", "fp8")]
CASES += [("llm", "decode", quantization) for quantization in ("none", "int8-weights", "int8")]


@pytest.mark.parametrize(("family", "mode", "quantization"), CASES)
@pytest.mark.parametrize("platform", DEVICES)
def test_a_step_lowers(family, mode, quantization, platform, cudnn):
    of = Variant.example(family).having(dtype="bfloat16", mode=mode, quantization=quantization)
    plain, used = build_model(of), set()
    model = reformulate(plain, DEVICES[platform], used)
    if quantization != "none":
        model = quantized(model, quantization, Count(of, plain).dense_weights)
    step = build_step(model, Placement(jax.devices()[:1], of))
    kernels = ["__cudnn$fmhaSoftmax", "__cudnn$fmhaSoftmaxBackward"]
    allowed = [export.DisabledSafetyCheck.custom_call(name) for name in kernels]
    exported = export.export(step.jitted(), platforms=[platform], disabled_checks=allowed)(
        *map(jax.tree.leaves, (step.carried, step.fixed))
    )
    text = exported.mlir_module()
    assert "stablehlo.dot_general" in text or "stablehlo.convolution" in text
    is_fused = family in ("transformer", "llm") and mode != "decode" and platform == "cuda"
    assert used == ({"cudnn-attention"} if is_fused else set())
    assert [name in text for name in kernels] == [is_fused, is_fused and mode == "train"]


@pytest.mark.parametrize(
    ("capability", "dtype", "length", "head", "is_fused"),
    [
        ("8.0", "float16", 16, 128, True),
        ("7.5", "float16", 16, 64, False),
        ("gfx942", "float16", 16, 64, False),
        ("9.0", "float32", 16, 64, False),
        ("9.0", "bfloat16", 15, 64, False),
        ("9.0", "bfloat16", 16, 60, False),
        ("9.0", "bfloat16", 16, 256, False),
    ],
)
def test_attention_is_fused_only_where_cudnn_has_the_kernel(
    capability, dtype, length, head, is_fused
):
    arrays = (jax.ShapeDtypeStruct((2, length, 4, head), dtype),) * 3
    device = SimpleNamespace(compute_capability=capability)
    assert bool(fused_attention(Attention(True), "__call__", arrays, {}, device)) == is_fused


@pytest.mark.parametrize(
    "sizes",
    [
        ("transformer", 1, 16, 2, 6, 8, True),
        ("transformer", 1, 16, 2, 6, 8, False),
        ("llm", 1, 16, 4, 2, 8, 8, 8, 6, False, 1, 1),
    ],
)
def test_the_fused_call_means_what_the_plain_layer_does(sizes, monkeypatch):
    """XLA's implementation of the same JAX function stands in for cuDNN's."""
    attend = jax.nn.dot_product_attention
    monkeypatch.setattr(
        jax.nn,
        "dot_product_attention",
        lambda *arrays, implementation, **rest: attend(*arrays, **rest),
    )
    model = build_model(variant(*sizes, 2, dtype="bfloat16"))
    values, used = jax.jit(model.initialise)(), set()
    fused, plain = (jax.jit(m.apply)(*values)[0] for m in (reformulate(model, H100, used), model))
    assert used == {"cudnn-attention"}
    np.testing.assert_allclose(np.float32(fused), np.float32(plain), atol=0.06)
