"""The families' numbers against plain NumPy, their precision, and that they learn."""

import re

import jax
import numpy as np
import pytest
from helpers import variant
from scipy.special import expit, logsumexp, softmax

from paradnn.engine.contract import check_family
from paradnn.engine.step.compiling import compile_program, trace
from paradnn.engine.step.values import fill
from paradnn.engine.timing.measure import load, results_of
from paradnn.protocol import CheckFamily, Job
from paradnn.spec.families import FAMILIES
from paradnn.spec.variant import Variant

SMALL = {
    "fc": variant("fc", 3, 16, 8, 5, 4),
    "cnn": variant("cnn", "residual", 1, 4, 40, 5, 4),
    "rnn": variant("rnn", "gru", 2, 8, 5, 6, 4),
    "transformer": variant("transformer", 1, 8, 2, 5, 6, True, 4),
}


def dense(p, x):
    return x @ p["kernel"] + p["bias"]


def numpy_fc(of, p, x):
    for layer in (p["input"], *p["stack"].values()):
        x = np.maximum(dense(layer["Dense_0"], x), 0)
    return dense(p["output"], x)


def windows(x, size, stride, fill=0):
    x = np.pad(x, [(0, 0), *[(size // 2,) * 2] * 2, (0, 0)], constant_values=fill)
    return np.lib.stride_tricks.sliding_window_view(x, (size, size), (1, 2))[:, ::stride, ::stride]


def numpy_cnn(of, p, x):
    def layer(p, x, stride=1):
        kernel, norm = p["Conv_0"]["kernel"], p["BatchNorm_0"]
        x = np.einsum("bhwcij,ijco->bhwo", windows(x, len(kernel), stride), kernel)
        return (x - x.mean((0, 1, 2))) / np.sqrt(x.var((0, 1, 2)) + 1e-5) * norm["scale"] + norm[
            "bias"
        ]

    x = windows(np.maximum(layer(p["Trunk_0"]["stem"], x, 2), 0), 3, 2, -np.inf).max((4, 5))
    for group in range(4):
        block, stride = p["Trunk_0"][f"Block_{group}"], 2 if group else 1
        strides = (stride, 1) if of["block"] == "residual" else (1, stride, 1)
        y = layer(block["ConvNorm_0"], x, strides[0])
        for n in range(1, len(strides)):
            y = layer(block[f"ConvNorm_{n}"], np.maximum(y, 0), strides[n])
        x = np.maximum(y + layer(block["shortcut"], x, stride), 0)
    return dense(p["Dense_0"], x.mean((1, 2)))


def numpy_rnn(of, p, tokens):
    x = p["Embed_0"]["embedding"][tokens]
    for layer in (p["Recurrent_0"], p["Recurrent_1"]):
        h = c = np.zeros_like(x[:, 0])
        for t in range(x.shape[1]):
            a, b = dense(layer["input"], x[:, t]), h @ layer["recurrent"]
            if of["cell"] == "basic":
                h = np.tanh(a + b)
            elif of["cell"] == "lstm":
                i, f, g, o = np.split(a + b, 4, 1)
                c = expit(f) * c + expit(i) * np.tanh(g)
                h = expit(o) * np.tanh(c)
            else:
                r, z, _ = np.split(expit(a + b), 3, 1)
                h = (1 - z) * np.tanh(np.split(a, 3, 1)[2] + r * np.split(b, 3, 1)[2]) + z * h
            x[:, t] = h
    return dense(p["Dense_0"], x)


def numpy_transformer(of, p, tokens):
    def norm(p, x):
        return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-6) * p[
            "scale"
        ] + p["bias"]

    x, layer = p["tied"]["embedding"][tokens] + p["positions"], p["stack"]["layer_0"]
    q, k, v = np.split(dense(layer["MultiHead_0"]["qkv"], norm(layer["LayerNorm_0"], x)), 3, -1)
    mask = np.triu(np.full((5, 5), -np.inf), 1) if of["causal"] else 0
    heads = [
        softmax(q[..., h] @ k[..., h].mT / 2 + mask, -1) @ v[..., h]
        for h in (slice(4), slice(4, 8))
    ]
    x = x + dense(layer["MultiHead_0"]["out"], np.concatenate(heads, -1))
    y = dense(layer["Dense_0"], norm(layer["LayerNorm_1"], x))
    x = x + dense(
        layer["Dense_1"], y / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (y + 0.044715 * y**3)))
    )
    return norm(p["LayerNorm_0"], x) @ p["tied"]["embedding"].T


@pytest.mark.parametrize(
    "of",
    [
        *SMALL.values(),
        SMALL["cnn"].having(block="bottleneck"),
        SMALL["transformer"].having(causal=False),
        *(SMALL["rnn"].having(cell=cell) for cell in ("basic", "lstm")),
    ],
    ids=str,
)
def test_logits_match_numpy(of):
    step = trace(Job(of, formulations=False)).step
    carried, fixed = fill(step)
    found = jax.jit(step.model.apply)(carried["params"], carried["state"], fixed["inputs"])[0]
    params = jax.tree.map(lambda leaf: np.array(leaf, float), carried["params"])
    expected = globals()[f"numpy_{of.family}"](of, params, np.array(fixed["inputs"]))
    np.testing.assert_allclose(found, expected, atol=2e-3)


@pytest.mark.parametrize("optimizer", ["sgd", "momentum", "rmsprop", "adam"])
def test_two_updates_and_the_loss_match_numpy(optimizer):
    step = trace(Job(of := SMALL["fc"].having(optimizer=optimizer)), learning_rate=0.1).step
    (carried, fixed), advance = fill(step), jax.jit(step.advance)
    first = second = 0
    for t in (1, 2):
        params = jax.tree.map(np.array, carried["params"])
        logits, hot = numpy_fc(of, params, np.array(fixed["inputs"])), np.eye(5)[fixed["labels"]]
        grad = (softmax(logits, 1) - hot).mean(0)
        if optimizer == "adam":
            first, second = 0.9 * first + 0.1 * grad, 0.999 * second + 0.001 * grad**2
            change = first / (1 - 0.9**t) / np.sqrt(second / (1 - 0.999**t))
        else:
            second = 0.9 * second + 0.1 * grad**2
            scaled = grad / np.sqrt(second + 1) if optimizer == "rmsprop" else grad
            change = first = scaled + first * (0 if optimizer == "sgd" else 0.9)
        carried = advance(carried, fixed)
        np.testing.assert_allclose(
            carried["params"]["output"]["bias"], params["output"]["bias"] - 0.1 * change, atol=1e-5
        )
        assert carried["result"] == pytest.approx(
            (logsumexp(logits, 1) - (logits * hot).sum(1)).mean(), rel=1e-4
        )


@pytest.mark.parametrize("family", SMALL)
@pytest.mark.parametrize(("dtype", "short"), [("bfloat16", "bf16"), ("float16", "f16")])
@pytest.mark.slow
def test_every_product_forward_and_backward_is_in_16_bits(family, dtype, short):
    program = trace(Job(SMALL[family].having(dtype=dtype)))
    products = re.findall(
        r"stablehlo\.(?:dot_general|convolution).*: \((.*)\) ->", program.code.as_text()
    )
    assert len(products) >= 8
    assert {kind for types in products for kind in re.findall(r"x([a-z]+\d+)>", types)} == {short}
    assert {str(leaf.dtype) for leaf in jax.tree.leaves(program.step.carried["params"])} == {
        "float32"
    }


@pytest.mark.parametrize(
    "family", [pytest.param(f, marks=[] if f == "fc" else [pytest.mark.slow]) for f in SMALL]
)
def test_built_in_families_pass_the_contract_and_so_learn(family):
    results = check_family(CheckFamily(SMALL[family]))
    assert [(name, passed) for name, passed, _ in results] == [
        (name, True) for name in ("builds", "counts", "precision", "infers", "learns")
    ], results


@pytest.mark.slow
def test_values_stay_alive_through_128_layers_and_300_steps():
    job = Job(variant("fc", 128, 32, 64, 10, 16, dtype="bfloat16", optimizer="momentum"))
    program = compile_program(trace(job))
    stepper = load(program, job, lambda _: None)
    stepper(1)
    first = results_of(program, stepper)[0].item()
    stepper(300)
    assert results_of(program, stepper)[0].item() == pytest.approx(first, rel=0.2)
    slots = jax.tree.unflatten(jax.tree.structure(program.step.carried), stepper.carried)["slots"]
    assert all(0 < np.abs(np.array(leaf)).max() < 1e6 for leaf in jax.tree.leaves(slots))


@pytest.mark.parametrize("family", FAMILIES)
def test_a_built_in_family_states_its_distributions_and_is_filled_from_them(family):
    step = trace(Job(Variant.example(family).having(dtype="float32", mode="infer"))).step
    stated = jax.tree.leaves(step.model.distributions)
    assert stated, "take every layer from families/initialisers.py"
    for distribution, leaf in zip(stated, jax.tree.leaves(fill(step)[1]["params"]), strict=True):
        values = np.asarray(leaf) - distribution.mean
        tolerance = 4 / np.sqrt(values.size)
        assert np.sqrt(np.mean(values**2)) == pytest.approx(
            distribution.variance**0.5, rel=tolerance
        )
