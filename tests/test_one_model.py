"""`--model` and `--axis`, and counting a model at many batch sizes."""

import json
import shlex
from pathlib import Path

import numpy as np
import pytest
from helpers import cli, variant
from hypothesis import given
from hypothesis import strategies as st
from test_plugins import simple

import paradnn
from paradnn.costs.batches import by_batch_size
from paradnn.costs.step import Execution
from paradnn.costs.totals import total_costs
from paradnn.engine.failures import as_failure
from paradnn.engine.frameworks.building import build_model
from paradnn.engine.tracing.counting import Count
from paradnn.resources import cache_folder
from paradnn.spec.one_model import axis_values, read_model
from paradnn.spec.plugin import Framework, Plugin
from paradnn.spec.portable import portable_files
from paradnn.spec.variant import Variant
from paradnn.workers.counting import costs_of

LLAMA = dict(model_type="llama", hidden_size=64, intermediate_size=96, num_hidden_layers=2)
LLAMA |= dict(num_attention_heads=4, vocab_size=100)
FC = ["--model", "fc", "--axis", "layers=2", "--axis", "nodes=8,16", "--axis", "input_size=4"]
FC += ["--axis", "output_size=3"]


def undescribed(source):
    return Plugin(source, {}, True, {}, "digest", Framework.PYTORCH)


def test_a_model_without_a_batch_size_climbs_and_says_what_it_assumed():
    result = cli("plan", *FC, "--format", "json")
    rows = json.loads(result.stdout)
    assert sorted({row["batch_size"] for row in rows}) == [1, 4, 16, 64, 256, 1024]
    assert {row["nodes"] for row in rows} == {8, 16}
    assert "Assuming mode=train, batch sizes from 1 to 1024" in result.stderr


@pytest.mark.parametrize(("kind", "family"), [("llama", "llm"), ("bert", "huggingface")])
@pytest.mark.parametrize("name", ["folder", "folder/config.json"])
def test_a_configuration_is_an_llm_if_that_can_hold_it(kind, family, name):
    Path("folder").mkdir()
    Path("folder/config.json").write_text(json.dumps(LLAMA | {"model_type": kind}))
    sweep = read_model(name, {"batch_size": 2}, undescribed)
    assert (sweep.name, [each.family for each in sweep]) == ("folder", [family])
    carried = portable_files(sweep)
    assert ("folder/config.json" in carried) == (family == "huggingface")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "Name a sweep, or a model with --model"),
        (["quick", "--model", "fc"], "takes the place of a sweep"),
        (["quick", "--axis", "layers=2"], "For a sweep, set it in the file"),
        (["--model", "fc"], "--axis NAME=VALUE"),
        (["--model", "lama-3-8b"], "Did you mean 'llama-3-8b'"),
        (["--model", "net.py"], "Write it as net.py:Net"),
        (["--model", "absent/config.json"], "there is no file"),
        (["--model", "huggingface"], "needs a config"),
        ([*FC, "--axis", "node=3"], "Did you mean 'nodes'"),
    ],
)
def test_bad_arguments_get_a_remedy(arguments, message):
    assert message in cli("plan", *arguments, status=2).stderr


@given(st.lists(st.integers() | st.booleans() | st.from_regex(r"[a-m][a-z-]{0,4}", fullmatch=True)))
def test_axis_values_survive_being_typed(values):
    values = [each for each in values if each != "false"] or [1]
    assert axis_values(", ".join(str(each).lower() for each in values)) == values


def test_recommend_ranks_every_chip_for_a_model_alone():
    table = paradnn.recommend(model="smollm2-135m", axes={"mode": "decode"})
    assert {"NVIDIA T4", "TPU v5e"} <= set(table["platform"])


def test_recommend_takes_runs_that_can_be_listed_only_once():
    with pytest.raises(paradnn.InputError, match="missing: neither a folder"):
        paradnn.recommend(iter(["missing"]), model="smollm2-135m")


def test_a_run_remembers_the_flags_that_name_its_model(fake):
    cli("run", *FC, "--axis", "batch_size=2", "--no-report")
    (header,) = paradnn.api.common.open_runs(["results/fc"]).platforms[0].headers
    assert shlex.join(header.model_flags) == shlex.join([*FC, "--axis", "batch_size=2"])


def test_an_array_is_remembered_as_it_would_be_typed_and_a_range_as_a_placeholder():
    axes = {"layers": np.array([1, 2]), "nodes": range(8, 17, 8), "remat": np.True_}
    flags = read_model("fc", axes | {"input_size": 4, "output_size": 3}, None).model_flags
    assert {"layers=1,2", "nodes=...", "remat=true"} <= set(flags)


@pytest.mark.parametrize(("module", "extra"), [("torch", "torch"), ("transformers", "huggingface")])
def test_a_missing_framework_names_its_install_command(module, extra):
    failure = as_failure(ModuleNotFoundError(f"No module named {module!r}", name=module))
    assert f"pip install 'paradnn[{extra}]'" in failure.detail


def traced(of, batch):
    sized = of.having(batch_size=batch, dtype="float32")
    return sized, Count(sized, build_model(sized))


@pytest.mark.parametrize(
    "of",
    [
        Variant.example("vit"),
        Variant.example("ssm").having(mode="decode", quantization="int8"),
        pytest.param(Variant.example("unet"), marks=pytest.mark.slow),
        pytest.param(
            Variant.of("real", model="squeezenet-1.1", batch_size=1), marks=pytest.mark.slow
        ),
    ],
    ids=lambda of: of.family,
)
def test_two_batch_sizes_give_the_costs_of_any_other(of):
    line = by_batch_size(*((batch, traced(of, batch)[1].forward) for batch in (2, 1024)))
    sized, count = traced(of, 48)
    assert total_costs(sized, line(48), Execution()) == count.info().costs


@pytest.mark.slow
def test_a_line_serves_any_devices_and_both_16_bit_types():
    model = Variant.example("vit").having(dtype="float16", devices=2, parallelism="fsdp")
    sizes = [model.having(batch_size=size) for size in (2, 6, 4096)]
    expected = [Count(each, build_model(each)).info().costs for each in sizes]
    assert costs_of(sizes, pytest.fail) == expected
    assert len(list(cache_folder().iterdir())) == 2


@pytest.mark.slow
def test_a_model_that_pads_its_batch_is_traced_at_each_size():
    Path("m.py").write_text(simple("nn.Dense(4)(jnp.pad(x, ((0, -len(x) % 8), (0, 0))))"))
    table = paradnn.plan(model="m.py:Net", axes={"batch_size": [8, 12, 16]}, costs=True)
    assert table["flops"].tolist() == [2 * 2 * rows * 6 * 4 for rows in (8, 16, 16)]


def test_costs_that_are_no_line_are_not_taken_for_one():
    """Decoding reads at most one expert for each token, until it reads them all."""
    experts = Variant.example("llm").having(experts=8, active_experts=1, mode="decode")
    assert by_batch_size(*((n, traced(experts, n)[1].forward) for n in (2, 1024))) is None
    square = [(n, traced(variant("fc", 2, n, 4, 4, 1), n)[1].forward) for n in (2, 1024)]
    assert by_batch_size(*square) is None
