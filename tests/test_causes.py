"""Profiles within a run, the causes that are stated from them, and measured advice."""

import json
import random
from pathlib import Path

import pytest
from helpers import FC, cli, header, record, stored, variant, write_run, write_sweep

import paradnn
from paradnn.costs.closed_forms import closed_form
from paradnn.protocol import Failure
from paradnn.runner.profiling import SHARE_OF_RUN
from paradnn.store.extras import OperationTime, Profile, kind_shares
from paradnn.store.records import Cause

# Two matmuls of 2 GFLOP, which the ceilings of a made-up run do in 0.04 s.
WIDE = variant("fc", 1, 1000, 1000, 1000, 1000, mode="infer")
SHARES = {"products": 0.15, "element-wise": 0.55, "data movement": 0.3}
CAUSE = ["bound", "slowest_kind", "slowest_kind_share", "cause_source", "unexplained_share"]


def run(sweep, **options):
    return paradnn.run(sweep, **{"out": "out", "report": False, "compile_jobs": 1} | options)


def test_without_a_profile_the_cause_is_said_to_be_modelled_with_what_it_leaves(unsaved):
    table = paradnn.load(write_run("a", [record(WIDE, 0.1)]))
    left = pytest.approx(0.6, abs=1e-3)
    assert list(table.loc[0, CAUSE]) == ["compute", "matmul", pytest.approx(0.4), "model", left]
    words = "By the cost model, matmuls explain 40% of its step, and 60% is unexplained"
    assert words in paradnn.report("a").read_text()


def test_the_model_names_the_kind_with_the_most_time_and_not_the_most_flops():
    work = (("matmul", 10**9, 1000, 1), ("convolution", 9 * 10**8, 10**9, 1), ("matmul", 0, 0, 1))
    table = paradnn.load(write_run("a", [record(WIDE, 0.06, work=work)]))
    assert table["slowest_kind"][0] == "convolution"


def test_a_profile_overrules_the_model_and_corrects_it_for_similar_variants(unsaved):
    twice, trained = WIDE.having(batch_size=2000), WIDE.having(mode="train")
    records = [record(WIDE, 0.1, profile=SHARES), record(twice, 0.25), record(trained, 0.2)]
    table = paradnn.load(write_run("a", records))
    assert list(table.loc[0, CAUSE]) == ["unexplained", "element-wise", 0.55, "profile", 0]
    similar = [
        "unexplained",
        "element-wise",
        pytest.approx(0.44),
        "similar profile",
        pytest.approx(0.2),
    ]
    assert list(table.loc[1, CAUSE]) == similar
    assert table["cause_source"][2] == "model"
    page = paradnn.report(write_run("b", records[:2])).read_text()
    assert "55% of its step on element-wise passes, as a profile measured" in page
    assert "step on matmuls" not in page
    assert "matmuls explain" not in page


@pytest.mark.parametrize(("moved", "bound"), [(10**9, "memory"), (10**8, "unexplained")])
def test_element_wise_work_is_memory_bound_only_near_the_bandwidth(moved, bound):
    # It takes 55 ms, and 20 GB/s would move these bytes in 50 ms or in 5 ms.
    work = (("matmul", 10**9, 1000, 1), ("element-wise", 0, moved, 1))
    table = paradnn.load(write_run("a", [record(WIDE, 0.1, work=work, profile=SHARES)]))
    assert table["bound"][0] == bound


@pytest.mark.parametrize(("jax", "source"), [("1.0", "profile"), ("2.0", "model")])
def test_a_profile_that_was_made_afterwards_counts_on_the_same_stack(jax, source):
    operations = [OperationTime(name=k, kind=k, layer="", seconds=s) for k, s in SHARES.items()]
    profile = Profile(
        header=header("a", software={"jax": jax}),
        record=record(WIDE, 1.0),
        steps=2,
        step_seconds=1,
        operations=operations,
    )
    (write_run("a", [record(WIDE, 0.1)]) / "profiles").mkdir()
    Path("a/profiles/one.json").write_text(profile.model_dump_json())
    assert list(paradnn.load("a")["cause_source"]) == [source]


@pytest.mark.parametrize(("untraced", "idle"), [(1.0, None), (2.0, 0.5), (9.0, 0.75)])
def test_gaps_that_only_the_profiler_causes_are_no_cause(untraced, idle):
    seconds = {"products": 1.0, "idle": 3.0}
    operations = [OperationTime(name=k, kind=k, layer="", seconds=s) for k, s in seconds.items()]
    assert kind_shares(operations, untraced).get("idle") == idle


def test_a_run_profiles_a_typical_variant_of_each_family_and_few_others(fake):
    fake.profile, fake.outcome = lambda _: SHARES, lambda of: 1e-3 * of["batch_size"]
    sizes = {"batch_size": list(range(1, 41))}
    rnn = dict(family="rnn", cell="gru", layers=1, embedding_size=8, length=2, vocab_size=8)
    table = run([FC | sizes, rnn | sizes]).query("cause_source == 'profile'")
    assert set(table.query("10 <= batch_size <= 31")["family"]) == {"fc", "rnn"}
    assert len(table) <= 6


def test_core_states_the_measured_cause_of_each_workloads_best_batch(fake):
    fake.profile = lambda _: SHARES
    fake.device = fake.device.having(memory_bytes=10**12)

    def seconds(of):
        # A GPU takes this long to compile.
        fake.now += 5
        return 1e-3 + closed_form(of).flops / 1e15

    fake.outcome = seconds
    run("core")
    workloads = paradnn.score("out").attrs["workloads"]
    assert [each["cause_source"] for each in workloads] == ["profile"] * 10
    assert cli("score", "out").stdout.count("element-wise passes 55%") == 10


def test_profiles_take_at_most_their_share_of_a_run(fake):
    profiled = []
    fake.profile = lambda of: profiled.append(of) or SHARES
    fake.device = fake.device.having(memory_bytes=10**12)
    fake.outcome = lambda of: 1 + of["batch_size"] / 1e5
    run("core")
    spent = sum(0.1 + fake.outcome(of) for of in profiled)
    assert 0 < spent <= SHARE_OF_RUN * fake.now


@pytest.mark.parametrize("error", [Failure(Cause.CRASH, "no CUPTI"), KeyboardInterrupt()])
def test_a_profiler_that_fails_costs_no_measurement(fake, error):
    def fail(_):
        raise error

    fake.profile = fail
    sweep = write_sweep(nodes=list(range(8, 16)))
    is_stopped = isinstance(error, KeyboardInterrupt)
    result = cli("run", sweep, "--out", "out", "--no-report", status=130 if is_stopped else 0)
    assert [each.status for each in stored("out")] == ["ok"] * len(fake.jobs)
    assert is_stopped or (len(fake.jobs), result.stderr.count("no CUPTI")) == (8, 1)


@pytest.mark.slow
def test_a_real_run_holds_a_profile(out):
    grid = FC | {"nodes": 512, "input_size": 512, "batch_size": list(range(1024, 1030))}
    table = run(grid | {"mode": "infer"}, out=out, max_sampling=0.1)
    profiles = [each.profile for each in stored(out) if each.profile]
    assert profiles
    assert all(sum(each.values()) == pytest.approx(1, abs=1e-3) for each in profiles)
    assert set(table.query("cause_source == 'profile'")["slowest_kind"]) == {"matmul"}


ODD = FC | {"nodes": 100, "input_size": 64, "output_size": 64, "batch_size": 64, "mode": "infer"}


def test_advice_lists_what_helps_best_first_with_its_speedup_per_example(fake):
    def seconds(of):
        if of["batch_size"] == 256:
            return Failure(Cause.DEVICE_MEMORY, "out of memory")
        gains = {"nodes": {128: 1.25}, "quantization": {"int8": 3, "int8-weights": 1.01}}
        gains |= {"dtype": {"float32": 0.5}, "devices": {2: 1.8}}
        step = 0.1 + 0.1 * of["batch_size"] / 64
        for axis, by_value in gains.items():
            step /= by_value.get(of[axis], 1)
        return step

    fake.outcome = fake.reference = seconds
    fake.device = fake.device.having(count=2)
    table = paradnn.profile(ODD, advise=True)
    assert list(table["change"]) == [
        "quantization=int8",
        "devices=2",
        "batch_size=128",
        "nodes=128",
    ]
    assert list(table["speedup"]) == pytest.approx([3, 1.8, 4 / 3, 1.25])
    assert list(table["changes_model"]) == [True, False, False, True]
    printed = cli("profile", write_sweep("s.toml", ODD), "--advise").stdout
    assert (
        "nothing beyond the noise of ±2%: dtype=float32, dtype=bfloat16, quantization=int8-w"
        in printed
    )
    assert "batch_size=256 could not be run: out of memory" in printed
    rows = json.loads(cli("profile", "s.toml", "--advise", "--format", "json").stdout)
    assert list(rows[0]) == ["change", "speedup", "memory_bytes", "changes_model"]
    assert not Path("results").exists()


def test_noise_and_drift_alone_are_rarely_advice(fake):
    draw = random.Random(0)

    def seconds(of):
        drift = 1 + fake.now % 1000 / 50
        return 1e-3 * of["batch_size"] * drift * draw.lognormvariate(0, 0.1)

    fake.outcome = fake.reference = seconds
    tables = [paradnn.profile(ODD, advise=True) for _ in range(20)]
    assert sum(map(len, tables)) <= 0.06 * sum(len(each.attrs["no_gain"]) for each in tables)
