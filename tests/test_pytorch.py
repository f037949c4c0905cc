"""A user's PyTorch family, from its file to its step."""

import contextlib
import json
import subprocess
import sys
import time
from pathlib import Path

import jax
import numpy as np
import pytest
from helpers import COMMAND, cli, target_for
from test_huggingface import CONFIGS
from test_lowering import H100

import paradnn
from paradnn.engine.contract import check_family
from paradnn.engine.formulations import reformulate
from paradnn.engine.frameworks.building import build_model
from paradnn.engine.frameworks.describing import describe
from paradnn.engine.step.compiling import trace
from paradnn.engine.timing.measure import losses
from paradnn.engine.tracing.counting import count_costs
from paradnn.protocol import CheckFamily, Failure, Job
from paradnn.spec.sweep import read_sweep

pytestmark = pytest.mark.pytorch

CODE = """
import dataclasses
import os
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

class Net(nn.Module):
    def __init__(self, width: int = 8, rate: float = 0.0, frozen: bool = False):
        super().__init__()
        if width % 2:
            raise ValueError("the width is odd")
        self.first = nn.Linear(6, width).requires_grad_(not frozen)
        self.table = nn.Embedding(50, width)
        self.rest = nn.Sequential(nn.BatchNorm1d(width), nn.Dropout(rate), nn.Linear(width, 5))

    def forward(self, x, ids):
        return {"logits": self.rest(self.first(x).relu_() + self.table(ids))}

    def inputs(self, batch_size):
        return {"ids": torch.randint(50, (batch_size,)), "x": torch.randn(batch_size, 6)}

class OwnLoss(Net):
    def loss(self, outputs, labels):
        return 1000 + nn.functional.cross_entropy(outputs["logits"], labels)

class Images(nn.Sequential):
    def __init__(self):
        layers = [nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2)]
        layers += [nn.Conv2d(8, 8, 3), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 5)]
        super().__init__(*layers)

    def inputs(self, batch_size):
        return torch.randn(batch_size, 3, 12, 12)

class Standardised(Images):
    def forward(self, x):
        kernel, scale = self[0].weight, self[0].bias
        rows = kernel.reshape(1, 8, -1)
        normed = nn.functional.batch_norm(rows, None, None, scale, training=True)
        return nn.functional.conv2d(x, normed.reshape_as(kernel)).flatten(1)

class Spectrum(nn.Module):
    def forward(self, x):
        return torch.fft.rfft(x).abs()

class Unknown(Images):
    def __init__(self):
        super().__init__()
        self.add_module("spectrum", Spectrum())

class Branching(Images):
    def forward(self, x):
        return super().forward(x if x.sum() > 0 else -x)

class Selecting(Images):
    def forward(self, x):
        y = super().forward(x)
        return y[y > 0]

class Styled(nn.Module):
    def __init__(self, style: str):
        super().__init__()
        self.style, self.a, self.b = style, nn.Linear(8, 8, bias=False), nn.Linear(8, 8, bias=False)
        if style == "tied":
            self.a.weight = self.b.weight = nn.Parameter(torch.randn(8, 8))
        if style == "lazy":
            self.b = nn.LazyLinear(8, bias=False)
        if style == "moved":
            self.a.to("cpu").weight.data = torch.eye(8)
            nn.init.orthogonal_(self.b.weight)
            self.register_buffer("unused", torch.ones(8, device=self.b.weight.device))

    def forward(self, x):
        if self.style == "checkpoint":
            return checkpoint(self.b, self.a(x), use_reentrant=True)
        if self.style == "cuda":
            return self.a(x.cuda())
        with torch.inference_mode(self.style == "teacher"), torch.autocast("cpu", enabled=False):
            x = self.a(x).detach() if self.style == "detached" else self.a(x)
        return Result(self.b(x.clone()))

    def inputs(self, batch_size):
        return torch.randn(batch_size, 8)

    def flops(self):
        return "for a purpose of its own"

@dataclasses.dataclass
class Result:
    logits: torch.Tensor

class CountOrShare(nn.Linear):
    def __init__(self, size: int | float):
        super().__init__(6, size if isinstance(size, int) else int(6 * size))

    def inputs(self, batch_size):
        return torch.randn(batch_size, 6)

class NoInputs(nn.Linear):
    pass

class Spy(Images):
    def __init__(self):
        raise ValueError(f"it sees {os.environ.get('CUDA_VISIBLE_DEVICES')!r}")
"""


@pytest.fixture(autouse=True)
def own_module_path(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("net.py").write_text(CODE)


def variant_of(name, **axes):
    grid = {"family": f"net.py:{name}", "batch_size": 8, "dtype": "float32"}
    if name in CONFIGS:
        Path("config.json").write_text(json.dumps(CONFIGS[name] | {"model_type": name}))
        grid |= {"family": "huggingface", "config": "config.json"}
    return next(iter(read_sweep(grid | axes, describe)))


@pytest.mark.parametrize("name", ["Net", "OwnLoss", "Images"])
def test_it_passes_the_contract(name):
    results = check_family(CheckFamily(variant_of(name)))
    assert all(passed for _, passed, _ in results), results


def test_equal_arguments_of_two_types_build_two_models():
    models = [build_model(variant_of("CountOrShare", size=size)) for size in (1, 1.0)]
    assert [model.param_count for model in models] == [7, 7 * 6]


def test_a_batch_norm_of_weights_trains_in_16_bits():
    assert np.isfinite(losses(Job(variant_of("Standardised", dtype="bfloat16")), 2, 0.01)).all()


def test_counts_by_hand_with_a_frozen_layer():
    def flops(**axes):
        of = variant_of("Net", **axes)
        return count_costs(of, build_model(of)).costs.flops / (2 * 8)

    assert flops(mode="infer") == 6 * 8 + 8 * 5
    assert (flops(), flops(frozen=True)) == (2 * 6 * 8 + 3 * 8 * 5, 6 * 8 + 3 * 8 * 5)


@pytest.mark.parametrize(
    ("style", "matrices", "matmuls"),
    [
        *((style, 2, 2 + 3) for style in ("plain", "lazy", "moved", "checkpoint")),
        ("tied", 1, 2 + 3),
        # Only the second layer learns.
        *((style, 2, 1 + 2) for style in ("teacher", "detached")),
    ],
)
def test_two_layers_count_the_same_however_they_are_written(style, matrices, matmuls):
    of = variant_of("Styled", style=style)
    costs = count_costs(of, build_model(of)).costs
    assert (costs.params, costs.flops) == (matrices * 8 * 8, matmuls * 2 * 8**3)


def test_a_model_says_how_it_is_given_less_than_it_takes():
    fields = dict(model_type="llava", text_config=CONFIGS["llama"] | {"model_type": "llama"})
    fields["vision_config"] = CONFIGS["clip"]["vision_config"] | {"model_type": "clip_vision_model"}
    Path("config.json").write_text(json.dumps(fields))
    (notice,) = read_sweep(
        {"family": "huggingface", "config": ".", "batch_size": 1}, describe
    ).notices
    assert "it is given text only" in notice


def test_roberta_has_two_positions_fewer_than_its_table():
    assert variant_of("roberta")["length"] == 14


def test_dropout_draws_anew_and_four_devices_compute_the_same():
    of = variant_of("OwnLoss", rate=0.3)
    drawn = losses(Job(of), 3, 0.0)
    assert len(set(drawn)) == 3
    assert min(drawn) > 1000
    spread = of.having(devices=4, parallelism="fsdp", remat=True)
    assert losses(Job(spread), 3, 0.0) == pytest.approx(drawn)


@pytest.mark.parametrize("name", ["bert", "gpt2"])
def test_quantization_finds_its_dense_layers(name):
    of = variant_of(name, mode="infer", quantization="int8", dtype="bfloat16")
    results = check_family(CheckFamily(of))
    assert all(passed for _, passed, _ in results), results
    assert trace(Job(of)).info.costs.precision == "int8"


@pytest.mark.parametrize("name", ["bert", "gpt2", "llama", "vit", "whisper"])
def test_attention_reaches_the_fused_kernel(name, monkeypatch):
    causal = []

    def kernel(query, key, value, is_causal, **_):
        causal.append(is_causal)
        return query

    monkeypatch.setattr(jax.nn, "dot_product_attention", kernel)
    of = variant_of(name, mode="infer", dtype="bfloat16")
    model = reformulate(build_model(of), target_for(H100, of), set())
    jax.eval_shape(model.apply, model.params, model.state, model.inputs)
    expected = {"gpt2": [True] * 2, "llama": [True] * 2, "whisper": [False] * 2 + [True, False] * 2}
    assert causal == expected.get(name, [False] * 2)


def test_images_keep_their_channels_last_and_no_weight_is_transposed():
    model = build_model(variant_of("Images"))
    jaxpr = jax.make_jaxpr(model.apply)(model.params, model.state, model.inputs)
    moved = [each.outvars[0].aval for each in jaxpr.eqns if each.primitive.name == "transpose"]
    assert [each.shape for each in moved if each.shape[2:] != (1, 1)] == [(8, 12, 12, 3)]


@pytest.mark.parametrize(
    ("name", "axes", "message"),
    [
        ("Unknown", {}, r"spectrum \(Spectrum\) uses aten._fft_r2c"),
        ("Branching", {}, r"depends on a tensor's values, at `return super\(\).forward\(x if"),
        ("Selecting", {}, "depends on a tensor's values"),
        ("NoInputs", {}, r"needs a method inputs\(self, batch_size\)"),
        ("Styled", {"style": "cuda"}, "leave out its moves to CUDA"),
        ("Net", {"width": 3}, "the width is odd"),
        ("Spy", {}, "it sees ''"),
        ("bert", {"length": 17}, "its length can be from 1 to 16"),
    ],
)
def test_a_refusal_says_why(name, axes, message):
    with pytest.raises((Failure, paradnn.InputError), match=message):
        build_model(variant_of(name, **axes))


def test_a_repositorys_own_code_is_never_run():
    Path("modeling.py").write_text("open('was run', 'w')")
    own = {"auto_map": {"AutoConfig": "modeling.Config", "AutoModel": "modeling.Model"}}
    Path("config.json").write_text(json.dumps({"model_type": "novel"} | own))
    assert "never runs a repository's own code" in cli("plan", "--model", ".", status=2).stderr
    assert not Path("was run").exists()


def test_a_run_of_a_configuration_says_whose_speed_it_is(out):
    Path("bert.json").write_text(json.dumps(CONFIGS["bert"] | {"model_type": "bert"}))
    axes = ["--axis", "batch_size=2", "--axis", "mode=infer"]
    printed = cli("run", "--model", "bert.json", *axes, "--out", out).stdout
    (row,) = paradnn.load(out).to_dict("records")
    assert (row["status"], row["config"], row["length"]) == ("ok", "bert.json", 16)
    assert row["tokens_per_second"] == pytest.approx(32 / row["step_seconds"])
    assert np.isnan(row["time_to_first_token"])
    for text in (printed, (out / "report/index.html").read_text()):
        assert "A PyTorch model runs through JAX here" in text


def test_a_model_of_70_billion_parameters_is_counted_in_under_2_gb():
    sizes = dict(hidden_size=8192, intermediate_size=28672, num_hidden_layers=80, vocab_size=128256)
    sizes |= dict(num_attention_heads=64, num_key_value_heads=8, architectures=["LlamaForCausalLM"])
    Path("config.json").write_text(json.dumps(sizes | {"model_type": "llama"}))
    axes = ["--axis", "config=config.json", "--axis", "batch_size=1", "--costs", "--format", "json"]
    psutil, most = pytest.importorskip("psutil"), 0
    with psutil.Popen(
        [*COMMAND, "plan", "--model", "huggingface", *axes], stdout=subprocess.PIPE
    ) as plan:
        while plan.poll() is None:
            with contextlib.suppress(psutil.Error):
                most = max(
                    most, sum(each.memory_info().rss for each in (plan, *plan.children(True)))
                )
            time.sleep(0.2)
        (row,) = json.load(plan.stdout)
    # Llama 3 70B's published count.
    assert row["params"] == 70_553_706_496
    assert 10**8 < most < 2 * 10**9
