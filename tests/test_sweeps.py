import csv
import io
import json
import math
from pathlib import Path

import numpy as np
import pytest
from helpers import FC, cli, variant, write_sweep
from hypothesis import given
from hypothesis import strategies as st

import paradnn
from paradnn.resources import shipped_sweeps
from paradnn.spec.order import sampled
from paradnn.spec.sweep import read_sweep
from paradnn.units import parse_duration

# Some of the study's comparisons share a variant.
PAPER = {"paper": 259, "paper-fc": 9720, "paper-cnn": 2160, "paper-rnn": 2160}


@pytest.mark.parametrize("name", shipped_sweeps())
def test_shipped_sweeps_parse_and_the_papers_have_its_sizes(name):
    sweep = read_sweep(name)
    assert len(list(sweep)) == PAPER.get(name, sum(math.prod(g.shape) for g in sweep.grids))


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("'fc'", "'fcc'", "Did you mean 'fc'"),
        ("nodes", "nodez", "Did you mean 'nodes'"),
        ("nodes = 8", "nodes = '8'", "axis nodes: '8' has the wrong type"),
        ("nodes = 8", "nodes = 2.5", "wrong type"),
        ("nodes = 8", "nodes = true", "wrong type"),
        ("nodes = 8", "nodes = nan", "wrong type"),
        ("nodes = 8", "nodes = [4, 0]", "0 is out of range"),
        ("nodes = 8", "nodes = []", "0 values"),
        ("nodes = 8", "", "fc needs nodes"),
        ("nodes = 8", "nodes = {from = 1, to = 9, times = 1}", "never ends"),
        ("nodes = 8", "nodes = {from = 1, to = 9, step = 0}", "never ends"),
        ("nodes = 8", "nodes = {from = 9, to = 1, step = 1}", "backwards"),
        ("nodes = 8", "nodes = {from = 1, to = 9}", "one of times or step"),
        ("nodes = 8", "nodes = {from = 1, to = 2000000000, step = 1}", "limit is 1,000,000"),
        ("nodes = 8", "nodes = = 8", "line 4"),
        ("nodes = 8", "nodes = 8\ndtype = 'bfloat'", "Did you mean 'bfloat16'"),
        ("[[grid]]", "", "outside a grid"),
    ],
)
def test_bad_input_exits_2_with_the_file_and_the_cause(old, new, words):
    path = Path(write_sweep())
    path.write_text(path.read_text().replace(old, new))
    message = cli("run", path, "--out", "out", status=2).stderr
    assert "sweep.toml" in message
    assert words in message
    assert not Path("out").exists()


@pytest.mark.parametrize(
    "flags",
    [
        "--budget soon",
        "--timeout 0",
        "--sample 0",
        "--device npu",
        "--shard 0/2",
        "--retry ok",
        "--rounds 0",
        "--peak-tflops nothing=1",
        "--hosts 2",
        "--target-error 5%",
    ],
)
def test_bad_flags_exit_2_before_anything_runs(flags):
    assert flags.split()[0] in cli("run", "--out", "out", *flags.split(), status=2).stderr
    assert not Path("out").exists()


def test_windows_files_letter_case_and_short_spellings_just_work():
    path = Path(write_sweep(family="FC", dtype=["BF16", "fp16", "Fp32"], mode="Infer"))
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    table = paradnn.plan(path)
    assert list(table["dtype"]) == ["bfloat16", "float16", "float32"]
    assert set(table["mode"]) == {"infer"}
    assert table["variant_id"].nunique() == 1


@given(st.integers(1, 50), st.integers(0, 300), st.integers(2, 7))
def test_ranges_hold_what_a_filter_would_give(start, extent, stride):
    def values(kind):
        grid = FC | {"nodes": {"from": start, "to": start + extent, kind: stride}}
        return [v["nodes"] for v in read_sweep(grid)]

    span = range(start, start + extent + 1)
    assert values("step") == [n for n in span if (n - start) % stride == 0]
    assert values("times") == [n for n in span if n in [start * stride**k for k in range(10)]]


@given(
    st.recursive(
        st.none() | st.booleans() | st.floats() | st.integers() | st.text(max_size=4),
        lambda inner: (
            st.lists(inner, max_size=2)
            | st.dictionaries(st.sampled_from(["from", "to", "step", "times"]), inner)
        ),
    ),
    st.sampled_from(["nodes", "dtype", "devices", "remat"]),
)
def test_any_value_is_taken_or_refused_by_name(value, axis):
    try:
        assert read_sweep(FC | {axis: value}).grids[0].values[axis]
    except paradnn.InputError as error:
        assert axis in str(error) or "limit" in str(error)


def test_the_id_names_the_workload_and_never_changes():
    base = variant("fc", 4, 1024, 2000, 1000, 256)
    assert base.id == base.having(dtype="bfloat16", devices=8).id == "d2280ff7f7609eaf"
    others = [{"mode": "infer"}, {"optimizer": "sgd"}, {"batch_size": 2}, {"remat": True}]
    assert len({base.id, *(base.having(**axes).id for axes in others)}) == 5


@given(st.lists(st.integers(1, 5), min_size=3, max_size=3), st.integers(-5, 5))
def test_the_order_is_a_permutation_whose_start_covers_each_axis(sizes, seed):
    axes = dict(
        zip(("layers", "nodes", "batch_size"), (range(1, n + 1) for n in sizes), strict=True)
    )
    sweep = read_sweep(FC | axes)
    order = list(sampled(sweep, seed=seed))
    assert sorted(v.id for v in order) == sorted(v.id for v in sweep)
    for axis, values in axes.items():
        assert {v[axis] for v in order[: len(values)]} == set(values)


def test_families_take_turns_and_a_seed_fixes_the_sample():
    first = paradnn.plan("standard", sample=30)
    assert list(first["family"][:6]) == ["fc", "cnn", "rnn"] * 2
    assert list(paradnn.plan("standard", sample=9)["variant_id"]) == list(first["variant_id"][:9])
    assert list(paradnn.plan("standard", sample=30, seed=1)["variant_id"]) != list(
        first["variant_id"]
    )
    assert paradnn.plan("quick", sample=1)["variant_id"][0] == "d2280ff7f7609eaf"


def test_a_sample_meets_more_pairs_of_values_than_chance():
    # 81 random draws would hit 63% of the 81 pairs.
    pairs = {(v["nodes"], v["batch_size"]) for v in sampled(read_sweep("paper-fc"), 81)}
    assert len(pairs) > 0.75 * 81


def test_plan_prints_the_same_exact_costs_in_each_format():
    sweep = write_sweep(layers=128, nodes=8192, input_size=4000, output_size=600, batch_size=16384)
    (row,) = json.loads(cli("plan", sweep, "--costs", "--format", "json").stdout)
    (cells,) = csv.DictReader(io.StringIO(cli("plan", sweep, "--costs", "--format", "csv").stdout))
    assert row["flops"] == int(cells["flops"]) == 840_458_527_834_112
    assert "8561558104" in cli("plan", sweep, "--costs").stdout


def test_durations():
    found = [parse_duration(text, "") for text in ("90", "1h30m", "2.5 M", "500ms", 7)]
    assert found == [90, 5400, 150, 0.5, 7]


def test_numpy_numbers_and_arrays_name_the_same_variants():
    plain = FC | {"nodes": [8, 16], "layers": [1, 2], "remat": True, "mode": ["infer"]}
    arrays = {"nodes": 2 ** np.arange(3, 5), "batch_size": np.int32(8), "remat": np.True_}
    arrays |= {"layers": {"from": np.int64(1), "to": 2, "step": 1}, "mode": np.array(["infer"])}
    assert [v.key for v in read_sweep(FC | arrays)] == [v.key for v in read_sweep(plain)]
    with pytest.raises(paradnn.InputError, match="axis nodes"):
        read_sweep(FC | {"nodes": np.ones((2, 2), int)})
