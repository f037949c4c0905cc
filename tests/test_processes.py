"""Real workers, and what happens when they or their parent die."""

import os
import shutil
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from helpers import CEILINGS, FC, cli, spawn, stored, variant, wait_for, write_sweep

import paradnn
from paradnn.diagnostics import accelerator
from paradnn.engine import tasks
from paradnn.hardware import software
from paradnn.number_formats import DTYPES
from paradnn.protocol import Failure, Job, Measure, ProfileLast
from paradnn.runner import calibration
from paradnn.runner.calibration import Calibration
from paradnn.store.records import Cause
from paradnn.store.results import read_runs
from paradnn.workers import in_process, process
from paradnn.workers.launch import plan_launch
from paradnn.workers.process import ProcessWorker

UNRULY = """
import os, signal, time
import flax.linen as nn, jax.numpy as jnp

class Unruly(nn.Module):
    how: str

    @nn.compact
    def __call__(self, x):
        print("a stray line")
        if self.how == "invalid":
            raise ValueError("no such model")
        {"hang": lambda: time.sleep(999), "kill": lambda: os.kill(os.getpid(), signal.SIGKILL),
         "bug": lambda: 1 / 0, "well": lambda: None}[self.how]()
        return nn.Dense(3)(x)

    def inputs(self, key, batch_size):
        return jnp.ones((batch_size, 4))
"""


def is_gone(worker):
    try:
        return worker.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.slow
def test_each_mishap_is_a_typed_record_and_the_sweep_goes_on(out):
    Path("m.py").write_text(UNRULY)
    unruly = {
        "family": "m.py:Unruly",
        "how": ["hang", "kill", "bug", "invalid", "well"],
        "batch_size": 2,
    }
    huge = FC | {"output_size": 2**20, "batch_size": 2**20}
    table = paradnn.run(
        [unruly, huge, FC | {"feed": "host"}],
        out=out,
        timeout=8,
        report=False,
        compile_jobs=1,
        max_sampling=0.1,
    )
    found = table.dropna(subset="how").set_index("how")
    assert found["status"].to_dict() == {
        "hang": "timeout",
        "kill": "crashed",
        "bug": "error",
        "invalid": "invalid",
        "well": "ok",
    }
    assert "m.py, line 14" in found["detail"]["bug"]
    assert found["flops"]["well"] == 2 * 2 * 2 * 4 * 3
    fc = table[table["family"] == "fc"].set_index("status")
    assert "not run" in fc["detail"]["oom"]
    assert fc["feed_loss"]["ok"] < 1
    assert str(Path.cwd()) not in next(out.glob("*.jsonl")).read_text()


@pytest.mark.slow
def test_ctrl_c_and_kills_lose_nothing_and_leave_no_worker(out):
    sweep = write_sweep(nodes=[8, 9, 10, 11, 12])
    arguments = (
        "run",
        sweep,
        "--out",
        out,
        "--no-report",
        "--mirror",
        "drive",
        "--max-sampling",
        0.3,
    )
    for count, (how, status) in enumerate(
        [(signal.SIGKILL, -9), (signal.SIGINT, 130), (signal.SIGTERM, -15)], 1
    ):
        with spawn(*arguments) as parent:
            wait_for(lambda count=count: len(stored(out)) >= count)
            (worker,) = psutil.Process(parent.pid).children()
            parent.send_signal(how)
            assert "Traceback" not in parent.communicate()[0]
            assert parent.returncode == status
        wait_for(lambda worker=worker: is_gone(worker))
    before = stored(out)
    shutil.rmtree(out)
    assert "Report:" in cli("run", sweep, "--out", out, "--mirror", "drive").stdout
    assert len(stored(out)) == 5
    assert all(record in stored(out) for record in before)
    assert "Roofline of" in (out / "report/index.html").read_text()


def test_a_device_that_is_not_there_fails_with_the_cause():
    message = cli("run", write_sweep(), "--device", "cuda", status=1).stderr
    assert "JAX cannot use the GPU" in message
    assert "cuda" in message


@pytest.mark.slow
def test_a_worker_that_holds_a_large_step_is_kept_until_that_is_profiled(monkeypatch):
    monkeypatch.setattr(process, "MEMORY_GROWTH", -1)
    job = Job(variant("fc", 2, 256, 256, 256, 256), sampling_seconds=0.02)
    with ProcessWorker(plan_launch("cpu")) as worker:
        for is_replaced in (False, True):
            worker.call(Measure(job, may_profile=True))
            assert worker.call(ProfileLast(2, 0.001))["products"] > 0
            assert worker.running != is_replaced


@pytest.mark.slow
def test_a_worker_retries_a_busy_start_and_is_replaced_when_it_grows_or_memory_runs_low(
    monkeypatch,
):
    busy = (
        "import sys, os\nif not os.path.exists('seen'): open('seen', 'w'); "
        "sys.exit('Device or resource busy')\n"
    )
    monkeypatch.setattr(process, "_BOOTSTRAP", busy + process._BOOTSTRAP)
    monkeypatch.setattr(process, "BUSY_PAUSE_SECONDS", 0)
    with ProcessWorker(plan_launch("cpu")) as worker:
        assert worker.start().device.backend == "cpu"
        assert Path("seen").exists()
        job = Job(variant("fc", 2, 8, 8, 8, 8), sampling_seconds=0.02)
        for _ in range(2):
            worker.call(Measure(job))
        assert worker.running
        with monkeypatch.context() as patch:
            patch.setattr(process._Process, "resident_bytes", lambda _: worker.memory.total)
            assert worker.call(Measure(job)).samples
        assert not worker.running
        worker.start()
        monkeypatch.setattr(worker.memory, "available", lambda: 1)
        with pytest.raises(Failure, match="memory ran low") as caught:
            worker.call(Measure(job))
        assert caught.value.cause == Cause.HOST_MEMORY
        assert not worker.running


@pytest.mark.slow
def test_a_process_that_holds_the_device_measures_inside_itself(monkeypatch, capsys):
    assert in_process.held_backend() == "cpu"
    assert "jax" in sys.modules
    monkeypatch.setattr(in_process, "holds_device", lambda launch: True)
    monkeypatch.setattr(process, "_Process", None)
    sweep = FC | {"devices": [1, "all"], "mode": "infer"}
    table = paradnn.run(
        sweep, out="out", budget=60, report=False, compile_jobs=2, max_sampling=0.1
    ).set_index("devices")
    assert "not isolated" in capsys.readouterr().err
    assert set(table["status"]) == {"ok"}
    assert "virtual_devices" in table["warnings"][4]
    assert table["peak_flops_per_second"].nunique() == 1


@pytest.mark.slow
def test_in_process_applies_the_launch_settings_and_resumes_a_workers_run(out):
    """JAX would fail on the inherited platform, and 64-bit mode would change the model."""
    variables = os.environ | {"JAX_PLATFORMS": "absent", "JAX_ENABLE_X64": "1"}
    options = ["--in-process", "--device", "cpu", "--no-report", "--max-sampling", 0.05]
    with spawn("run", write_sweep(), "--out", out, *options, env=variables) as parent:
        assert "1 of 1 variant finished" in parent.communicate()[0]
    assert len(read_runs([out]).platforms) == 1


@pytest.mark.slow
def test_doctor_describes_the_machine_and_names_a_problem(monkeypatch):
    monkeypatch.setattr(in_process, "holds_device", lambda launch: True)
    monkeypatch.setattr(calibration, "measure_ceilings", lambda *_: CEILINGS)
    tried = []

    def losses(job, *_):
        tried.append(job.variant.family)
        if job.variant.family == "cnn" and len(tried) > 4:
            raise RuntimeError("UNKNOWN: <unknown cudnn status: 5003>")
        return [2.0]

    monkeypatch.setattr(tasks, "losses", losses)
    printed = cli("doctor", "--device", "cpu").stdout
    assert tried == ["fc", "cnn", "rnn", "transformer", "llm", "dlrm"]
    assert "float32 (auto) runs as float32: 100 GFLOP/s (measured)" in printed
    assert "No problems found" in printed
    monkeypatch.setattr(software, "installed", lambda: {"jax": "0.10.2", "libtpu": "0.0.1"})
    printed = cli("doctor", "--device", "cpu", status=1).stdout
    assert "nvidia-cudnn-cu12==9.10.2.21" in printed
    assert "libtpu 0.0.1; jax 0.10.2 was released with libtpu==" in printed
    assert "Pallas" in printed
    broken = {"jax": "0.11.1", "jaxlib": "0.11.1", "flax": "0.11.2"}
    monkeypatch.setattr(software, "installed", lambda: broken)
    assert "flax 0.11.2 is too old" in cli("doctor", status=1).stdout


def test_on_windows_measuring_is_refused_with_a_remedy(monkeypatch):
    monkeypatch.setattr(process, "sys", SimpleNamespace(platform="win32"))
    assert "WSL2" in cli("run", write_sweep(), status=1).stderr
    assert "WSL2" in cli("doctor", status=1).stdout


@pytest.mark.slow
def test_the_accelerator_checks_pass_on_the_cpu_and_fail_on_wrong_losses():
    with in_process.InProcessWorker(plan_launch("cpu")) as worker:
        found = Calibration(calibration.describe_worker(worker), worker.start(), CEILINGS)
        fc = accelerator.EXAMPLES[:1]
        results = [
            *accelerator.check_losses(worker, worker, found, fc),
            *accelerator.check_several_devices(worker, found),
        ]
        # A device that learns at half the rate has wrong gradients.
        halved = SimpleNamespace(
            call=lambda task, _: worker.call(replace(task, learning_rate=task.learning_rate / 2))
        )
        wrong = list(accelerator.check_losses(halved, worker, found, fc))
    assert [result.passed for result in results] == [True] * 9, results
    assert [result.passed for result in wrong] == [False] * 3, wrong
    assert not accelerator.judge_losses([2.0, float("nan")], [2.0, 1.99], 0.01)[0]


@pytest.mark.slow
def test_the_device_recovers_from_a_real_refusal():
    with ProcessWorker(plan_launch("cpu")) as worker:
        found = Calibration(calibration.describe_worker(worker), worker.start(), CEILINGS)
        assert [result.passed for result in accelerator.check_recovery(worker, found)] == [True] * 2


@pytest.mark.parametrize(("share", "passed"), [(0.2, False), (0.8, True), (1.2, False)])
def test_ceilings_must_lie_near_the_catalogues(fake, share, passed):
    rates = dict.fromkeys(DTYPES, 8.1e12 * share) | {"float16": 65e12 * share}
    ceilings = CEILINGS.having(matmul_flops_per_second=rates, bytes_per_second=320e9 * share)
    found = Calibration(calibration.describe_worker(fake), fake.start(), ceilings)
    assert {result.passed for result in accelerator.check_ceilings(found)} == {passed}


@pytest.mark.slow
@pytest.mark.parametrize("limit", ["timeout", "budget"])
def test_a_plug_in_that_hangs_on_import_keeps_to_the_limits(limit):
    Path("m.py").write_text("import time; time.sleep(999)")
    with pytest.raises(paradnn.InputError, match=r"m\.py did not end within 1 s"):
        paradnn.run({"family": "m.py:Net", "batch_size": 1}, **{limit: 1})


def test_a_killed_process_leaves_no_temporary_folder():
    code = "from paradnn.scratch import scratch_folder as f; print(f(), flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", code], **pipes) as child:
        folder = Path(child.stdout.readline().strip())
        (folder / "copy.py").touch()
        child.kill()
    wait_for(lambda: not folder.exists(), seconds=20)
