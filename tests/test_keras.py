"""Keras models, against Keras itself."""

import os
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import paradnn
from paradnn.engine.contract import check_family
from paradnn.engine.frameworks import keras_models
from paradnn.engine.frameworks.building import build_model
from paradnn.engine.frameworks.describing import describe
from paradnn.engine.timing.measure import losses
from paradnn.engine.tracing.counting import count_costs
from paradnn.protocol import CheckFamily, Failure, Job
from paradnn.spec.sweep import read_sweep

CODE = """
import os
os.environ["KERAS_BACKEND"] = "tensorflow"
import keras
import numpy as np
from keras import layers

def images(filters: int = 4):
    x = start = keras.Input((6, 6, 3))
    x = layers.BatchNormalization()(layers.Conv2D(filters, 3)(x))
    return keras.Model(start, layers.Dense(5)(layers.GlobalAveragePooling2D()(keras.ops.relu(x))))

def words(width: int = 8):
    return keras.Sequential(
        [keras.Input((7,)), layers.Embedding(20, width), layers.LSTM(width), layers.Dense(5)]
    )

def frozen():
    first = layers.Dense(8, trainable=False)
    return keras.Sequential([keras.Input((6,)), first, layers.Dropout(0.5), layers.Dense(5)])

def two_inputs():
    given = {"a": keras.Input((6,), name="a"), "b": keras.Input((2,), name="b")}
    both = layers.concatenate([given["a"], given["b"]])
    return keras.Model(given, [layers.Dense(5)(both), layers.Dense(1)(both)])

class Subclassed(keras.Model):
    def __init__(self, width: int = 8):
        super().__init__()
        self.attend = layers.MultiHeadAttention(2, width // 2)

    def call(self, x):
        return self.attend(x, x)

    def inputs(self, batch_size):
        return np.random.default_rng(0).normal(size=(batch_size, 5, 8))

def compiled():
    model = keras.Sequential([keras.Input((6,)), layers.Dense(5)])
    model.compile(keras.optimizers.Adam(0.1), "mse", metrics=["mae"])
    return model

def nested():
    ids, inner = keras.Input((7,)), keras.Sequential([layers.Embedding(20, 8), layers.Flatten()])
    return keras.Model(ids, layers.Dense(5)(inner(ids)))

class TwoArguments(keras.Model):
    def __init__(self):
        super().__init__()
        self.dense = layers.Dense(5)

    def call(self, x, y):
        return self.dense(x + y)

    def inputs(self, batch_size):
        return tuple(np.random.default_rng(0).normal(size=(2, batch_size, 6)))

def count_or_share(size: int | float):
    units = size if isinstance(size, int) else int(6 * size)
    return keras.Sequential([keras.Input((6,)), layers.Dense(units)])

def any_size():
    return keras.Sequential([keras.Input((None, 3)), layers.Dense(5)])

def no_model():
    return layers.Dense(5)
"""
# By hand: the parameters, and the multiply-adds of one example in inference.
COUNTS = {
    "images": (27 * 4 + 4 + 2 * 4 + 4 * 5 + 5, 16 * 27 * 4 + 4 * 5),
    "words": (20 * 8 + 16 * 32 + 32 + 8 * 5 + 5, 7 * 16 * 32 + 8 * 5),
    "frozen": (6 * 8 + 8 + 8 * 5 + 5, 6 * 8 + 8 * 5),
    "two_inputs": (8 * 6 + 6, 8 * 6),
    "compiled": (6 * 5 + 5, 6 * 5),
    "TwoArguments": (6 * 5 + 5, 6 * 5),
    "Subclassed": (4 * (8 * 8 + 8), 4 * 5 * 8 * 8 + 2 * 5 * 5 * 8),
}


@pytest.fixture(autouse=True)
def own_module_path(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setitem(os.environ, "KERAS_BACKEND", "torch")
    monkeypatch.setenv("KERAS_HOME", str(Path.cwd()))
    Path("net.py").write_text(CODE)


def variant_of(name, **axes):
    grid = {"family": f"net.py:{name}", "batch_size": 4, "dtype": "float32"} | axes
    return next(iter(read_sweep(grid, describe)))


def costs(of):
    return count_costs(of, build_model(of)).costs


@pytest.mark.parametrize("name", COUNTS)
def test_parameters_and_flops_by_hand(name):
    found, (params, multiply_adds) = costs(variant_of(name, mode="infer")), COUNTS[name]
    assert (found.params, found.flops) == (params, 2 * 4 * multiply_adds)


def test_equal_arguments_of_two_types_build_two_models():
    models = [build_model(variant_of("count_or_share", size=size)) for size in (1, 1.0)]
    assert [model.param_count for model in models] == [7, 7 * 6]


def test_an_embedding_gets_ids_wherever_it_is():
    ids = build_model(variant_of("nested")).host_values()["inputs"]
    assert (ids.dtype, ids.min(), ids.max()) == (np.int32, 0, 19)


def test_a_frozen_layer_gets_no_gradient_and_dropout_draws_anew():
    assert costs(variant_of("frozen")).flops == 2 * 4 * (6 * 8 + 2 * 8 * 5)
    assert len(set(losses(Job(variant_of("frozen")), 3, 0.0))) == 3


@pytest.mark.slow
@pytest.mark.parametrize("name", ["images", "words"])
def test_outputs_gradients_and_statistics_are_those_of_keras(name):
    variant_of(name)
    import keras

    keras.config.set_dtype_policy("float32")
    scope = {}
    exec(CODE, scope)
    real = scope[name]()
    model = keras_models.as_model(real, jnp.float32, True, 4)
    values = {f"{n} {each.path}": np.array(each.value) for n, each in enumerate(real.variables)}
    params, state = ({n: values[n] for n in part} for part in (model.params, model.state))
    inputs = model.host_values()["inputs"]
    labels = np.arange(4)

    def loss(params):
        outputs, after = model.apply(params, state, inputs)
        return model.loss(outputs, inputs, labels), after

    (ours, after), gradients = jax.value_and_grad(loss, has_aux=True)(params)
    real.compile(keras.optimizers.SGD(1.0), keras.losses.SparseCategoricalCrossentropy(True))
    assert float(ours) == pytest.approx(float(real.train_on_batch(inputs, labels)), rel=1e-5)
    expected = after | jax.tree.map(np.subtract, params, gradients)
    for key, variable in zip(values, real.variables, strict=False):
        np.testing.assert_allclose(expected[key], variable.value, atol=1e-5, err_msg=key)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["images", "two_inputs", "Subclassed"])
def test_it_passes_the_contract(name):
    results = check_family(CheckFamily(variant_of(name)))
    assert all(passed for _, passed, _ in results), results


@pytest.mark.parametrize(
    ("name", "axes", "message"),
    [
        ("any_size", {}, r"\(None, None, 3\).*Give keras.Input every size"),
        ("no_model", {}, "no_model gives a Dense, and not a keras.Model"),
        ("images", {"mode": "decode"}, "only llm, ssm and Flax families can decode"),
    ],
)
def test_a_refusal_says_why(name, axes, message):
    with pytest.raises(Failure, match=message):
        build_model(variant_of(name, **axes))


@pytest.mark.slow
def test_an_application_needs_no_file_and_has_its_published_size(capsys):
    axes = {"batch_size": 1, "mode": "infer"}
    table = paradnn.plan(model="keras.applications.MobileNet", axes=axes, costs=True)
    # Howard et al. give 4.2 million parameters and 569 million multiply-adds.
    assert (round(table.params[0] / 1e6, 1), round(table.flops[0] / 2e6)) == (4.2, 569)
    assert "its speed is XLA's and not Keras's own" in capsys.readouterr().err
    with pytest.raises(paradnn.InputError, match="Did you mean 'ResNet50'"):
        paradnn.plan(model="keras.applications.Resnet50")
