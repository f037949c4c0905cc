"""`colocate` and `identify`."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest
from helpers import FC, cli, header, record, variant, wait_for, write_run, write_sweep

import paradnn
from paradnn.analysis.colocation import colocation_table, sharing_findings, with_setting
from paradnn.analysis.identification import identify_job
from paradnn.diagnostics.watch import watch
from paradnn.engine.timing.together import pace_within
from paradnn.hardware import host, telemetry
from paradnn.spec.variant import Variant
from paradnn.store.extras import Colocation, SharedJob
from paradnn.store.records import Conditions
from paradnn.workers.launch import plan_launch, with_memory_share

SMALL, LARGE = (variant("fc", 2, nodes, 8, 4, 8) for nodes in (8, 16))
needs_proc = pytest.mark.skipif(not telemetry.is_supported(), reason="needs Linux's /proc")


def group(*jobs):
    """Each job is a variant, and its step beside the others or its failure. Alone it takes 1 s."""
    shared = [
        SharedJob(record=record(of, seconds))
        if isinstance(seconds, str)
        else SharedJob(record=record(of, [1.0, 1.0]), step_seconds=seconds)
        for of, seconds in jobs
    ]
    return Colocation(header=header(), in_threads=False, pinned=False, jobs=shared)


GROUPS = [
    *(group(*[(SMALL, seconds)] * n) for n, seconds in ((1, 1.0), (2, 1.25), (3, 2.0))),
    group((LARGE, "oom"), (LARGE, None)),
    group((SMALL, 5.0), (LARGE, 1.25)),
]


def test_a_step_counts_for_the_part_of_it_that_lies_in_the_window():
    # From 0.5 to 4 there are half of the first step, all of the second, and half of the third.
    assert pace_within([0, 1, 2, 6, 7], 0.5, 4) == (3.5 / 2, 4, 3)


def test_throughput_fairness_and_the_findings_by_hand():
    table = colocation_table(GROUPS)
    pair = table[table["variant_id"] != table["beside"]].query("jobs == 2")
    assert pair[["slowdown", "system_throughput", "fairness"]].to_numpy().tolist() == [
        [5, 1, 0.25],
        [1.25, 1, 0.25],
    ]
    assert table.query("jobs == 3")["beside"].iloc[0] == f"{SMALL.id};{SMALL.id}"
    assert table.loc[table["slowdown"].isna(), "status"].tolist() == ["oom", "stopped"]
    findings = " ".join(sharing_findings(with_setting(table)))
    assert "fc nodes 8 in float32: up to 2 copies keep within a slowdown of 1.50×." in findings
    assert "highest with 2 jobs, at 1.60" in findings
    assert "With 2 jobs: out of memory" in findings
    assert (
        "fc nodes 16 in float32 starves others. It slows fc nodes 8 in float32 by 5.00×."
        in findings
    )


def test_one_model_in_two_dtypes_is_a_pair_and_not_two_copies():
    mixed = group((SMALL, 5.0), (SMALL.having(dtype="bfloat16"), 1.0))
    (finding,) = sharing_findings(with_setting(colocation_table([mixed])))
    assert finding.startswith("fc in bfloat16 starves others")


def test_colocations_stay_apart_from_solo_records_and_reach_the_report_through_a_zip():
    Path("run/colocations").mkdir(parents=True)
    for number, each in enumerate(GROUPS):
        Path(f"run/colocations/{number}.json").write_text(each.model_dump_json())
    Path("run/colocations/cut.json").write_text('{"format_version": 2, "hea')
    assert paradnn.load("run").empty
    page = paradnn.report(paradnn.pack("run"))
    assert {path.stem.split("-")[0] for path in page.parent.glob("figures/*.png")} == {
        "sharing",
        "interference",
    }
    assert "starves others" in page.read_text()
    assert "cut.json: damaged" in page.read_text()


def test_processes_divide_a_gpus_memory():
    launch = with_memory_share(plan_launch("gpu", {}), 4)
    assert 0.15 < float(launch.variables["XLA_CLIENT_MEM_FRACTION"]) <= 0.9 / 4


@pytest.mark.parametrize(
    ("changes", "flags", "words"),
    [
        ({}, ["--jobs", 17], "Give 1 to 16"),
        ({}, ["--jobs", 0], "Give 1 to 16"),
        ({}, ["--pin", "--threads"], "--pin"),
        ({"nodes": list(range(1, 10))}, [], "The limit is 8"),
        ({"devices": 2}, [], "cannot share one device"),
        ({"mode": "decode"}, [], "keeps no cache"),
    ],
)
def test_bad_colocations(changes, flags, words):
    assert words in cli("colocate", write_sweep(**changes), "--out", "run", *flags, status=2).stderr
    assert not Path("run").exists()


@pytest.mark.slow
@pytest.mark.parametrize("threads", [False, True])
def test_real_jobs_share_the_cpu_resume_and_leave_no_process(threads):
    before = set(psutil.Process().children(recursive=True))
    options = dict(out="run", jobs=2, window=0.2, threads=threads, quiet=True)
    table = paradnn.colocate(FC, **options)
    assert table["jobs"].tolist() == [1, 2, 2]
    assert set(table["sharing"]) == {"threads" if threads else "processes"}
    assert table["system_throughput"][1] == pytest.approx((1 / table["slowdown"][1:]).sum())
    assert paradnn.colocate(FC, **options).equals(table)
    assert set(psutil.Process().children(recursive=True)) <= before


@pytest.mark.slow
def test_a_job_that_crashes_or_does_not_fit_is_a_result():
    cli("families", "new", "Net")
    code = Path("net.py").read_text()
    crash = "        if batch_size == 3:\n            __import__('os').abort()\n        return jax"
    Path("net.py").write_text(code.replace("        return jax", crash))
    before = set(psutil.Process().children(recursive=True))
    grids = [{"family": "net.py:Net", "width": 8, "batch_size": 3}, FC | {"nodes": 200_000}]
    table = paradnn.colocate(grids, out="run", jobs=1, window=0.2, quiet=True)
    assert table["status"].tolist() == ["crashed", "oom"] * 2
    assert set(psutil.Process().children(recursive=True)) <= before


@needs_proc
def test_watching_includes_children_and_alters_nothing():
    spin = "import sys; block = b'x' * 10**8; print(flush=True)\nwhile True: pass"
    code = f"import subprocess, sys; subprocess.run([sys.executable, '-c', {spin!r}])"
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE) as parent:
        parent.stdout.readline()
        (child,) = psutil.Process(parent.pid).children()
        readings = watch(parent.pid, 0, 0.5)
        is_running = child.is_running()
        child.kill()
    assert is_running
    assert readings[-1].keys() == telemetry.SERIES.keys()
    assert readings[-1]["resident_bytes"] > 10**8
    assert readings[-1]["threads"] == 2
    assert sum(each["cpu_cores"] for each in readings) > 0


def series(random, sleeps, cores=1.8):
    """Made-up telemetry, in which a family is known by how often its threads sleep."""
    typical = dict.fromkeys(telemetry.SERIES, 1.0) | {"resident_bytes": 5e8}
    typical |= {"cpu_cores": cores, "sleeps_per_second": sleeps}
    return {name: value * random.lognormal(0, 0.05) for name, value in typical.items()}


def made_up_records(sleeps_by_family, count=12):
    random, records = np.random.default_rng(0), []
    for family, sleeps in sleeps_by_family.items():
        for n in range(count):
            means = {name: {"mean": value} for name, value in series(random, sleeps).items()}
            of = Variant.example(family).having(batch_size=n + 1, dtype="float32")
            records.append(record(of, 0.1, conditions=Conditions(series=means)))
    return records


@pytest.fixture
def small_forests(monkeypatch):
    monkeypatch.setattr("paradnn.analysis.recognition.TREES", 20)


@pytest.mark.parametrize(
    ("sleeps", "cores", "family"), [(100, 1.8, "fc"), (9000, 1.8, "rnn"), (0, 0, "unknown")]
)
def test_a_job_is_named_only_if_it_is_like_some_records(small_forests, sleeps, cores, family):
    random = np.random.default_rng(1)
    readings = [series(random, sleeps, cores) for _ in range(20)]
    answer = identify_job(made_up_records({"fc": 100, "rnn": 9000}), readings)
    assert answer["family"] == family
    assert answer["readings"][0]["name"] == (
        "cpu_cores" if family == "unknown" else "sleeps_per_second"
    )
    assert {each["family"] for each in answer["nearest"]} == {family} - {"unknown"}


def test_families_that_the_telemetry_cannot_tell_apart_are_given_together(small_forests):
    random = np.random.default_rng(1)
    records = made_up_records({"fc": 100, "cnn": 100, "rnn": 9000}, count=20)
    answer = identify_job(records, [series(random, 100) for _ in range(30)])
    assert (answer["family"], sorted(answer["candidates"])) == ("unknown", ["cnn", "fc"])


def local_run(count=12):
    here = {"cpu": host.cpu_model(), "cores": host.cores()}
    return write_run("run", made_up_records({"fc": 100, "rnn": 9000}, count), host=here)


@needs_proc
def test_a_sleeping_command_is_unknown_and_is_ended(small_forests):
    command = ["sh", "-c", "echo $$ > pid; exec sleep 600"]
    result = cli(
        "identify", local_run(), "--format", "json", "--after", 0, "--seconds", 3, "--", *command
    )
    assert json.loads(result.stdout).items() >= {"family": "unknown", "nearest": []}.items()
    wait_for(lambda: not psutil.pid_exists(int(Path("pid").read_text())))


@needs_proc
def test_the_nearest_variants_become_a_sweep(small_forests, monkeypatch):
    random = np.random.default_rng(1)
    monkeypatch.setattr(
        "paradnn.api.identify.watch", lambda *_: [series(random, 9000) for _ in range(10)]
    )
    assert (
        "Family: rnn"
        in cli("identify", local_run(), "--pid", os.getpid(), "--sweep-out", "job.toml").stdout
    )
    assert set(paradnn.plan("job.toml")["variant_id"]) < set(
        paradnn.load("run").query("family == 'rnn'")["variant_id"]
    )


@needs_proc
@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (["run"], 2, "Name one job"),
        (["run", "--pid", 1, "--", "true"], 2, "Name one job"),
        (["run", "--pid", 2**22 + 1], 2, "there is no process"),
        (["run", "--", "./no such"], 2, "./no such: cannot be started"),
        (["run", "--", "true"], 1, "The job ended"),
        (["v100-published", "--", "true"], 2, "not measured on this machine"),
    ],
)
def test_bad_jobs(arguments, status, words):
    local_run()
    assert words in cli("identify", *arguments, status=status).stderr


@needs_proc
def test_too_few_records_name_the_sweep_to_run():
    assert "paradnn run telemetry" in cli("identify", local_run(3), "--", "true", status=1).stderr
