"""Every family's step lowers for a TPU and for a GPU, with that device's formulations."""

from types import SimpleNamespace

import jax
import pytest
from helpers import target_for
from jax import export

from paradnn.engine.formulations import reformulate
from paradnn.engine.frameworks.building import build_model
from paradnn.engine.step.build import build_step
from paradnn.engine.step.quantization import quantized
from paradnn.engine.tracing.counting import Count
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


CUDNN_KERNELS = ["__cudnn$fmhaSoftmax", "__cudnn$fmhaSoftmaxBackward"]
CASES = [(family, "train", "none") for family in FAMILIES]
CASES += [("dlrm", "infer", "int8"), ("llm", "infer", "none"), ("llm", "infer", "fp8")]
CASES += [("llm", "decode", quantization) for quantization in ("none", "int4-weights", "int8")]
CASES += [("ssm", "infer", "none"), ("ssm", "decode", "int8")]


def lowered(of, platform):
    """The step's text, and the formulations in it."""
    plain, used, target = build_model(of), set(), target_for(DEVICES[platform], of)
    model = reformulate(plain, target, used)
    if of["quantization"] != "none":
        model = quantized(model, of, Count(of, plain).dense_weights)
    step = build_step(model, target.placement)
    allowed = [export.DisabledSafetyCheck.custom_call(name) for name in CUDNN_KERNELS]
    exported = export.export(step.jitted(), platforms=[platform], disabled_checks=allowed)(
        *map(jax.tree.leaves, (step.carried, step.fixed))
    )
    return exported.mlir_module(), used


@pytest.mark.parametrize(("family", "mode", "quantization"), CASES)
@pytest.mark.parametrize("platform", DEVICES)
def test_a_step_lowers(family, mode, quantization, platform, cudnn):
    of = Variant.example(family).having(dtype="bfloat16", mode=mode, quantization=quantization)
    text, used = lowered(of, platform)
    assert "stablehlo.dot_general" in text or "stablehlo.convolution" in text
    attends = family in ("transformer", "llm", "vit", "unet")
    is_fused = attends and mode != "decode" and platform == "cuda"
    assert used - {"batched-experts"} == ({"cudnn-attention"} if is_fused else set())
    assert [name in text for name in CUDNN_KERNELS] == [is_fused, is_fused and mode == "train"]


@pytest.mark.parametrize(
    "axes",
    [
        {"kv_rank": 32, "rotary_dim": 8},
        {"mode": "infer", "quantization": "int8", "window": 50},
        {"devices": 4, "tensor_devices": 2, "parallelism": "expert"},
        {"devices": 2, "parallelism": "tensor", "remat": True},
    ],
    ids=str,
)
@pytest.mark.slow
def test_a_tpu_step_has_the_pallas_kernel(axes):
    text, used = lowered(Variant.example("llm").having(dtype="bfloat16", length=128, **axes), "tpu")
    assert used == {"pallas-attention", "batched-experts"}
    assert "tpu_custom_call" in text


def test_cudnn_takes_an_odd_length_on_several_devices(cudnn):
    text, _ = lowered(Variant.example("vit").having(dtype="bfloat16", devices=2), "cuda")
    assert all(name in text for name in CUDNN_KERNELS)


def test_a_tpu_decodes_without_a_scatter_or_a_gather_of_matrices():
    of = Variant.example("llm").having(dtype="bfloat16", mode="decode", batch_size=1)
    text, used = lowered(of, "tpu")
    assert used == {"batched-experts"}
    assert "stablehlo.scatter" not in text
    assert not [line for line in text.splitlines() if ".gather" in line and "x64x96" in line]
