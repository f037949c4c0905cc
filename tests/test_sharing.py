"""`colocate`."""

import re
import threading
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from helpers import FC, cli, header, record, variant, write_sweep

import paradnn
from paradnn.costs.closed_forms import closed_form
from paradnn.engine.timing.together import HeldSteps, pace_within
from paradnn.figures.sharing import interference, throughput_by_jobs
from paradnn.protocol import Failure, Hold, Job, Measurement, Pace, RunHeld, StepInfo
from paradnn.store.extras import Colocation, SharedJob
from paradnn.store.records import Cause
from paradnn.table.colocation import colocation_table, with_setting
from paradnn.text.sharing import sharing_findings
from paradnn.workers.launch import plan_launch, with_memory_share

SMALL, LARGE = (variant("fc", 2, nodes, 8, 4, 8) for nodes in (8, 16))


def group(*jobs, pinned=False, **fields):
    """Each job is a variant, and its step beside the others or its failure. Alone it takes 1 s."""
    shared = [
        SharedJob(record=record(of, seconds, **fields))
        if isinstance(seconds, str)
        else SharedJob(record=record(of, [1.0, 1.0], **fields), step_seconds=seconds)
        for of, seconds in jobs
    ]
    return Colocation(header=header(), in_threads=False, pinned=pinned, jobs=shared)


GROUPS = [
    *(group(*[(SMALL, seconds)] * n) for n, seconds in ((1, 1.0), (2, 1.25), (3, 2.0))),
    group((LARGE, "oom"), (LARGE, None)),
    group((SMALL, 5.0), (LARGE, 1.25)),
]


def test_a_step_counts_for_the_part_of_it_that_lies_in_the_window():
    # From 0.5 to 4 there are half of the first step, all of the second, and half of the third.
    assert pace_within([0, 1, 2, 6, 7], 0.5, 4) == (3.5 / 2, 4, 3)


@pytest.mark.parametrize("finishes", [[1, 2, 6], [5]])
def test_a_job_that_began_after_the_window_opened_has_no_pace(finishes):
    assert pace_within(finishes, 0.5, 4) is None


def run_held(steppers, in_threads):
    held = HeldSteps(None, lambda progress: None)
    held._steppers = dict(enumerate(steppers))
    never = float("inf")
    return held.run(RunHeld(tuple(range(len(steppers))), never, never, never, in_threads))


@pytest.mark.parametrize(("jobs", "in_threads"), [(1, False), (1, True), (2, True)])
def test_a_job_has_one_kind_of_thread_alone_and_shared_and_its_own_failure(jobs, in_threads):
    on_main = []

    def stepper(name):
        def step(_):
            on_main.append(threading.current_thread() is caller)
            raise Failure(Cause.DEVICE_MEMORY, name)

        return step

    caller, names = threading.current_thread(), ["first", "second"][:jobs]
    failures = run_held(list(map(stepper, names)), in_threads)
    assert on_main == [not in_threads] * jobs
    assert [failure.detail for failure in failures] == names


class FakeWorker(nullcontext):
    """`outcomes` are those of the next shared windows. In any other, a step takes 1 s."""

    def __init__(self):
        super().__init__(self)
        self.outcomes, self.windows = [], []

    def start(self):
        pass

    def free_bytes(self):
        return 10**9

    def call(self, task, seconds):
        if isinstance(task, Hold):
            return Measurement(StepInfo(closed_form(task.job.variant)), [1.0])
        if len(task.slots) == 1:
            return [Pace(1.0, 1.0, 8)]
        self.windows.append(task)
        return self.outcomes.pop(0) if self.outcomes else [Pace(1.0, 1.0, 8)] * 2


@pytest.fixture
def worker(monkeypatch):
    """It serves `colocate` with threads, on a clock that stands at 0."""
    fake, peak = FakeWorker(), SimpleNamespace(value=1e11, source="catalogue")
    calibration = SimpleNamespace(
        header=header(),
        device=header().device,
        resolve=lambda of: of.having(dtype="float32"),
        arithmetic=lambda *_: SimpleNamespace(name="float32", emulated=False),
        peak=lambda *_: peak,
        job=Job,
    )
    monkeypatch.setattr("paradnn.runner.resume.calibrate", lambda *_: calibration)
    monkeypatch.setattr("paradnn.runner.colocation.describe_worker", lambda *_: header())
    monkeypatch.setattr("paradnn.runner.colocation.open_worker", lambda *_: fake)
    monkeypatch.setattr("paradnn.runner.sharing.open_worker", lambda *_: fake)
    monkeypatch.setattr("paradnn.runner.sharing.time", SimpleNamespace(monotonic=lambda: 0))
    return fake


def two_threads(**options):
    return paradnn.colocate(FC, out="run", threads=True, quiet=True, **options).query("jobs == 2")


def test_a_window_that_a_job_began_late_is_repeated_with_a_longer_lead(worker):
    worker.outcomes = [[Pace(1.0, 1.0, 8), None], [None, None], [Pace(2.0, 2.0, 8)] * 2]
    assert two_threads()["slowdown"].tolist() == [2, 2]
    assert [window.opens for window in worker.windows] == [0.3, 0.6, 1.2]


def test_a_job_that_is_always_late_times_out(worker):
    worker.outcomes = [[Pace(1.0, 1.0, 8), None]] * 3
    assert two_threads(timeout=1)["status"].tolist() == ["stopped", "timeout"]


def test_a_thread_that_fails_in_the_window_stops_its_neighbour(worker):
    worker.outcomes = [[Failure(Cause.DEVICE_MEMORY, "no room"), Pace(1.0, 1.0, 8)]]
    assert two_threads()["status"].tolist() == ["oom", "stopped"]


@pytest.mark.parametrize(("mps", "mig"), [(True, False), (False, True)])
def test_groups_are_measured_again_with_mps_or_mig(worker, monkeypatch, mps, mig):
    monkeypatch.setattr("paradnn.runner.colocation._mps_and_mig", lambda _: (False, False))
    two_threads()
    monkeypatch.setattr("paradnn.runner.colocation._mps_and_mig", lambda _: (mps, mig))
    worker.outcomes = [[Pace(2.0, 2.0, 8)] * 2]
    assert two_threads()[["slowdown", "mps", "mig"]].to_numpy().tolist() == [[2, mps, mig]] * 2


def test_a_group_of_other_code_is_measured_again(worker):
    two_threads()
    for path in Path("run/colocations").iterdir():
        path.write_text(path.read_text().replace('"status"', '"source_digest":"old","status"'))
    worker.outcomes = [[Pace(2.0, 2.0, 8)] * 2]
    assert two_threads()["slowdown"].tolist() == [2, 2]


def test_only_the_newest_code_of_a_plug_in_counts():
    new = group(*[(SMALL, 2.0)] * 2, source_digest="new", finished="2026-02")
    old = group(*[(SMALL, 9.0)] * 3, source_digest="old", finished="2026-01")
    assert colocation_table([new, old])["slowdown"].tolist() == [2, 2]


def test_pinned_figures_are_relative_to_a_jobs_own_cores():
    copies = [group(*[(SMALL, 1.0)] * n, pinned=True) for n in (1, 2)]
    rows = with_setting(colocation_table([*copies, group((SMALL, 2.0), (LARGE, 1.0), pinned=True)]))
    findings = " ".join(sharing_findings(rows))
    assert "With 2 jobs, the worst slowdown is 1.00× and the system's throughput 2.00." in findings
    assert "fc nodes 16 in float32 starves others" in findings
    for text in (findings, throughput_by_jobs(rows).caption, interference(rows).caption):
        assert "its own cores" in text
        assert not re.search("highest|copies keep|beats|turns", text)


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
    assert paradnn.export("run", out="table.csv")["slowdown"].notna().any()
    page = paradnn.report(paradnn.pack("run"))
    assert {path.stem.split("-")[0] for path in page.parent.glob("figures/*.png")} == {
        "sharing",
        "interference",
    }
    assert "starves others" in page.read_text()
    assert "cut.json: damaged" in page.read_text()


def test_if_nothing_was_timed_the_command_says_why_and_fails(worker):
    def fail(task, seconds):
        raise Failure(Cause.MODEL_ERROR, "net.py, line 3: no such layer")

    worker.call = fail
    result = cli("colocate", write_sweep(), "--out", "run", "--threads", "--no-report", status=1)
    assert "With 1 job: failed with an error (net.py, line 3: no such layer)." in result.stdout
    assert "--retry" in result.stdout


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


@pytest.mark.slow
def test_a_thread_that_does_not_fit_its_share_stops_its_neighbour():
    grids = [FC | {"nodes": 200_000}, FC]
    table = paradnn.colocate(grids, out="run", jobs=1, window=0.2, threads=True, quiet=True)
    pair = table.query("jobs == 2")
    assert pair["status"].tolist() == ["oom", "stopped"]
    assert "are its share of the memory" in pair["detail"].iloc[0]
