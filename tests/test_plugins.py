import sys
from pathlib import Path

import cloudpickle
import pytest
from helpers import cli

import paradnn
from paradnn.api.families import _branches
from paradnn.engine.contract import check_family
from paradnn.engine.frameworks.building import build_model
from paradnn.engine.frameworks.describing import describe
from paradnn.engine.step.compiling import trace
from paradnn.engine.timing.measure import losses
from paradnn.engine.tracing.counting import count_costs
from paradnn.protocol import CheckFamily, Failure, Job, Measurement
from paradnn.runner.calibration import Calibration
from paradnn.runner.recording import make_record
from paradnn.spec.sweep import read_sweep

HEAD = """
from typing import Any, Literal
import flax.linen as nn, jax, jax.numpy as jnp
"""
INPUTS = """
    def inputs(self, key, batch_size):
        return jax.random.normal(key, (batch_size, 6))
"""
BUSY = """
class Net(nn.Module):
    rate: float
    kind: Literal["Wide", "slim"] = "slim"
    act: Any = nn.relu
    dtype: Any = jnp.float32

    @nn.compact
    def __call__(self, image, tokens, train: bool):
        x = nn.Dense(8, dtype=self.dtype)(image) + nn.Embed(5, 8, dtype=self.dtype)(tokens)
        x = nn.BatchNorm(use_running_average=not train, dtype=self.dtype)(x)
        return nn.Dense(6, dtype=self.dtype)(nn.Dropout(self.rate, deterministic=not train)(x))

    def inputs(self, key, batch_size):
        return jax.random.normal(key, (batch_size, 6)), jax.random.randint(key, (batch_size,), 0, 5)

    def loss(self, outputs, inputs):
        return (outputs - inputs[0]) ** 2
"""
NNX = """
from flax import nnx

class Net(nnx.Module):
    def __init__(self, width: int = 8, *, dtype=jnp.float32, rngs):
        self.first = nnx.Linear(6, width, dtype=dtype, rngs=rngs)
        self.norm = nnx.BatchNorm(width, dtype=dtype, rngs=rngs)
        self.drop = nnx.Dropout(0.01, rngs=rngs)
        self.last = nnx.Linear(width, 3, dtype=dtype, rngs=rngs)

    def __call__(self, x):
        return self.last(self.drop(self.norm(self.first(x))))
"""


def simple(body, fields="width: int = 4"):
    return (
        f"{HEAD}\nclass Net(nn.Module):\n    {fields}\n    dtype: "
        "Any = jnp.float32\n\n    @nn.compact\n    def __call__(self, "
        f"x):\n        return {body}\n{INPUTS}"
    )


def variants(code, family="m.py:Net", **axes):
    Path("m.py").write_text(code)
    return list(
        read_sweep({"family": family, "batch_size": 8, "dtype": "float32"} | axes, describe)
    )


@pytest.fixture(autouse=True)
def own_module_path(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))


@pytest.mark.slow
def test_dropout_state_several_inputs_and_a_loss_work_on_one_device_and_on_four():
    found = variants(HEAD + BUSY, rate={"from": 0.1, "to": 0.3, "step": 0.1}, kind="WIDE")
    assert [v.own_axes for v in found] == [{"rate": r, "kind": "Wide"} for r in (0.1, 0.2, 0.3)]
    drawn = losses(Job(found[2]), 3, 0.0)
    assert len(set(drawn)) == 3
    assert losses(
        Job(found[2].having(devices=4, parallelism="fsdp", remat=True)), 3, 0.0
    ) == pytest.approx(drawn)
    assert all(passed for _, passed, _ in check_family(CheckFamily(found[0].having(rate=0.0))))


def test_a_sweep_is_checked_on_each_word_but_one_size():
    Path("m.py").write_text(HEAD + BUSY)
    grid = {"family": "m.py:Net", "rate": [0.1, 0.2], "kind": ["slim", "Wide"], "batch_size": 2}
    checked = _branches(*read_sweep(grid, describe).grids)
    assert [list(v.own_axes.values()) for v in checked] == [[0.1, "slim"], [0.1, "Wide"]]


def test_a_model_that_differentiates_itself_forwards_goes_without_formulations():
    body = "nn.jvp(lambda m, x: m(x), nn.BatchNorm(False), (x,), (x,), {})[1]"
    (found,) = variants(simple(f"nn.Dense(3)({body})"), mode="infer")
    assert trace(Job(found)).info.formulations == ()


def test_an_nnx_module_passes_the_contract():
    (found,) = variants(HEAD + NNX + INPUTS)
    results = check_family(CheckFamily(found))
    assert all(passed for _, passed, _ in results), results
    assert results[0][2] == "99 parameters", results


@pytest.mark.parametrize(
    ("body", "check", "words"),
    [
        ("nn.Dense(3)(x)", "precision", "pass that to every layer"),
        ("x", "builds", "no parameters"),
        ("nn.Dense(3)(x).sum()", "builds", "array of logits"),
        ("nn.Dense(3)(x.nothing)", "builds", "m.py, line 11"),
        ("jax.lax.stop_gradient(nn.Dense(3, dtype=self.dtype)(x))", "learns", "does not fall"),
    ],
)
def test_the_contract_explains_each_failure(body, check, words):
    ((name, evidence),) = [
        (n, e) for n, passed, e in check_family(CheckFamily(*variants(simple(body)))) if not passed
    ]
    assert name == check
    assert words in evidence


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("def broken(:", "line 1"),
        ("import nothing_here", "m.py, line 1"),
        ("class Other: inputs = 1", "Its families are: Other"),
        ("class Net: pass", "not a Flax module"),
        (simple("x", "devices: int"), "Rename it"),
        (simple("x", "shape: tuple"), "Give it a default"),
    ],
)
def test_a_family_that_cannot_load_says_why(code, words):
    with pytest.raises(Failure, match=words):
        variants(code)


@pytest.mark.slow
def test_packages_entry_points_and_classes_give_the_same_family(monkeypatch):
    code = simple("nn.Dense(self.width)(x)")
    Path("site/pack-1.0.dist-info").mkdir(parents=True)
    Path("site/pack-1.0.dist-info/METADATA").write_text("Name: pack\nVersion: 1.0\n")
    Path("site/pack-1.0.dist-info/entry_points.txt").write_text(
        "[paradnn.families]\nmine = pack_models:Net\n"
    )
    Path("site/pack_models.py").write_text(code)
    monkeypatch.syspath_prepend(Path("site").resolve())
    cell = {"__name__": "__main__"}
    exec(code, cell)
    assert b"pack_models" not in cloudpickle.dumps(cell["Net"])
    found = [variants(code, family)[0] for family in ("m.py:Net", "pack_models:Net", "mine")]
    assert [v.family for v in found] == ["Net", "Net", "mine"]
    assert len({losses(Job(v), 1, 0.0)[0] for v in found}) == 1
    # A class from a notebook's cell, counted in a real worker.
    assert paradnn.plan({"family": cell["Net"], "batch_size": 2}, costs=True)["params"][0] == 28


@pytest.mark.slow
def test_resuming_notices_a_changed_model_and_results_outlive_it(out):
    cli("families", "new", "my-net")
    cli("families", "new", "MyNet", status=2)
    module, sweep = Path("my_net.py"), {"family": "my_net.py:MyNet", "width": 4, "batch_size": 2}
    paradnn.run(sweep, out=out, report=False, max_sampling=0.05)
    module.write_text(module.read_text() + "# only a comment\n")
    assert len(paradnn.run(sweep, out=out, report=False)) == 1
    module.write_text(module.read_text().replace("gelu", "relu"))
    with pytest.raises(paradnn.InputError, match="another model called MyNet"):
        paradnn.run(sweep, out=out)
    module.unlink()
    assert "variant of MyNet in float32" in paradnn.report(out).read_text()
    assert "vocab_size" in cli("families").stdout


def test_families_keep_their_own_helpers_of_one_name():
    for width in (10, 1000):
        Path(f"p{width}").mkdir()
        Path(f"p{width}/blocks.py").write_text(f"WIDTH = {width}")
        Path(f"p{width}/m.py").write_text("import blocks" + simple("nn.Dense(blocks.WIDTH)(x)"))
    found = [variants("", f"p{width}/m.py:Net")[0] for width in (10, 1000)]
    assert [build_model(each).param_count for each in found] == [70, 7000]
    assert "blocks" not in sys.modules
    assert set(found[1].plugin.files) == {"m.py", "blocks.py"}


def test_a_changed_loss_is_another_model_and_sown_values_are_no_state():
    code = simple("(self.sow('losses', 'aux', x.sum()), nn.Dense(3)(x))[1]")
    found = [
        variants(f"{code}\n    def loss(self, y):\n        return {loss}\n")[0]
        for loss in ("y**2", "abs(y)")
    ]
    assert len({count_costs(each, build_model(each)).model_digest for each in found}) == 2
    first, second = losses(Job(found[0]), 2, 0.01)
    assert second < first


def test_state_that_is_a_tuple_is_carried():
    code = simple("nn.Dense(3)(x) * self.variable('cache', 'pair', lambda: (1.0, 2.0)).value[1]")
    model = build_model(variants(code)[0])
    assert len(model.state["cache"]["pair"]) == 2


def test_the_batch_dimension_is_found_wherever_it_is_and_whatever_has_its_size():
    code = simple("nn.Dense(3)(x)").replace("(batch_size, 6)", "(8, batch_size, 8)")
    step = trace(Job(*variants(code, devices=4, mode="infer"))).step
    for leaf in (step.fixed["inputs"], step.carried["result"]):
        assert leaf.sharding.shard_shape(leaf.shape)[:2] == (8, 2)


@pytest.mark.parametrize(
    ("precision", "peak"),
    [
        ("None", 494.7),
        ("'highest'", 67),
        ("jax.lax.DotAlgorithmPreset.TF32_TF32_F32", 494.7),
        ("jax.lax.DotAlgorithmPreset.BF16_BF16_F32", 989.4),
    ],
)
def test_on_an_h100_the_peak_follows_the_precision_that_the_matmuls_ask_for(fake, precision, peak):
    (found,) = variants(simple(f"nn.Dense(3, precision={precision})(x)"))
    fake.device = fake.device.having(kind="NVIDIA H100 80GB HBM3", capability=9.0)
    step = count_costs(found, build_model(found))
    stored = make_record(Calibration.measure(fake), found, Measurement(step, [1.0]))
    assert stored.peak_flops_per_second == pytest.approx(peak * 1e12)


def test_a_family_may_state_its_bytes():
    code = (
        simple("nn.Dense(3)(x)")
        + "\n    def bytes(self, batch_size):\n        return 1000 * batch_size\n"
    )
    (found,) = variants(code, mode="infer")
    costs = count_costs(found, build_model(found)).costs
    assert (costs.flops, costs.bytes) == (2 * 8 * 6 * 3, 8000)
