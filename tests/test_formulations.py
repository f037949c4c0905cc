"""Each formulation gives the plain layer's outputs and gradients."""

import re
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen as nn
from helpers import target_for

from paradnn.costs.tuning import ProbedKind
from paradnn.engine.compat import supported
from paradnn.engine.formulations import compiler_options, options, reformulate
from paradnn.engine.step.compiling import compile_program, trace
from paradnn.engine.timing.measure import load
from paradnn.engine.tracing.model import Model
from paradnn.families.layers import MaxPool
from paradnn.families.rnn import Recurrent
from paradnn.protocol import Job
from paradnn.spec.variant import Variant

STRIDED = "strided-conv-gradient"
RECURRENT = "batched-recurrent-gradient"


class Spelled(nn.Module):
    """Any function of the input and a kernel, as a plug-in might write it."""

    function: Callable
    kernel: tuple = (1,)

    @nn.compact
    def __call__(self, x):
        kernel = self.param("kernel", nn.initializers.ones, self.kernel)
        return self.function(x, kernel) + kernel.sum()


class NormByKeyword(nn.Module):
    @nn.compact
    def __call__(self, x):
        return nn.BatchNorm(axis=1, use_bias=False)(x, use_running_average=False)


def channels_first(x, kernel):
    return jax.lax.conv_general_dilated(x, kernel, (1, 1), "SAME", feature_group_count=4)


def in_a_loop(x, kernel):
    return jax.lax.scan(lambda x, _: (jax.checkpoint(channels_first)(x, kernel), None), x, None, 2)[
        0
    ]


DEPTHWISE = "depthwise-as-sum"
# The same operations in other words.
SPELLINGS = [
    (DEPTHWISE, nn.Conv(6, (3, 3), feature_group_count=6), (2, 7, 8, 6)),
    (DEPTHWISE, nn.Conv(6, (3, 3), (2, 2), feature_group_count=6), (2, 8, 7, 6)),
    (DEPTHWISE, nn.Conv(6, (3, 2), (1, 2), "VALID", feature_group_count=6), (7, 8, 6)),
    (DEPTHWISE, nn.Conv(6, 4, padding="CAUSAL", feature_group_count=6), (2, 9, 6)),
    (DEPTHWISE, nn.Conv(6, (3, 3), padding="CIRCULAR", feature_group_count=6), (2, 7, 8, 6)),
    (DEPTHWISE, Spelled(channels_first, (4, 1, 3, 3)), (2, 4, 6, 7)),
    (DEPTHWISE, Spelled(in_a_loop, (4, 1, 3, 3)), (2, 4, 6, 7)),
    ("conv-as-product", nn.Conv(6, (1, 1), (2, 1), [(0, 1), (2, 0)]), (2, 7, 6, 5)),
    (STRIDED, nn.Conv(6, (3, 3), (2, 2)), (2, 8, 10, 5)),
    (STRIDED, nn.Conv(6, (2, 5), (2, 2), "VALID"), (1, 11, 14, 5)),
    (STRIDED, nn.Conv(6, (4, 3), (2, 2), [(5, 0), (0, 4)]), (1, 9, 8, 5)),
    ("separate-average-pool", Spelled(lambda x, _: x.mean((1, 2))), (2, 4, 5, 3)),
    ("separate-average-pool", Spelled(lambda x, _: nn.avg_pool(x, (2, 2))), (2, 4, 5, 3)),
    ("fused-batch-norm", NormByKeyword(), (6, 5)),
    (
        "indexed-max-pool",
        Spelled(lambda x, _: nn.max_pool(x, (3, 3), (2, 2), "SAME")),
        (2, 8, 7, 3),
    ),
]
CASES = [
    ("conv-as-product", nn.Conv(6, (1, 1), 2, padding=0), (2, 7, 6, 5)),
    ("conv-as-product", nn.Conv(6, (3, 3), 1, padding=1), (4, 2, 3, 5)),
    ("conv-as-product", nn.Conv(32, (3, 3), 2, padding=1), (2, 1, 4, 3)),
    ("paired-pixels", nn.Conv(8, (7, 7), 2, padding=3, use_bias=False), (2, 13, 16, 3)),
    ("paired-pixels", nn.Conv(8, (3, 3), 2, padding=0), (2, 10, 9, 3)),
    ("paired-pixels", nn.Conv(8, (4, 4), 2, padding=1), (1, 9, 11, 1)),
    (STRIDED, nn.Conv(32, (3, 3), 2, padding=1), (2, 6, 7, 16)),
    ("depthwise-as-sum", nn.Conv(6, (3, 3), 2, padding=1, feature_group_count=6), (2, 7, 8, 6)),
    ("depthwise-as-sum", nn.Conv(4, (5, 5), padding=0, feature_group_count=4), (1, 7, 6, 4)),
    ("fused-batch-norm", nn.BatchNorm(use_running_average=False), (4, 3, 3, 5)),
    ("indexed-max-pool", MaxPool(), (2, 7, 8, 3)),
    ("indexed-max-pool", MaxPool((0, 0)), (2, 8, 9, 3)),
    *((RECURRENT, Recurrent(cell), (5, 2, 8)) for cell in ("basic", "lstm", "gru")),
]


def outputs_and_gradients(layer, shape, dtype="float32", winners=None, mode="train"):
    """Those with the CPU's formulations, those of the plain float32 layer, and the names used."""
    random = np.random.default_rng(0)
    # Eighths are exact in every dtype, and give a pool's windows ties.
    x = ((8 * random.normal(0.5, 1, shape)).round() / 8).astype(np.float32)
    shapes = nn.meta.unbox(jax.eval_shape(layer.init, jax.random.key(0), x))
    state = jax.tree.map(lambda s: random.normal(0, 0.3, s.shape).astype(np.float32), shapes)
    state = jax.tree.map(np.abs, state) | {"params": state.get("params", {})}
    params = state.pop("params")

    def model(layer):
        def apply(params, state, x):
            return layer.apply({"params": params, **state}, x, mutable=list(state))

        return Model(apply=apply, training=None, params=None, state=None, inputs=None, outputs=None)

    def everything(model, x):
        def loss(params, x):
            y, after = model.apply(params, state, x)
            return (y * jnp.cos(jnp.arange(y.size)).reshape(y.shape)).sum(), (y, after)

        return jax.tree.leaves(jax.jit(jax.grad(loss, (0, 1), has_aux=True))(params, x))

    narrow, used = layer.clone(dtype=jnp.dtype(dtype)) if hasattr(layer, "dtype") else layer, set()
    tuned = reformulate(model(narrow), target_for(mode=mode)._replace(winners=winners or {}), used)
    return everything(tuned, jnp.asarray(x, dtype)), everything(model(layer), x), used


def assert_close(found, expected, tolerance):
    for ours, plain in zip(found, expected, strict=True):
        np.testing.assert_allclose(np.float32(ours), plain, atol=tolerance * np.abs(plain).max())


@pytest.mark.parametrize(("name", "layer", "shape"), CASES + SPELLINGS)
def test_same_outputs_state_and_gradients(name, layer, shape):
    found, expected, used = outputs_and_gradients(layer, shape)
    assert used == {name}
    assert_close(found, expected, 2e-5)


@pytest.mark.parametrize("cell", ["basic", "lstm", "gru"])
def test_a_recurrent_layer_infers_the_same(cell):
    found, expected, used = outputs_and_gradients(Recurrent(cell), (3, 4, 8), mode="infer")
    assert used == {"copied-positions"}
    assert_close(found, expected, 2e-5)


@pytest.mark.parametrize(("name", "layer", "shape"), {case[0]: case for case in CASES}.values())
@pytest.mark.parametrize(("dtype", "tolerance"), [("bfloat16", 0.05), ("float16", 0.01)])
@pytest.mark.slow
def test_in_16_bits_they_stay_close_to_float32(name, layer, shape, dtype, tolerance):
    found, expected, used = outputs_and_gradients(layer, shape, dtype)
    assert used == {name}
    assert found[-1].dtype == dtype or name == "fused-batch-norm"
    assert_close(found, expected, tolerance)


@pytest.mark.parametrize(
    ("layer", "shape", "is_split"),
    [
        (nn.Dense(512), (1, 1, 512), True),
        (nn.Dense(512), (2, 512), False),
        (nn.Dense(512), (1, 500), False),
        (Spelled(lambda x, kernel: x @ kernel.T, (512, 512)), (1, 512), False),
    ],
)
def test_a_matvec_is_split_where_that_won_but_not_behind_a_transpose(layer, shape, is_split):
    winners = {ProbedKind.MATVEC: "split-matvec"}
    found, expected, used = outputs_and_gradients(layer, shape, winners=winners)
    assert used == ({"split-matvec"} if is_split else set())
    assert_close(found, expected, 1e-4)
    assert not outputs_and_gradients(layer, shape)[2]


@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        (nn.Conv(32, (3, 3), padding=1, kernel_dilation=2), (1, 8, 8, 4)),
        (nn.Conv(16, (3, 3), feature_group_count=8), (1, 8, 8, 8)),
        (nn.Conv(8, (3, 3), padding=1), (1, 8, 8, 8)),
        (nn.Conv(8, (3, 3), padding=1, feature_group_count=2), (1, 8, 8, 8)),
        (nn.BatchNorm(use_running_average=True), (4, 5)),
        (Recurrent("gru"), (3, 4, 8)),
    ],
)
def test_other_layers_are_left_alone(layer, shape):
    assert outputs_and_gradients(layer, shape)[2] == set()


def test_a_compiler_option_that_xla_lacks_is_left_out(monkeypatch):
    monkeypatch.setattr(options, "_IN_PLACE", {"xla_cpu_no_such_option": True})
    program = compile_program(trace(Job(Variant.example("fc").having(dtype="float32"))))
    assert "in-place-update" not in program.info.formulations


def test_the_record_names_them_and_a_flag_turns_them_off():
    axes = {"blocks": 1, "filters": 4, "image_size": 16, "output_size": 3, "batch_size": 2}
    variant = Variant.of("cnn", block="residual", dtype="float32", **axes)
    tuned, plain = (trace(Job(variant, formulations=on)).info for on in (True, False))
    assert {"indexed-max-pool", "fused-batch-norm"} <= set(tuned.formulations)
    assert plain.formulations == ()
    assert tuned.costs == plain.costs


def test_updating_in_place_copies_no_weights_and_gives_the_same_ones():
    axes = {"layers": 3, "nodes": 24, "input_size": 8, "output_size": 3, "batch_size": 2}
    found = []
    for on in (True, False):
        job = Job(Variant.of("fc", dtype="float32", **axes), formulations=on)
        program = compile_program(trace(job, learning_rate=0.1))
        assert not on or not re.search(r"f32\[24,24\]\S* copy\(", program.code.as_text())
        (stepper := load(program, job, lambda _: None))(3)
        found.append(np.concatenate([np.ravel(part) for part in stepper.carried]))
    np.testing.assert_allclose(*found, rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize("groups", [1, 4, 16])
def test_only_dense_convolutions_change_library_and_give_the_same_result(groups):
    layer, x = nn.Conv(32, (3, 3), feature_group_count=groups), np.ones((1, 5, 5, 32), "f")
    params = layer.init(jax.random.key(0), x)
    lowered = jax.jit(layer.apply).lower(params, x)
    chosen = compiler_options(lowered, target_for(mode="infer"), ProbedKind.CONVOLUTION, set())
    assert bool(chosen) == (groups == 1 and bool(supported(options.LIBRARIES["eigen-convolution"])))
    found = lowered.compile(compiler_options=chosen)(params, x)
    np.testing.assert_allclose(found, layer.apply(params, x), atol=1e-5)
