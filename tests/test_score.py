"""Ladders, the score, a run's place among the references, and what makes a reference."""

import json
import math
import re
import runpy
import zipfile
from pathlib import Path
from statistics import median

import pytest
from helpers import FC, cli, first_screen, record, variant, write_run, write_sweep

import paradnn
from paradnn.comparison.placement import place
from paradnn.comparison.score import VERSION, workloads
from paradnn.costs.closed_forms import closed_form
from paradnn.diagnostics.reference_check import shortcomings
from paradnn.protocol import Failure
from paradnn.resources import reference_runs
from paradnn.runner.noise import SMALLEST
from paradnn.store.records import TIMING_METHOD, Cause
from paradnn.store.results import read_runs
from paradnn.table.rows import to_table
from paradnn.text.standing import health_sentences

CHECKOUT = Path(__file__).resolve().parents[1]
LADDER = {"ladder": {"one": FC | {"batch_size": [2, 4, 8, 16, 32]}}}
# These were released before there was a check, and programs name them. No other may fall short.
SAMPLES = ("paper-fc", "paper-cnn", "paper-rnn", "small", "transformer", "real-models")
EXCUSED = {f"cpu-{name}": {"incomplete", "noisy"} for name in SAMPLES}
EXCUSED["h200-check"] = {"incomplete", "noisy", "outdated"}


def climb(fake, seconds, **options):
    """`seconds` has each rung's outcome. Returns the batch sizes that were started."""
    fake.outcome, fake.jobs = lambda v: seconds[int(math.log2(v["batch_size"])) - 1], []
    table = paradnn.run(LADDER, out="out", report=False, **options)
    assert set(table.attrs["unmeasured"].values()) == {0}
    return [job.variant["batch_size"] for job in fake.jobs]


@pytest.mark.parametrize(
    ("seconds", "started"),
    [
        ([0.1] * 5, [2, 4, 8, 16, 32]),
        ([0.1, 0.1, 0.195, 0.1, 0.1], [2, 4, 8]),
        ([1.5, 2.5, 1, 1, 1], [2, 4]),
        ([0.1, Failure(Cause.DEVICE_MEMORY, "full"), 1, 1, 1], [2, 4]),
        ([0.1, Failure(Cause.CRASH, "odd shape"), 0.1, 0.2, 1], [2, 4, 8, 16]),
    ],
)
def test_a_climb_ends_at_a_plateau_or_with_time_or_memory(fake, seconds, started):
    assert climb(fake, seconds) == started
    assert climb(fake, seconds) == []


def test_a_retried_rung_lets_the_climb_go_on(fake):
    climb(fake, [0.1, Failure(Cause.DEVICE_MEMORY, "full")])
    assert climb(fake, [0.1] * 5, retry="oom") == [4, 8, 16, 32]


def test_core_uses_every_device_and_skips_the_batches_that_they_cannot_share(fake):
    fake.device = fake.device.having(count=8, memory_bytes=10**12)
    table = paradnn.run("core", out="out", report=False)
    assert set(table["status"]) == {"ok"}
    assert set(table["devices"]) == {8}
    assert paradnn.score("out")["complete"][0]


def test_a_budget_leaves_something_of_each_workload_and_the_same_command_resumes(fake):
    fake.outcome = lambda v: 0.5
    fake.ceilings = fake.ceilings.having(matmul_flops_per_second={"float16": 1e14, "float32": 1e14})
    fake.device = fake.device.having(memory_bytes=10**12)
    cut = paradnn.run("core", out="out", budget=45, report=False)
    assert sum(cut.attrs["unmeasured"].values()) > 0
    assert "may be too low" in paradnn.score("out")["detail"][0]
    paradnn.run("core", out="out", report=False)
    assert len(fake.jobs) <= sum(map(len, workloads().values())) + 1
    assert paradnn.score("out")["detail"][0] is None


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[ladder]\nfamily = 'fc'", "needs a name"),
        ("[[ladder]]\nfamily = 'fc'", "needs a name"),
        ("[ladder.a]\nfamily = 'fc'", "ladder a: fc needs layers"),
        ("[ladder.a]\n[[grid]]", "both grids and ladders"),
    ],
)
def test_a_bad_ladder_is_explained(text, words):
    Path("bad.toml").write_text(text)
    assert words in cli("plan", "bad.toml", status=2).stderr


def test_a_changed_suite_gets_a_new_version():
    ids = [int(rung.id, 16) for rungs in workloads().values() for rung in rungs]
    assert (VERSION, sum(ids) % 10**8) == (1, 50048975)


def test_both_published_runs_finished_every_fc_rung():
    rungs = {r.id for rungs in workloads().values() for r in rungs if r.family == "fc"}
    for run in ("tpu-v2-published", "v100-published"):
        assert rungs <= set(paradnn.load(run).query("status == 'ok'")["variant_id"])


def suite_run(name, rates, noise=(1, 1, 1, 1), **fields):
    """Each workload's first rung has half of its rate, its second all, and its third 0.9."""
    records = [
        record(SMALLEST.having(dtype="float32"), seconds, role="reference", finished=str(n))
        for n, seconds in enumerate(noise)
    ]
    for rate, rungs in zip(rates, workloads().values(), strict=False):
        for share, rung in zip((0.5, 1, 0.9), rungs, strict=False):
            rung = rung.having(dtype="float32", devices=1)
            records.append(record(rung, closed_form(rung).flops / rate / share))
    return write_run(name, records, sweep="core", timing_method=TIMING_METHOD, **fields)


def test_the_score_is_the_geometric_mean_of_each_best_rate():
    row = paradnn.score(suite_run("a", [1e12] * 5 + [4e12] * 5)).iloc[0]
    assert row["score"] == pytest.approx(2e12)
    # Its samples all agree, which leaves the least noise floor of 2%.
    assert (row["score_low"], row["score_high"]) == pytest.approx((2e12 / 1.02, 2e12 * 1.02))
    assert (row["score_fc"], row["score_rnn"]) == pytest.approx((1e12, 2e12))
    assert row["score_infer"] == pytest.approx((1e12 * 4e12 * 4e12) ** (1 / 3))
    (printed,) = json.loads(cli("score", "a", "--format", "json").stdout)
    assert printed["complete"] is True
    assert [w["batch_size"] for w in printed["workloads"]][:3] == [256, 256, 32]


@pytest.mark.parametrize(
    ("status", "fields", "words"),
    [("crashed", {}, "larger batches failed"), ("timeout", {"inferred": True}, "unfinished")],
)
def test_a_climb_that_failures_or_a_budget_cut_short_is_no_clean_score(status, fields, words):
    first, *higher = (r.having(dtype="float32", devices=1) for r in workloads()["dlrm-train"])
    suite_run("a", [1e12] * 9)
    records = [record(first, 0.1), *(record(rung, status, **fields) for rung in higher)]
    write_run("a", records, sweep="core", timing_method=TIMING_METHOD)
    assert words in paradnn.score("a")["detail"][0]
    assert (
        "no finished batch-size search of dlrm-train"
        in cli("pack", "a", "--reference", status=2).stderr
    )


def test_a_score_ratio_gives_its_precisions_and_chips():
    scores = paradnn.score("v100-published", "tpu-v2-published")
    assert scores["setups"][1] == "bfloat16 against float16, 4 chips against 1"
    assert "bfloat16, 4 chips" in scores.attrs["summary"]


def test_a_run_that_lacks_a_workload_is_compared_on_the_rest():
    runs = suite_run("part", [3e12] * 4), suite_run("whole", [1e12] * 4 + [9e12] * 6)
    part = paradnn.score(runs).iloc[0]
    assert math.isnan(part["score"])
    assert (part["complete"], part["baseline"], part["shared_workloads"]) == (False, "whole", 4)
    assert part["speedup"] == pytest.approx(3)
    text = cli("score", *runs).stdout
    assert "part has no score. It lacks rnn-train" in text
    assert (
        "part is 3.00× as fast as whole.\nThat is the geometric mean over 12 shared variants"
        in text
    )


def test_a_run_ends_in_ten_lines_beside_a_reference_and_an_estimate(fake):
    assert paradnn.run(FC, report=False).attrs["placement"]["NVIDIA T4"][-1].endswith("run core")
    reference = paradnn.load("epyc-quick").set_index("variant_id")["step_seconds"]
    fake.outcome = lambda v: reference[v.id] / 4
    summary = cli("run", "--no-report").stdout
    assert "cores (the reference run epyc-quick) is 4.00× slower, on 17 shared variants" in summary
    assert "is estimated to be about" in summary
    assert summary.endswith(": paradnn run core\n")
    assert len(summary.splitlines()) <= 10


def test_a_run_ends_with_what_it_did_not_measure_and_its_one_worst_warning(fake):
    fake.outcome = lambda v: Failure(Cause.CRASH, "odd") if v["nodes"] == 8 else 1e-5
    sweep = write_sweep(nodes=list(range(8, 40)))
    summary = cli("run", sweep, "--no-report", "--budget", "30s").stdout
    assert re.search(r"Left: +\d+ variants not measured", summary)
    assert re.findall(r"Warning: (\w+)", summary) == ["host_bound"]
    assert "same command" in summary.splitlines()[-1]


def like(reference, factor):
    """A made-up run of a reference's variants on its chip, that many times as slow."""
    (theirs,) = read_runs([reference]).platforms
    done = [
        record(r.variant, median(r.samples) * factor) for r in theirs.records.values() if r.samples
    ]
    write_run("mine", done, device=theirs.header.device, ceilings=theirs.header.ceilings)
    (mine,) = read_runs(["mine"]).platforms
    return place(mine, to_table([mine]))


@pytest.mark.parametrize(
    ("factor", "words"), [(0.9, "as fast as others"), (2, "slower than others")]
)
def test_the_same_chip_among_the_references_tells_its_health(factor, words):
    (sentence,) = health_sentences(like("cpu-quick", factor))
    assert words in sentence


@pytest.mark.parametrize(("factor", "is_marked"), [(0.9, False), (2, True)])
def test_a_ranking_marks_a_chip_that_is_slower_than_its_kind(factor, is_marked):
    like("cpu-quick", factor)
    (ranking,) = first_screen("mine", "cpu-quick").tables
    (mine,) = (row for row in ranking.rows if row.name == "mine")
    assert ("slow chip" in dict(mine.marks)) == is_marked
    assert ("slow chip" in dict(first_screen("mine").marks)) == is_marked


def test_a_reference_with_the_runs_own_name_is_told_apart():
    (theirs,) = read_runs(["epyc-quick"]).platforms
    write_run("mine", [record(r.variant, r.samples) for r in theirs.records.values()], theirs.name)
    names = [row.name for row in first_screen("mine").tables[1].rows]
    assert {"EPYC, 2 cores", "EPYC, 2 cores (epyc-quick)"} <= set(names)


def test_an_outdated_reference_is_left_out_of_automatic_comparisons():
    placement = like("h200-check", 2)
    assert placement.standings == placement.health == []


def test_a_reference_counts_only_where_its_device_was_busy():
    placement = like("v100-published", 1)
    (standing,) = (each for each in placement.standings if each.reference.name == "V100")
    # Those whose step took at most three times what the V100's peaks allow.
    rows = paradnn.load("v100-published")
    is_busy = 3 * (rows["compute_seconds"] + rows["memory_seconds"]) >= rows["step_seconds"]
    assert standing.speedup.count == is_busy.sum() == 38
    # Keeping up with other software shows no health.
    assert list(health_sentences(placement)) == []


def test_two_cores_stand_beside_estimates_and_not_beside_a_v100_that_waited_for_its_input():
    for run in ("cpu-quick", "cpu-core"):
        _, others = first_screen(run).tables
        values = {row.name: row.value for row in others.rows}
        assert not {"V100", "TPU v2 board"} & values.keys()
        assert re.fullmatch(r"about \d\d+× faster", values["NVIDIA T4"])


def test_a_platform_that_never_ran_the_suite_is_not_told_to_resume_it():
    assert "There is no score. To get one" in paradnn.score("v100-published")["detail"][0]
    text = cli("score", "v100-published", "cpu-core").stdout
    assert "V100 has no score. It has not run core." in text
    assert not re.search("resum|unfinished", text)


def test_a_run_that_mixes_software_is_no_reference():
    suite_run("a", [1e12] * 10)
    (platform,) = read_runs(["a"]).platforms
    assert shortcomings(platform) == []
    platform.headers.append(platform.header.having(software={"jax": "2.0"}))
    (found,) = shortcomings(platform)
    assert "mixes results of different software" in found.message


def test_the_published_references_are_the_authors_figures(published_runs):
    for name, fresh in zip(("v100-published", "tpu-v2-published"), published_runs, strict=True):
        columns = ["variant_id", "status", "step_seconds"]
        assert paradnn.load(name)[columns].equals(paradnn.load(fresh)[columns])


@pytest.mark.parametrize("name", reference_runs())
def test_every_reference_run_is_fit_to_share(name):
    results = read_runs([name])
    kinds = {found.kind for each in results.platforms for found in shortcomings(each)}
    assert kinds <= EXCUSED.get(name, set())
    assert results.notices == []


def test_the_docs_have_the_table_that_the_reference_runs_give():
    table = runpy.run_path(str(CHECKOUT / "benchmarks/reference_table.py"))["table"]()
    assert table in (CHECKOUT / "docs/reference/reference-runs.md").read_text(encoding="utf-8")


def test_a_reference_is_packed_with_its_records_alone():
    folder = suite_run("a", [1e12] * 10)
    (folder / "notes.txt").write_text("private")
    assert "To contribute it" in cli("pack", "a", "--reference").stderr
    assert zipfile.ZipFile("a-reference.zip").namelist() == ["platform-1.jsonl"]
    assert paradnn.load("a-reference.zip").equals(paradnn.load("a"))


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"rates": [1e12] * 9}, "no finished batch-size search of dlrm-train"),
        ({"noise": (1, 2, 1, 2)}, "Its noise floor is"),
        (
            {"settings": {"XLA_FLAGS": "--xla_dump_to=/home/someone/x"}},
            "a home folder in the setting XLA_FLAGS",
        ),
        ({"name": "someone@example.org"}, "an email address in its name"),
        ({"name": "box of zxq"}, "your user or machine name"),
    ],
)
def test_an_unfit_run_is_refused_with_the_reason(changes, words, monkeypatch):
    monkeypatch.setenv("LOGNAME", "zxq")
    folder = suite_run(**{"name": "a", "rates": [1e12] * 10} | changes)
    assert words in cli("pack", folder, "--reference", status=2).stderr
    assert list(Path().glob("*.zip")) == []


def test_disjoint_runs_are_compared_by_prediction_inside_their_ranges(monkeypatch):
    monkeypatch.setattr("paradnn.estimation.records.step_time.FOLDS", 2)
    grid = [variant("fc", 4, 64 * n, 64, 64, 2**b) for n in range(1, 6) for b in range(5, 10)]
    outside = variant("fc", 4, 4096, 64, 64, 64)
    write_run("a", [record(v, closed_form(v).flops / 1e9) for v in [*grid[::2], outside]])
    write_run("b", [record(v, closed_form(v).flops / 3e9) for v in grid[1::2]])
    summary = paradnn.compare("a", "b", predict=True).attrs["summary"]
    predicted = summary["predicted"]
    assert (summary["matched"], summary["geomean"]) == (0, None)
    assert predicted["geomean_low"] < 3 < predicted["geomean_high"] < 3.5
    assert outside.id not in {row["variant_id"] for row in predicted["variants"]}
    assert "Predicted speedup, not measured" in cli("compare", "a", "b", "--predict").stdout


def test_a_link_to_xlas_own_errors_is_nothing_personal():
    folder = suite_run(
        "a", [1e12] * 10, settings={"XLA_FLAGS": "See https://openxla.org/xla/errors/e"}
    )
    assert paradnn.pack(folder, reference=True).exists()
