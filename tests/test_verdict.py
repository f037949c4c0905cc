"""One verdict: every verb gives the same, whichever side is named first."""

import json
import math
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import cli, record, variant, write_run
from hypothesis import given, settings
from hypothesis import strategies as st

import paradnn
from paradnn import figures
from paradnn.comparison.score import workloads
from paradnn.comparison.study import Study
from paradnn.reporting.matrices import pairs_table
from paradnn.store.records import Conditions
from paradnn.store.results import read_runs
from paradnn.table.axes import failed
from paradnn.table.names import internal_table
from paradnn.text.overview import overview, plain_overview

CASES = Path(__file__).with_name("data") / "cases"
OPPOSITE = {"faster": "slower", "slower": "faster", "tie": "tie", "inconclusive": "inconclusive"}
BUSY = {"conditions": Conditions(other_gpu_processes=1)}
SIZES = range(1, 9)


def fc(nodes, **common):
    return variant("fc", 2, nodes, 8, 8, 8, **common)


def cnn(filters):
    return variant("cnn", "residual", 1, filters, 32, 8, 8)


def quiet():
    return [record(fc(1), 1 + n / 1000, role="reference") for n in range(5)]


def summary(*runs, **options):
    return paradnn.compare(*runs, **options).attrs["summary"]


def in_the_report(*runs):
    """The verdicts by platform and baseline, and the sentences that lead the page."""
    study = Study(read_runs(runs), {})
    pairs = pairs_table(study).set_index(["platform", "baseline"])
    return pairs, plain_overview(overview(study))


@pytest.mark.slow
@settings(max_examples=10)
@given(
    st.lists(st.floats(-0.3, 0.3), min_size=1, max_size=9),
    st.sampled_from([0.5, 0.9, 1, 1.04, 1.2, 3]),
    st.sampled_from([0, 2, 9]),
    st.booleans(),
)
def test_compare_the_gate_and_the_report_agree_in_either_order(logs, factor, busy, is_quiet):
    with tempfile.TemporaryDirectory() as folder:
        noise = quiet() if is_quiet else []
        a = write_run(f"{folder}/a", [*noise, *(record(fc(n + 1), 1.0) for n in range(9))], "A")
        own = [
            record(fc(n + 1), factor * math.exp(log), **BUSY if n < busy else {})
            for n, log in enumerate(logs)
        ]
        b = write_run(f"{folder}/b", [*noise, *own], "B")
        forth, back = summary(a, b), summary(b, a)
        pairs, _ = in_the_report(a, b)
        assert pairs.equals(in_the_report(b, a)[0])
    assert back["verdict"] == OPPOSITE[forth["verdict"]]
    assert forth["speedup"] * back["speedup"] == pytest.approx(1)
    assert pairs["verdict"]["B", "A"] == forth["verdict"]
    assert pairs["verdict"]["A", "B"] == back["verdict"]
    assert pairs["geomean"]["B", "A"] == pytest.approx(forth["geomean"])
    is_doubtful = len(logs) < 5 or 2 * min(busy, len(logs)) > len(logs)
    assert (forth["verdict"] == "inconclusive") == is_doubtful == (forth["geomean_low"] is None)
    if forth["verdict"] == "slower":
        assert forth["gate"] != "passed"


def core_run(folder, rates, rungs):
    """Each climb ends at a plateau, after that many rungs."""
    records = []
    for ladder, rate in zip(workloads().values(), rates, strict=False):
        seconds = [1e-4 / rate] * (rungs - 1)
        seconds.append(
            seconds[-1] * ladder[rungs - 1]["batch_size"] / ladder[rungs - 2]["batch_size"]
        )
        own = [rung.having(dtype="float32", devices=1) for rung in ladder]
        records += [record(rung, each) for rung, each in zip(own, seconds, strict=False)]
    return write_run(folder, [*quiet(), *records], Path(folder).name, sweep="core")


@pytest.mark.slow
@settings(max_examples=4)
@given(st.lists(st.sampled_from([0.3, 1, 1.01, 2]), min_size=1, max_size=10), st.integers(2, 3))
def test_score_agrees_with_them_in_either_order(rates, rungs):
    with tempfile.TemporaryDirectory() as folder:
        a, b = core_run(f"{folder}/a", [1] * 10, 2), core_run(f"{folder}/b", rates, rungs)
        compared, (pairs, _) = summary(a, b), in_the_report(a, b)
        for runs in ((a, b), (b, a)):
            (row,) = paradnn.score(runs).dropna(subset="baseline").itertuples()
            in_report = pairs.loc[row.platform, row.baseline]
            assert (row.verdict, row.speedup) == (
                in_report["verdict"],
                pytest.approx(in_report["speedup"]),
            )
    assert pairs["verdict"]["b", "a"] == compared["verdict"]
    assert compared["basis"] == ("workloads" if len(rates) >= 5 else "variants")


def test_a_run_has_the_ratio_to_a_reference_that_compare_gives():
    records = read_runs(["cpu-quick"]).platforms[0].records.values()
    write_run("mine", [record(each.variant, each.samples[0] / 3) for each in records])
    standings = Study(read_runs(["mine"]), {}).placement.standings
    ratios = {each.reference.newest_run.folder: each.speedup.ratio for each in standings}
    expected = {run: summary(run, "mine")["speedup"] for run in ("cpu-quick", "epyc-quick")}
    assert ratios == pytest.approx(expected)


@pytest.mark.slow
def test_two_imports_a_little_apart_tie_everywhere(unsaved):
    for name, seconds in (("a", 1.0), ("b", 1.025)):
        rows = pd.DataFrame([fc(n).axes | {"family": "fc", "step_seconds": seconds} for n in SIZES])
        paradnn.import_results(rows, out=name, name=name)
    assert (
        json.loads(cli("compare", "a", "b", "--gate", "--format", "json").stdout)["verdict"]
        == "tie"
    )
    page = paradnn.report("a", "b")
    assert set(pd.read_csv(page.with_name("pairs.csv"))["verdict"]) == {"tie"}
    assert "a and b tie" in page.with_name("summary.md").read_text()


@pytest.mark.parametrize("seconds", [[0.001, 0.1], [2e-5] * 6])
def test_few_or_host_bound_variants_lead_no_page(seconds):
    write_run("a", [record(fc(n), 1.0) for n in SIZES])
    write_run("b", [record(fc(n), each) for n, each in enumerate(seconds, 1)])
    pairs, lead = in_the_report("a", "b")
    assert set(pairs["verdict"]) == {"inconclusive"}
    assert "inconclusive" in lead
    assert "×" not in lead


def test_the_gate_tests_each_family():
    def run(name, slowdown):
        convolutional = [record(cnn(n), slowdown) for n in SIZES]
        return write_run(name, [*(record(fc(n), 1.0) for n in range(1, 40)), *convolutional])

    errors = cli("compare", run("a", 1.0), run("b", 1.25), "--gate", status=1).stderr
    assert errors.splitlines()[1:] == ["  all of cnn in float32: 1.25× as slow on average"]


@pytest.mark.parametrize(
    ("changed", "status"),
    [
        ([record(fc(n), 2.0, **BUSY) for n in SIZES], 3),
        ([record(fc(1), 2.0, **BUSY)], 3),
        ([record(fc(1), 2.0, **BUSY), record(fc(2), 2.0)], 1),
        ([record(fc(1), 2.0, **BUSY), record(fc(2), "crashed")], 1),
        ([record(fc(n), 1.0, **BUSY) for n in SIZES], 0),
    ],
)
def test_the_gate_cannot_tell_if_only_a_shared_devices_times_would_fail_it(changed, status):
    same = [record(fc(n), 1.0) for n in SIZES]
    write_run("a", same), write_run("b", [*changed, *same[len(changed) :]])
    errors = cli("compare", "a", "b", "--gate", status=status).stderr
    assert ("cannot tell" in errors) == (status == 3)


def test_a_climb_that_ends_a_rung_sooner_is_not_called_untried():
    found = summary(core_run("a", [0.005] * 10, 3), core_run("b", [0.1] * 10, 2))
    assert (found["verdict"], found["gate"]) == ("faster", "passed")


def test_imported_repeats_keep_their_spread():
    for name in ("before", "after"):
        (row,) = paradnn.import_results(CASES / f"{name}.csv", out=name).itertuples()
    assert (row.step_seconds, row.rounds) == (0.103, 5)
    deviation = np.log([0.091, 0.096, 0.103, 0.104, 0.109]).std(ddof=1)
    assert row.noise_floor == pytest.approx(np.expm1(2.776 * deviation), rel=1e-3)
    cli("compare", "before", "after", "--gate")


def test_an_ignored_axis_gives_true_reasons():
    paradnn.import_results(CASES / "fc.csv", out="fc")
    found = summary("fc", "fc", where={"batch_size": (64, 256)}, ignore="batch_size")
    assert (found["matched"], found["only_baseline"]["why"]) == (1, {"missing": 1})
    assert "two models" not in " ".join(found["warnings"])


def test_two_families_pair_on_the_axes_that_both_have():
    paradnn.import_results(CASES / "fc.csv", out="ours")
    theirs = pd.read_csv(CASES / "fc.csv").assign(family="Mlp").drop(columns="output_size")
    paradnn.import_results(theirs.assign(step_seconds=theirs["step_seconds"] / 2), out="theirs")
    assert summary("ours", "theirs")["matched"] == 0
    pairs = paradnn.compare("ours", "theirs", ignore="family")
    assert pairs["speedup"].tolist() == [2, 2, 2]
    assert set(pairs["other_family"]) == {"Mlp"}


@pytest.mark.parametrize("is_saved_earlier", [False, True])
def test_neither_the_order_of_columns_nor_a_users_own_changes_the_analysis(is_saved_earlier):
    tables = [paradnn.load(name) for name in ("v100-published", "tpu-v2-published")]
    changed = []
    for table in tables:
        own = table.drop(columns="own_axes") if is_saved_earlier else table
        own = own.assign(aardvark=range(len(table)))
        changed.append(own[sorted(own.columns)])
    assert summary(*changed) == summary(*tables)
    assert figures.heat_map(changed[0]).data.equals(figures.heat_map(tables[0]).data)


def test_a_climb_that_was_cut_short_is_compared_on_equal_batch_sizes():
    whole = paradnn.load(core_run("a", [0.01] * 10, 3))
    cut_short = whole[whole["variant_id"].isin([rungs[0].id for rungs in workloads().values()])]
    found = summary(cut_short, whole)
    assert (found["verdict"], found["basis"], found["speedup"]) == ("tie", "variants", 1)


def test_rows_of_an_earlier_version_keep_their_axes_and_failures_beside_new_ones():
    released = Path(__file__).with_name("data") / "format-2"
    old = pd.read_csv(released / "plugin.csv").assign(note="mine", status="oom")
    both = internal_table(pd.concat([old, paradnn.load(released / "measured")], ignore_index=True))
    assert set(both["own_axes"][: len(old)]) == {"width depth"}
    assert len(failed(both[: len(old)])) == len(old)
