"""Decoding, narrow weights and tokens: for plug-ins, on several devices, and in reports."""

import json
import re
import sys
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from helpers import cli, record, variant, write_run

import paradnn
from paradnn import figures
from paradnn.costs.closed_forms import closed_form
from paradnn.engine.contract import check_family
from paradnn.engine.frameworks.describing import describe
from paradnn.engine.step.compiling import compile_program, trace
from paradnn.engine.step.values import fill
from paradnn.engine.timing.measure import losses
from paradnn.engine.timing.timer import Stepper
from paradnn.estimation.records import step_time
from paradnn.number_formats import QUANTIZATIONS
from paradnn.protocol import CheckFamily, Failure, Job
from paradnn.spec.sweep import read_sweep
from paradnn.spec.validity import why_invalid
from paradnn.spec.variant import Variant
from paradnn.store.records import Device

MANUAL = (Path(__file__).parents[1] / "docs/reference/families.md").read_text()
DECODER = next(
    code for code in re.findall(r"```python\n(.*?)```", MANUAL, re.S) if "decode" in code
)
OWN_WEIGHTS = """
import flax.linen as nn, jax, jax.numpy as jnp

class Net(nn.Module):
    kind: str

    @nn.compact
    def __call__(self, x):
        draw = lambda key: (8 * jax.random.normal(key, (64, 64))).astype(self.kind)
        w = self.param("w", draw)
        return nn.Dense(4)(((8 * x).astype(self.kind) @ w).astype(jnp.float32) / 500)

    def inputs(self, key, batch_size):
        return jax.random.normal(key, (batch_size, 64))

    def tokens(self, batch_size):
        return jnp.zeros((batch_size, 3), int)
"""


@pytest.fixture(autouse=True)
def own_module_path(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))


def plug_in(code, name, **axes):
    Path("m.py").write_text(code)
    grid = {"family": f"m.py:{name}", "batch_size": 4, "dtype": "float32"} | axes
    return next(iter(read_sweep(grid, describe)))


def after(of, calls=1, **job):
    """The program, and what it carries after some calls."""
    program = compile_program(trace(Job(of, **job), learning_rate=0.05))
    carried, fixed = fill(program.step)
    stepper = Stepper(program.code, *map(jax.tree.leaves, (carried, fixed)))
    stepper(calls)
    return program, jax.tree.unflatten(
        jax.tree.structure(carried), list(map(np.array, stepper.carried))
    )


def test_the_manuals_decoder_carries_its_cache_and_counts_one_token_a_sequence():
    of = plug_in(DECODER, "Decoder", width=16, length=9, mode="decode")
    program, carried = after(of, calls=2, steps_per_call=2)
    (cache,) = carried["state"]["cache"].values()
    assert cache["cache_index"] == 4
    assert cache["cached_key"].shape == (4, 9, 4, 4)
    assert cache["cached_key"][:, 4:].all()
    assert program.info.costs.tokens == 4
    assert program.info.costs.flops == 2 * 4 * (4 * 16 * 16 + 2 * 9 * 16 + 16 * 1000)
    assert trace(Job(of.having(mode="train"))).info.costs.tokens == 4 * 9


def test_only_the_modes_of_a_sweep_are_checked():
    of = plug_in(DECODER, "Decoder", width=16, length=9)
    found = check_family(CheckFamily(of, ("decode",), ("float32",), ("int8",)))
    assert [check[:2] for check in found] == [
        (name, True) for name in ("builds", "counts", "decodes in int8")
    ]


def test_decoding_without_a_cache_is_invalid():
    assert "keeps no cache" in why_invalid(Variant.example("fc").having(mode="decode"), 1)
    with pytest.raises(Failure, match="no `cache` collection"):
        trace(Job(plug_in(OWN_WEIGHTS, "Net", kind="int8", mode="decode")))


@pytest.mark.parametrize(("kind", "size"), [("int8", 1), ("bfloat16", 2)])
def test_a_plug_in_may_bring_its_own_narrow_weights(kind, size):
    of = plug_in(OWN_WEIGHTS, "Net", kind=kind, mode="infer", batch_size=1)
    costs = trace(Job(of)).info.costs
    assert (costs.precision, costs.tokens) == (kind, None)
    assert costs.bytes == pytest.approx(size * 64 * 64 + 4 * 64 * 4, rel=0.15)
    assert all(check.passed for check in check_family(CheckFamily(of, ("infer",))))
    first, *_, last = losses(Job(of.having(mode="train", optimizer="sgd")), 3, 0.05)
    assert last < first


LLM = variant("llm", 1, 16, 4, 2, 4, 8, 12, 4, False, 4, 2, 4, optimizer="momentum")


@pytest.mark.parametrize(
    ("of", "ways"),
    [
        # Each replica of a server routes its own tokens, unless all experts take all.
        (LLM.having(mode="decode", active_experts=4), ["data", "tensor", "expert"]),
        (LLM.having(mode="infer", experts=1, active_experts=1, quantization="int8"), ["tensor"]),
        (variant("dlrm", 2, 50, 4, 3, 1, 8, 4), ["data"]),
    ],
    ids=["decode", "prefill", "dlrm"],
)
@pytest.mark.slow
def test_two_devices_give_what_one_does(of, ways):
    expected = after(of)[1]
    for way in ways:
        program, found = after(of.having(devices=2, parallelism=way))
        for pair in zip(*map(jax.tree.leaves, (found, expected)), strict=True):
            np.testing.assert_allclose(*pair, atol=1e-4)
        whole = jax.tree.leaves(program.step.carried | program.step.fixed)
        held = sum(np.prod(x.sharding.shard_shape(x.shape)) for x in whole)
        if way == "tensor":
            assert held < 0.6 * sum(x.size for x in whole)


def served(name, seconds):
    """Made up: a step takes `seconds`, and a tenth more for each sequence."""
    grid = {"family": "llm", "config": "smollm2-135m", "length": 100, "dtype": "float32"}
    sweep = read_sweep(grid | {"mode": ["infer", "decode"], "batch_size": [1, 10]})
    times = {
        of.id: seconds * (0.9 + of["batch_size"] / 10) * (1 if of["mode"] == "decode" else 20)
        for of in sweep
    }
    return write_run(name, [record(of, times[of.id]) for of in sweep])


def test_results_comparisons_and_figures_speak_in_tokens():
    slow, fast = served("slow", 0.05), served("fast", 0.025)
    rows = paradnn.load(slow).set_index(["mode", "batch_size"])
    assert list(rows["tokens_per_second"]) == pytest.approx([100, 20, 1000 / 1.9, 10 / 0.095])
    assert list(rows["time_to_first_token"].dropna()) == pytest.approx([1, 1.9])
    assert list(rows["time_per_output_token"].dropna()) == pytest.approx([0.05, 0.095])
    said = cli("compare", slow, fast).stdout
    assert "211 tokens/s and 47.5 ms per output token on fast, against 105 tokens/s" in said
    chart = figures.serving(paradnn.load(slow, fast))
    (axes,) = chart.figure.axes
    assert axes.get_title() == "smollm2-135m"
    np.testing.assert_allclose(axes.lines[0].get_xydata(), [[40, 40], [1 / 0.0475, 10 / 0.0475]])


def test_each_quantization_has_a_curve_of_its_own():
    grid = {"config": "smollm2-135m", "length": 100, "mode": "decode", "dtype": "bfloat16"}
    sweep = read_sweep(grid | {"batch_size": [1, 10], "quantization": ["none", *QUANTIZATIONS]})
    chart = figures.serving(paradnn.load(write_run("run", [record(of, 0.1) for of in sweep])))
    assert len(chart.figure.axes[0].lines) == 1 + len(QUANTIZATIONS)


def test_an_export_imports_with_its_tokens_and_its_quantization():
    of = Variant.example("llm").having(mode="decode", dtype="bfloat16", quantization="int8")
    paradnn.export(write_run("run", [record(of, 0.5)]), out="rows.csv")
    (row,) = paradnn.import_results("rows.csv", out="again", hardware="NVIDIA L4").itertuples()
    assert (row.variant_id, row.tokens_per_second) == (of.id, 16)


def test_an_old_plug_ins_field_called_quantization_keeps_its_name_and_its_id():
    lines = (
        next((Path(__file__).with_name("data") / "format-1/plugin").iterdir())
        .read_text()
        .splitlines()
    )
    old = next(fields for fields in map(json.loads, lines) if fields.get("family") == "Net")
    of = plug_in(OWN_WEIGHTS.replace("kind", "quantization"), "Net", quantization="int8")
    old |= {"variant_id": of.id, "axes": {"quantization": "int8", "batch_size": 4, "mode": "train"}}
    Path("old").mkdir()
    Path("old/run.jsonl").write_text(f"{lines[0]}\n{json.dumps(old)}\n")
    table = paradnn.load("old")
    assert list(table.loc[0, ["quantization", "paradnn.quantization"]]) == ["int8", "none"]


def test_a_table_that_the_first_release_saved_still_compares_and_draws():
    table = pd.read_csv(Path(__file__).with_name("data") / "format-1/measured.csv")
    assert set(paradnn.compare(table, table)["speedup"]) == {1}
    assert len(figures.roofline(table).data) == (table["status"] == "ok").sum()


def test_a_plug_in_that_was_called_llm_keeps_the_name():
    of = plug_in(OWN_WEIGHTS.replace("Net", "llm"), "llm", kind="float32", mode="infer")
    assert why_invalid(of, 1) is None
    assert trace(Job(of)).info.costs.params == 64 * 64 + 65 * 4


NNX_DECODER = """
import jax
from flax import nnx

class Net(nnx.Module):
    def __init__(self, length: int = 6, *, rngs):
        self.length = length
        self.attention = nnx.MultiHeadAttention(2, 8, decode=False, rngs=rngs)

    def init_cache(self, batch_size):
        self.attention.init_cache((batch_size, self.length, 8))

    def __call__(self, x, decode: bool):
        return self.attention(x, decode=decode)

    def inputs(self, key, batch_size):
        return jax.random.normal(key, (batch_size, self.length, 8))

    def decode_inputs(self, key, batch_size):
        return jax.random.normal(key, (batch_size, 1, 8))
"""


def test_an_nnx_cache_is_carried_too():
    carried = after(plug_in(NNX_DECODER, "Net", mode="decode"), calls=3)[1]
    assert sorted(leaf.shape for leaf in carried["state"]) == [(), (4, 6, 2, 4), (4, 6, 2, 4)]
    assert [leaf for leaf in carried["state"] if leaf.ndim == 0] == [3]


def test_what_fits_follows_the_cache_and_the_quantization(monkeypatch):
    monkeypatch.setattr(step_time, "FOLDS", 2)
    grid = {"family": "llm", "mode": "decode", "dtype": "bfloat16", "length": 128, "batch_size": 1}
    small = read_sweep(
        grid | {"config": ["smollm2-135m", "llama-3.2-1b", "llama-3.2-3b"], "batch_size": [1, 2, 4]}
    )
    records = [
        record(of, closed_form(of).bytes / 1e11, memory_bytes=2 * closed_form(of).params)
        for of in small
    ]
    write_run("a", records, device=Device(backend="gpu", count=1, memory_bytes=12 * 10**9))
    # The cache of 16 such sequences is 60 GB, and the larger model's weights are 16 or 8 GB.
    long = grid | {"config": "llama-3.2-3b", "length": 32768, "batch_size": [1, 16]}
    large = grid | {"config": "llama-3-8b", "quantization": ["none", "int8"]}
    table = paradnn.predict("a", sweep=[long, large])
    assert list(table["fits"]) == [True, False, False, True]
    assert list(table["tokens_per_second"]) == list(table["examples_per_second"])
