"""The model `llm`, against Hugging Face Transformers, NumPy and hand formulas."""

import tracemalloc
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from data.record_transformers import TOKENS
from flax import linen as nn
from helpers import variant
from transformers_weights import RECORDED, our_params

import paradnn
from paradnn.costs.closed_forms import closed_form, forward_pass, least_bytes
from paradnn.costs.operations import Role
from paradnn.engine.step.compiling import compile_program, trace
from paradnn.engine.step.values import fill
from paradnn.families.llm.feed_forward import Experts, draw_experts
from paradnn.families.llm.model import Llm
from paradnn.protocol import Job
from paradnn.spec.config_axes import convert
from paradnn.spec.llm_sizes import LlmSizes
from paradnn.spec.sweep import read_sweep
from paradnn.spec.validity import why_invalid
from paradnn.spec.variant import Variant

CASES = Path(__file__).with_name("data") / "cases"


def recorded(kind, **axes):
    config = convert(RECORDED["tiny"][kind]["config"])
    derived = {name: each.value(config.axes) for name, each in config.derived.items()}
    grid = {"family": "llm", "length": 5, "batch_size": 2} | config.axes | derived | axes
    return next(iter(read_sweep(grid)))


@pytest.mark.parametrize("kind", RECORDED["tiny"])
def test_logits_are_those_of_transformers(kind):
    of = recorded(kind)
    apply = jax.jit(Llm(LlmSizes.of(of), jnp.float32).apply, static_argnames="train")
    ours = apply({"params": our_params(of, kind)}, jnp.array(TOKENS), train=True)
    np.testing.assert_allclose(ours, RECORDED["tiny"][kind]["logits"], atol=3e-5)


@pytest.mark.parametrize(
    ("kind", "axes", "tolerance"),
    [
        ("gemma2", {}, 3e-5),
        ("deepseek_v2", {}, 3e-5),
        *(
            pytest.param(*case, marks=pytest.mark.slow)
            for case in [
                ("ministral", {"devices": 4, "parallelism": "tensor"}, 3e-5),
                ("gpt2", {}, 3e-5),
                ("mixtral", {"cache_dtype": "int8"}, 0.1),
                ("deepseek_v3", {"cache_dtype": "fp8"}, 0.1),
            ]
        ),
    ],
    ids=str,
)
def test_so_are_those_of_decoding_through_the_cache(kind, axes, tolerance):
    of, tokens = recorded(kind, mode="decode", **axes), np.array(TOKENS)
    model, expected = Llm(LlmSizes.of(of), jnp.float32), np.array(RECORDED["tiny"][kind]["logits"])
    shapes = jax.eval_shape(lambda: model.init(jax.random.key(0), tokens, train=False))
    # A slot that has not been written must not be read, whatever it holds.
    cache = jax.tree.map(lambda x: np.full(x.shape, 9, x.dtype), shapes["cache"])
    variables = {"params": our_params(of, kind), "cache": cache}
    apply = jax.jit(model.apply, static_argnames=("train", "decode", "mutable"))
    prompt = 3 if kind == "ministral" else 1
    for start, end in [(0, prompt), *((n, n + 1) for n in range(prompt, 5))]:
        logits, changed = apply(
            variables, tokens[:, start:end], train=False, decode=start > 0, mutable="cache"
        )
        variables |= changed
        np.testing.assert_allclose(logits, expected[:, end - 1], atol=tolerance)
    assert ("cache_dtype" in axes) == (np.abs(logits - expected[:, -1]).max() > 3e-5)


def test_each_expert_works_on_its_own_tokens_alone():
    of = variant("llm", 1, 5, 1, 1, 2, 7, 9, 3, False, 9, 2, 2, mode="infer", biases=True)
    sizes, random = LlmSizes.of(of), np.random.default_rng(2)
    layer, x = Experts(sizes, jnp.float32, touched=7), random.normal(size=(2, 3, 5))
    shapes = nn.meta.unbox(jax.eval_shape(layer.init, jax.random.key(0), x))
    variables = jax.tree.map(lambda leaf: random.normal(0, 0.4, leaf.shape), shapes)
    params, chosen = variables["params"], draw_experts(sizes, 2, 3, 7)

    def linear(name, row, expert=slice(None)):
        return row @ params[name]["kernel"][expert] + params[name]["bias"][expert]

    expected = np.zeros((6, 5))
    for token, row in enumerate(x.reshape(6, 5)):
        shares = np.exp(linear("router", row))[chosen[token]]
        for expert, share in zip(chosen[token], shares / shares.sum(), strict=True):
            gate, up = linear("gate", row, expert), linear("up", row, expert)
            expected[token] += share * linear("down", gate / (1 + np.exp(-gate)) * up, expert)
    np.testing.assert_allclose(
        jax.jit(layer.apply)(variables, x).reshape(6, 5), expected, atol=1e-5
    )
    assert set(chosen.ravel()) == set(range(7))
    assert (chosen[:, 0] != chosen[:, 1]).all()


@pytest.mark.parametrize(("experts", "active", "tokens"), [(8, 2, 2), (8, 2, 5), (128, 8, 31)])
def test_as_many_experts_are_read_as_a_random_router_touches(experts, active, tokens):
    draws = np.random.default_rng(0).random((2000, tokens, experts)).argsort()[..., :active]
    of = variant("llm", 32, 8, 1, 1, 8, 8, 8, 4, False, experts, active, tokens, mode="decode")
    touched = [kind.touched_experts for kind in LlmSizes.of(of).layer_kinds()]
    assert np.mean(touched) == pytest.approx(np.mean([len(np.unique(d)) for d in draws]), rel=0.01)


@pytest.mark.parametrize("config", ["mixtral-8x7b", "qwen3-30b-a3b"])
def test_no_step_with_experts_gets_faster_as_its_batch_grows(config):
    grid = dict(config=config, mode="decode", length=128, batch_size=list(range(1, 70)))
    assert paradnn.plan(grid, costs=True)["bytes"].is_monotonic_increasing
    assert paradnn.predict(sweep=grid, on="H200")["step_seconds"].is_monotonic_increasing


def test_the_bytes_and_memory_of_real_models_by_hand():
    # A batch of B touches 128 (1 - (120 / 128) ** B) experts of 9.4 MB, in each of 48 layers.
    moved = paradnn.plan(CASES / "experts.toml", costs=True)["bytes"]
    assert list(moved) == pytest.approx([40e9, 53e9, 54e9], rel=0.02)
    for name, chip, expected in [
        ("window", "h100", 14.5e9 + 8.6e9),
        ("fp8", "h200", 72e9),
        ("few-kv-heads", "h100", 61e9 / 8 + 8 * 4096 * 48 * 2 * 128 * 2),
    ]:
        found = paradnn.predict(sweep=CASES / f"{name}.toml", on=chip)["memory_bytes"].item()
        assert found == pytest.approx(expected, rel=0.02)
    (latent,) = read_sweep(CASES / "latent.toml")
    cache = forward_pass(latent).having_role(Role.CACHE)
    assert sum(each.bytes for each in cache) == 2 * 1024 * (64 + 16) * 2 + 4


def test_the_work_under_a_window_stops_growing():
    grid = dict(config="mistral-7b", batch_size=1, length=[8192, 16384, 24576])
    assert paradnn.plan(grid | {"mode": "decode"}, costs=True)["bytes"].nunique() == 1
    prefill = paradnn.plan(grid | {"mode": "infer"}, costs=True)
    assert (prefill["flops"] - prefill["masked_flops"]).diff().nunique() == 1


@pytest.mark.parametrize(
    ("mode", "tokens", "logits", "passes"),
    [("train", 15, 15, 3), ("infer", 15, 3, 1), ("decode", 3, 3, 1)],
)
def test_flops_and_tokens_by_hand(mode, tokens, logits, passes):
    costs = closed_form(variant("llm", 2, 16, 4, 2, 6, 24, 11, 5, False, 8, 2, 3, mode=mode))
    projections = 16 * (4 + 2 + 2) * 6 + 4 * 6 * 16
    per_token = projections + 2 * 4 * 6 * 5 + 16 * 8 + 2 * 3 * 16 * 24
    assert costs.flops == 2 * passes * (2 * tokens * per_token + logits * 16 * 11)
    assert costs.tokens == tokens


def test_decoding_reads_the_active_weights_and_the_cache_once():
    grid = {"family": "llm", "config": "mixtral-8x7b", "mode": "decode", "dtype": "bfloat16"}
    (of,) = read_sweep(grid | {"length": 8192, "batch_size": 1})
    # Mixtral's paper gives 12.9 billion active parameters, of which the embedding is not read.
    weights, cache = 12.88e9 - 32000 * 4096, 2 * 32 * 8192 * 8 * 128
    assert closed_form(of).bytes == pytest.approx(2 * (weights + cache), rel=0.002)
    assert closed_form(of.having(quantization="int8")).bytes == pytest.approx(
        weights + 2 * cache, rel=0.004
    )
    assert least_bytes(of) == 2 * (46_702_792_704 + cache + of["vocab_size"]) + 8


def test_the_cache_is_full_and_is_updated_in_place():
    of = variant("llm", 2, 16, 2, 1, 64, 8, 11, 4096, False, 1, 1, 1, mode="decode")
    program = compile_program(trace(Job(of)))
    sizes, one_array = program.code.memory_analysis(), 4 * 2 * 4096 * 32
    assert sizes.alias_size_in_bytes >= 4 * one_array
    assert sizes.temp_size_in_bytes < one_array
    carried, fixed = fill(program.step)
    before = np.array(carried["state"]["cache"]["layer_1"].keys)
    leaves = program.code(jax.tree.leaves(carried), jax.tree.leaves(fixed))
    after = jax.tree.unflatten(jax.tree.structure(carried), leaves)["state"]["cache"][
        "layer_1"
    ].keys
    assert before.std() == pytest.approx(1, abs=0.05)
    assert np.flatnonzero((before != after).any(axis=(0, 1, 3))).tolist() == [4095]


def test_defaults_follow_the_other_axes_and_give_the_same_ids():
    grid = dict(family="llm", layers=1, width=[24, 25], heads=[2, 4], ffn=8, vocab_size=9, length=3)
    first, second, odd, _ = read_sweep(grid | {"batch_size": 1})
    assert [(v["kv_heads"], v["head_dim"]) for v in (first, second)] == [(2, 12), (4, 6)]
    assert first.id == variant("llm", 1, 24, 2, 2, 12, 8, 9, 3, False, 1, 1, 1).id
    assert "Give head_dim" in why_invalid(odd, 1)


@pytest.mark.parametrize(
    ("axes", "reason"),
    [
        ({"kv_heads": 3}, "do not divide among 3 kv_heads"),
        ({"head_dim": 5}, "even head_dim"),
        ({"active_experts": 5}, "more than its 4 experts"),
        ({"quantization": "int8"}, "not for training"),
        ({"quantization": "fp8", "lora_rank": 2}, "no gradient passes"),
        ({"devices": 8, "parallelism": "tensor"}, "heads = 4 does not divide among 8"),
        ({"heads": 6, "devices": 3, "parallelism": "tensor"}, "kv_heads = 2 does not divide"),
        ({"devices": 4, "tensor_devices": 3}, "tensor_devices = 3 does not divide 4 devices"),
        ({"devices": 8, "parallelism": "expert"}, "4 experts do not divide among 8"),
        ({"accumulation": 3}, "does not divide into an accumulation of 3"),
        ({"accumulation": 4, "devices": 4}, "2 in each of 4 passes does not divide among 4"),
        ({"kv_rank": 8}, "Give rotary_dim"),
        ({"positions": 8}, "more than its 8 positions"),
    ],
)
def test_what_is_no_model_says_why(axes, reason):
    assert reason in why_invalid(Variant.example("llm").having(**axes), 8)


def test_filling_keeps_no_second_copy_on_the_host():
    of = variant("llm", 12, 256, 2, 2, 128, 1024, 1024, 4, False, 1, 1, 1, mode="decode")
    step, largest = trace(Job(of)).step, 4 * 256 * 1024
    fill(step)
    tracemalloc.start()
    fill(step)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert largest < peak < least_bytes(of) / 3
