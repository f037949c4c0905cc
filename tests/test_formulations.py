"""Each formulation gives the plain layer's outputs and gradients."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen as nn

from paradnn.engine.compiling import finish, trace
from paradnn.engine.formulations import compiler_options, cpu_convolution, cpu_product, reformulate
from paradnn.engine.measure import load
from paradnn.engine.model import Model
from paradnn.families.layers import MaxPool
from paradnn.families.rnn import Recurrent
from paradnn.protocol import Job
from paradnn.spec.variant import Variant

AS_PRODUCT = "conv-gradient-as-product"
RECURRENT = "batched-recurrent-gradient"
CASES = [
    ("long-product", nn.Dense(9), (2, 5, 8)),
    ("long-product", nn.Dense(3, use_bias=False), (4, 8)),
    ("long-product", nn.Dense(3), (12, 5)),
    ("conv-as-product", nn.Conv(6, (1, 1), 2, padding=0), (2, 7, 6, 5)),
    ("conv-as-product", nn.Conv(6, (3, 3), 1, padding=1), (4, 2, 3, 5)),
    ("conv-as-product", nn.Conv(32, (3, 3), 2, padding=1), (2, 1, 4, 3)),
    ("paired-pixels", nn.Conv(8, (7, 7), 2, padding=3, use_bias=False), (2, 13, 16, 3)),
    ("paired-pixels", nn.Conv(8, (3, 3), 2, padding=0), (2, 10, 9, 3)),
    ("paired-pixels", nn.Conv(8, (4, 4), 2, padding=1), (1, 9, 11, 1)),
    (AS_PRODUCT, nn.Conv(32, (3, 3), 2, padding=1), (4, 13, 12, 3)),
    (AS_PRODUCT, nn.Conv(32, (3, 3), 2, padding=1), (2, 6, 7, 16)),
    (AS_PRODUCT, nn.Conv(32, (3, 3), 1, padding=1), (4, 5, 6, 32)),
    (AS_PRODUCT, nn.Conv(32, (5, 5), 3, padding=0), (1, 18, 20, 32)),
    ("depthwise-as-sum", nn.Conv(6, (3, 3), 2, padding=1, feature_group_count=6), (2, 7, 8, 6)),
    ("depthwise-as-sum", nn.Conv(4, (5, 5), padding=0, feature_group_count=4), (1, 7, 6, 4)),
    ("fused-batch-norm", nn.BatchNorm(use_running_average=False), (4, 3, 3, 5)),
    ("indexed-max-pool", MaxPool(), (2, 7, 8, 3)),
    ("indexed-max-pool", MaxPool((0, 0)), (2, 8, 9, 3)),
    *((RECURRENT, Recurrent(cell), (5, 2, 8)) for cell in ("basic", "lstm", "gru")),
]


@pytest.mark.parametrize(("name", "layer", "shape"), CASES)
def test_same_outputs_state_and_gradients(name, layer, shape, monkeypatch):
    monkeypatch.setattr(cpu_convolution, "CHUNK_PIXELS", 70)
    monkeypatch.setattr(cpu_product, "_gains", lambda rows, inner, *_: inner >= 8)
    monkeypatch.setattr(cpu_product, "_is_tall", lambda rows, *_: rows >= 10)
    random = np.random.default_rng(0)
    # Rounded, so that a pool's windows hold ties.
    x = random.normal(0.5, 1, shape).round(1).astype(np.float32)
    shapes = jax.eval_shape(layer.init, jax.random.key(0), x)
    state = jax.tree.map(lambda s: random.normal(0, 0.3, s.shape).astype(np.float32), shapes)
    params = state.pop("params", {})

    def apply(params, state, x):
        return layer.apply({"params": params, **state}, x, mutable=list(state))

    def everything(apply):
        def loss(params, x):
            y, after = apply(params, state, x)
            return (y * jnp.cos(jnp.arange(y.size)).reshape(y.shape)).sum(), (y, after)

        return jax.tree.leaves(jax.jit(jax.grad(loss, (0, 1), has_aux=True))(params, x))

    used = set()
    tuned = reformulate(Model(apply, *[None] * 8), jax.devices()[0], used)
    for found, expected in zip(everything(tuned.apply), everything(apply), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-4)
    # A recurrent layer has a dense one for its input.
    assert used == ({name, "long-product"} if name == RECURRENT else {name})


def test_the_record_names_them_and_a_flag_turns_them_off():
    axes = {"blocks": 1, "filters": 4, "image_size": 16, "output_size": 3, "batch_size": 2}
    variant = Variant.of("cnn", block="residual", dtype="float32", **axes)
    tuned, plain = (trace(Job(variant, formulations=on)).fields for on in (True, False))
    assert {"indexed-max-pool", "fused-batch-norm"} <= set(tuned["formulations"])
    assert plain["formulations"] == []
    assert tuned["flops"] == plain["flops"]


def test_updating_in_place_copies_no_weights_and_gives_the_same_ones():
    axes = {"layers": 3, "nodes": 24, "input_size": 8, "output_size": 3, "batch_size": 2}
    found = []
    for on in (True, False):
        job = Job(Variant.of("fc", dtype="float32", **axes), formulations=on)
        program = finish(trace(job, learning_rate=0.1))
        assert not on or not re.search(r"f32\[24,24\]\S* copy\(", program.code.as_text())
        (stepper := load(program, job, lambda _: None))(3)
        found.append(np.concatenate([np.ravel(part) for part in stepper.carried]))
    np.testing.assert_allclose(*found, rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize("groups", [1, 4, 16])
def test_only_dense_convolutions_change_library_and_give_the_same_result(groups):
    layer, x = nn.Conv(32, (3, 3), feature_group_count=groups), np.ones((1, 5, 5, 32), "f")
    params = layer.init(jax.random.key(0), x)
    lowered = jax.jit(layer.apply).lower(params, x)
    options = compiler_options(lowered, jax.devices()[0], False, {AS_PRODUCT})
    assert bool(options) == (groups == 1 and cpu_product.reaches_eigen())
    found = lowered.compile(compiler_options=options)(params, x)
    np.testing.assert_allclose(found, layer.apply(params, x), atol=1e-5)
