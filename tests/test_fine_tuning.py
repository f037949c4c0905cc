"""LoRA, accumulation, the loss in chunks and recomputation by layer."""

from functools import partial

import jax
import numpy as np
import optax
import pytest
from helpers import variant

from paradnn.costs.closed_forms import closed_form, forward_pass, least_bytes
from paradnn.costs.operations import Role
from paradnn.engine.formulations.chunked_loss import chunked_cross_entropy
from paradnn.engine.step.compiling import compile_program, trace
from paradnn.engine.step.values import fill
from paradnn.engine.timing.measure import losses
from paradnn.engine.tracing.model import leaf_names
from paradnn.protocol import Job
from paradnn.spec.sweep import read_sweep

TINY = variant("llm", 1, 32, 2, 1, 16, 48, 40, 6, False, 1, 1, 4, optimizer="adam")


def test_lora_by_hand():
    grid = dict(config="llama-3-8b", length=512, batch_size=1, dtype="bfloat16", optimizer="adam")
    full, lora = read_sweep(grid | {"lora_rank": [0, 16]})
    # What PEFT reports for this model, with rank 16 on all seven matrices.
    adapters, weights = 41_943_040, 8_030_261_248
    assert sum(each.elements for each in forward_pass(lora).having_role(Role.WEIGHT)) == adapters
    assert least_bytes(lora) == pytest.approx(2 * weights + 3 * 4 * adapters, rel=1e-6)
    # A frozen matrix needs no gradient of its own, which is one of three matmuls.
    assert closed_form(lora).flops / closed_form(full).flops == pytest.approx(2 / 3, rel=0.02)
    embedding = 128256 * 4096
    narrow = (weights - embedding) * (0.5 + 2 / 128) + 2 * embedding + 3 * 4 * adapters
    assert least_bytes(lora.having(quantization="int4-weights")) == pytest.approx(narrow, rel=1e-3)


@pytest.mark.parametrize(
    "axes",
    [
        # Scales are counted for whole groups of 128 inputs.
        dict(quantization="int4-weights", width=128, head_dim=64, ffn=128),
        pytest.param(
            dict(quantization="int8-weights", experts=3, remat=True), marks=pytest.mark.slow
        ),
        pytest.param(dict(dtype="bfloat16", kv_rank=8, rotary_dim=4), marks=pytest.mark.slow),
    ],
    ids=str,
)
def test_lora_trains_every_adapter_and_nothing_else(axes):
    of = TINY.having(lora_rank=2, **axes)
    program = compile_program(trace(Job(of), learning_rate=0.01))
    carried, fixed = fill(program.step)
    before, leaves = jax.tree.map(np.array, carried), jax.tree.leaves(carried)
    found = []
    for _ in range(4):
        leaves = program.code(leaves, jax.tree.leaves(fixed))
        after = jax.tree.unflatten(jax.tree.structure(before), map(np.array, leaves))
        found.append(float(after["result"]))
    assert found == sorted(set(found), reverse=True)
    pairs = zip(*(jax.tree.leaves(each["params"]) for each in (before, after)), strict=True)
    changed = [not np.array_equal(*pair) for pair in pairs]
    assert changed == ["adapter" in name for name in leaf_names(before["params"])]
    held = program.code.memory_analysis().argument_size_in_bytes
    assert held == pytest.approx(least_bytes(of), rel=0.03)


def test_accumulation_keeps_the_flops_and_reads_the_weights_in_each_pass():
    whole = variant("fc", 2, 512, 512, 512, 8, optimizer="sgd")
    parts, weights = whole.having(accumulation=4), 4 * 3 * 512 * 513
    assert closed_form(parts).flops == closed_form(whole).flops
    # Each pass reads the weights twice, writes a gradient, and adds that to the sum.
    more = (3 * (2 - 1 / 3 + 1) + 4 * 3) * weights
    assert closed_form(parts).bytes - closed_form(whole).bytes == pytest.approx(more, rel=0.01)
    assert least_bytes(parts) - least_bytes(whole) == weights
    assert closed_form(parts.having(mode="infer")) == closed_form(whole.having(mode="infer"))


def test_the_loss_in_chunks_is_optaxs():
    random = np.random.default_rng(0)
    x, matrix = (random.standard_normal(shape, "float32") for shape in ((4, 5, 8), (8, 11)))
    labels = random.integers(11, size=(4, 5))

    def plain(x, matrix):
        return optax.softmax_cross_entropy_with_integer_labels(x @ matrix, labels).mean()

    chunked = partial(chunked_cross_entropy, labels=labels, chunks=3, replicas=2)
    found, expected = (jax.jit(jax.value_and_grad(f, (0, 1)))(x, matrix) for f in (chunked, plain))
    for pair in zip(*map(jax.tree.leaves, (found, expected)), strict=True):
        np.testing.assert_allclose(*pair, atol=1e-6)


@pytest.mark.slow
def test_a_step_trains_alike_with_its_loss_in_chunks(monkeypatch):
    of = TINY.having(tied=True, devices=2, parallelism="fsdp", remat=True)
    expected = losses(Job(of), 3, 0.01)
    monkeypatch.setattr("paradnn.costs.loss.CHUNK_LOGITS", 5 * 40)
    monkeypatch.setattr("paradnn.costs.loss.FEWEST_CHUNK_TOKENS", 1)
    assert "chunked-loss" in trace(Job(of)).info.formulations
    assert losses(Job(of), 3, 0.01) == pytest.approx(expected, rel=1e-5)


@pytest.mark.slow
def test_no_step_holds_all_of_its_logits():
    of = TINY.having(vocab_size=2**16, length=128, batch_size=128)
    assert compile_program(trace(Job(of))).info.memory_bytes < 4 * 2**16 * 128 * 128 / 4


@pytest.mark.parametrize("axes", [{}, dict(lora_rank=2, quantization="int8-weights")], ids=str)
def test_remat_keeps_the_input_of_each_layer_alone(axes):
    step = trace(Job(TINY.having(layers=5, remat=True, **axes))).step
    jaxpr = jax.make_jaxpr(step.model.apply)(step.model.params, {}, step.model.inputs)
    segments = [each for each in jaxpr.eqns if each.primitive.name in ("checkpoint", "remat2")]
    # The first is the embedding. A quantized output layer follows with one of its own.
    kept = [[var.aval.shape for var in each.outvars] for each in segments]
    assert kept == [[(4, 6, 32)]] * 6 + [[(4, 6, 40)]] * bool(axes)
