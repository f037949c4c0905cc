"""Each backend's attention and decoding mean what the plain layers do, and a kernel may fail."""

from functools import partial
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import stored, target_for, variant

import paradnn
from paradnn.costs.attention import CUDNN, IN_BLOCKS, PALLAS, choose_attention
from paradnn.costs.totals import Costs
from paradnn.engine.formulations import reformulate
from paradnn.engine.formulations.attention import attend_by_pallas, attend_padded
from paradnn.engine.formulations.blocked_attention import attend_in_blocks
from paradnn.engine.formulations.gpu_weights import with_transposed_weights
from paradnn.engine.frameworks.building import build_model
from paradnn.engine.step.compiling import compile_program, trace
from paradnn.engine.step.quantization import quantized
from paradnn.engine.tracing.counting import Count
from paradnn.families.layers import Attention
from paradnn.protocol import Failure, Job, StepInfo
from paradnn.spec.variant import Variant
from paradnn.store.records import Cause

H100 = SimpleNamespace(platform="gpu", compute_capability="9.0")
T4 = SimpleNamespace(platform="gpu", compute_capability="7.5")
TPU = SimpleNamespace(platform="tpu")


@pytest.mark.parametrize(
    ("backend", "capability", "dtype", "length", "head", "expected"),
    [
        ("gpu", 8.0, "float16", 16, 128, CUDNN),
        ("gpu", 7.5, "float16", 16, 64, None),
        ("gpu", 7.5, "float16", 2048, 64, IN_BLOCKS),
        ("gpu", None, "float16", 16, 64, None),
        ("gpu", 9.0, "float32", 16, 64, None),
        ("gpu", 9.0, "bfloat16", 15, 64, CUDNN),
        ("gpu", 9.0, "bfloat16", 16, 60, None),
        ("gpu", 9.0, "bfloat16", 4096, 256, IN_BLOCKS),
        ("tpu", None, "bfloat16", 256, 64, PALLAS),
        ("tpu", None, "bfloat16", 200, 64, None),
        ("cpu", None, "float32", 2048, 64, IN_BLOCKS),
    ],
)
def test_each_device_gets_its_form(backend, capability, dtype, length, head, expected):
    assert choose_attention(backend, capability, dtype, [length], [head]) == expected


@pytest.mark.parametrize(("causal", "window"), [(True, 0), (False, 0), (True, 10)])
@pytest.mark.parametrize(
    ("attend", "length"),
    [
        (lambda causal: partial(attend_in_blocks, causal, 8), 24),
        (lambda causal: partial(attend_in_blocks, causal, 8), 19),
        (lambda causal: partial(attend_by_pallas, causal, interpret=True), 256),
    ],
    ids=["whole blocks", "a padded block", "pallas"],
)
@pytest.mark.slow
def test_values_and_gradients_equal_those_of_jaxs_own_attention(attend, length, causal, window):
    random = np.random.default_rng(0)
    *arrays, weights = (random.normal(size=(2, length, n, 16)).astype("f") for n in (4, 2, 2, 4))

    def with_gradients(function):
        outputs, backward = jax.vjp(function, *arrays)
        return outputs, *backward(weights)

    reach = (window - 1, 0) if window else None
    reference = partial(jax.nn.dot_product_attention, is_causal=causal, local_window_size=reach)
    both = partial(attend(causal), window=window), reference
    found, expected = (jax.jit(partial(with_gradients, f))() for f in both)
    for own, other in zip(found, expected, strict=True):
        np.testing.assert_allclose(own, other, atol=2e-4)


@pytest.mark.slow
def test_a_long_sequence_never_holds_all_its_scores():
    of = variant("transformer", 1, 16, 2, 4096, 8, True, 1)
    blocked, plain = (compile_program(trace(Job(of, formulations=on))).info for on in (True, False))
    assert IN_BLOCKS in blocked.formulations
    assert blocked.memory_bytes < 4 * 4096**2 < plain.memory_bytes


@pytest.mark.parametrize(
    "sizes",
    [
        ("transformer", 1, 16, 2, 6, 8, True),
        ("transformer", 1, 16, 2, 6, 8, False),
        ("llm", 1, 16, 4, 2, 8, 8, 8, 6, False, 1, 1),
    ],
)
@pytest.mark.slow
def test_the_call_to_cudnn_means_what_the_plain_layer_does(sizes, monkeypatch):
    """XLA's implementation of the same JAX function stands in for cuDNN's."""
    attend = jax.nn.dot_product_attention
    monkeypatch.setattr(
        jax.nn,
        "dot_product_attention",
        lambda *arrays, implementation, **rest: attend(*arrays, **rest),
    )
    window = {"window": 3} if sizes[0] == "llm" else {}
    model = build_model(variant(*sizes, 2, dtype="bfloat16", **window))
    values, used = jax.jit(model.initialise)(), set()
    both = reformulate(model, target_for(H100), used), model
    fused, plain = (jax.jit(each.apply)(*values)[0] for each in both)
    assert used == {CUDNN}
    np.testing.assert_allclose(np.float32(fused), np.float32(plain), atol=0.06)


def test_a_window_skips_its_blocks_and_values_may_be_narrower():
    query, key = np.random.default_rng(0).standard_normal((2, 1, 64, 2, 6), "float32")
    blocked, arrays = partial(attend_in_blocks, True, 8, window=9), (query, key, key[..., :4])
    expected = jax.jit(Attention(True, 9).apply)({}, *arrays)
    np.testing.assert_allclose(jax.jit(blocked)(*arrays), expected, atol=1e-5)
    # Each of eight blocks of queries meets its own keys, and all but the first those before.
    assert "length=15" in str(jax.make_jaxpr(blocked)(*arrays))


@pytest.mark.parametrize("quantization", ["none", "int8", "int4-weights"])
@pytest.mark.slow
def test_the_formulations_decode_the_same_logits_and_cache(quantization):
    of = Variant.example("llm").having(dtype="float32", mode="decode", batch_size=3, experts=6)
    of = of.having(biases=True, window=7, quantization=quantization)
    plain, used = build_model(of), set()
    both = reformulate(plain, target_for(of=of), used), plain
    if quantization != "none":
        both = [quantized(each, of, Count(of, plain).dense_weights) for each in both]
    values = jax.jit(both[0].initialise)()
    own, expected = (jax.tree.leaves(jax.jit(each.apply)(*values)) for each in both)
    assert used == {"scattered-cache-write", "batched-experts"}
    for pair in zip(own, expected, strict=True):
        np.testing.assert_allclose(*pair, atol=1e-4)


GRID = dict(family="transformer", layers=[1, 2, 3], width=16, heads=2, length=8, vocab_size=8)
GRID |= dict(batch_size=2)


@pytest.mark.parametrize("causal", [False, True])
def test_padding_an_odd_length_changes_nothing(causal):
    arrays = np.random.default_rng(0).standard_normal((3, 2, 5, 2, 8), "float32")

    def results(attend):
        return jax.jit(jax.value_and_grad(lambda x: jnp.sin(attend(*x)).sum()))(arrays)

    padded = results(partial(attend_padded, causal, kernel="xla"))
    for ours, plain in zip(padded, results(partial(Attention(causal).apply, {})), strict=True):
        np.testing.assert_allclose(ours, plain, atol=1e-5)


def break_kernel(fake, cause, even_without=False):
    def outcome(_):
        is_used = CUDNN not in fake.jobs[-1].without
        step = StepInfo(Costs(), formulations=(CUDNN,) * is_used)
        return Failure(cause, "no engine found", step) if is_used or even_without else 0.01

    fake.outcome = outcome


def test_a_kernel_that_fails_is_tried_once_even_across_a_resumption(fake, capsys):
    break_kernel(fake, Cause.ERROR)
    paradnn.run(GRID | dict(layers=[1, 2]), out="run", report=False)
    table = paradnn.run(GRID, out="run", report=False)
    assert [CUDNN in job.without for job in fake.jobs] == [False, True, True, True]
    assert capsys.readouterr().err.count("The kernel cudnn-attention fails here") == 1
    assert [each.failed_kernels for each in stored("run")] == [{CUDNN: "no engine found"}] * 3
    assert table["warnings"].str.contains("kernel_failed").all()


@pytest.mark.parametrize(
    ("cause", "even_without", "status"),
    [(Cause.KERNEL_LIMIT, False, "ok"), (Cause.ERROR, True, "error")],
)
def test_a_kernel_is_kept_unless_it_is_to_blame_for_every_shape(fake, cause, even_without, status):
    break_kernel(fake, cause, even_without)
    paradnn.run(GRID | dict(layers=[1, 2]), out="run", report=False)
    assert [CUDNN in job.without for job in fake.jobs] == [False, True] * 2
    assert {(each.status, bool(each.failed_kernels)) for each in stored("run")} == {(status, False)}


@pytest.mark.slow
def test_transposed_weights_give_the_same_logits():
    of = Variant.example("llm").having(
        dtype="float32", mode="infer", quantization="int8", tied=True
    )
    plain, used = build_model(of), set()
    model = quantized(plain, of, Count(of, plain).dense_weights)
    turned = with_transposed_weights(model, target_for(T4, of), used)
    found, expected = (jax.jit(lambda m=m: m.apply(*m.initialise())[0])() for m in (turned, model))
    np.testing.assert_allclose(found, expected, atol=1e-5)
    assert turned.params["layer_0"]["attention"]["qkv"]["kernel"].transposed.shape == (128, 64)
    assert len(jax.tree.leaves(turned.distributions)) == len(jax.tree.leaves(turned.params))
