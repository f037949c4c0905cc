"""Real workers, and what happens when they or their parent die."""

import os
import shutil
import signal
import sys
from pathlib import Path

import psutil
import pytest
from helpers import FC, cli, spawn, stored, variant, wait_for, write_sweep

import paradnn
from paradnn.protocol import Failure, Job
from paradnn.runner import check, inline
from paradnn.runner import worker as supervisor
from paradnn.runner.bench import Bench
from paradnn.runner.environment import plan_launch
from paradnn.runner.worker import Worker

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


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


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
    assert "m.py, line 14" in found["detail"]["bug"] and found["flops"]["well"] == 2 * 2 * 2 * 4 * 3
    fc = table[table["family"] == "fc"].set_index("status")
    assert "not run" in fc["detail"]["oom"] and fc["feed_loss"]["ok"] < 1
    assert str(Path.cwd()) not in next(out.glob("*.jsonl")).read_text()


def test_ctrl_c_and_sigkill_lose_nothing_and_leave_no_worker(out):
    sweep = write_sweep(nodes=[8, 9, 10])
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
    for count, (how, status) in enumerate([(signal.SIGKILL, -9), (signal.SIGINT, 130)], 1):
        with spawn(*arguments) as parent:
            wait_for(lambda count=count: len(stored(out)) >= count)
            (worker,) = psutil.Process(parent.pid).children()
            parent.send_signal(how)
            assert "Traceback" not in parent.communicate()[0] and parent.returncode == status
        wait_for(lambda worker=worker: is_gone(worker))
    before = stored(out)
    shutil.rmtree(out)
    assert "Report:" in cli("run", sweep, "--out", out, "--mirror", "drive").stdout
    assert len(stored(out)) == 3 and all(record in stored(out) for record in before)
    assert "Roofline of" in (out / "report/index.html").read_text()


def test_a_device_that_is_not_there_fails_with_the_cause():
    message = cli("run", write_sweep(), "--device", "gpu", status=1).stderr
    assert "JAX cannot use the GPU" in message and "cuda" in message


def test_a_worker_is_killed_before_the_host_runs_out_and_a_busy_start_is_retried(monkeypatch):
    busy = (
        "import sys, os\nif not os.path.exists('seen'): open('seen', 'w'); "
        "sys.exit('Device or resource busy')\n"
    )
    monkeypatch.setattr(
        supervisor, "_COMMAND", (*supervisor._COMMAND[:-1], busy + supervisor._COMMAND[-1])
    )
    monkeypatch.setattr(supervisor, "BUSY_PAUSE_SECONDS", 0)
    with Worker(plan_launch("cpu")) as worker:
        assert worker.start().device.backend == "cpu" and Path("seen").exists()
        monkeypatch.setattr(worker.memory, "available", lambda: 1)
        with pytest.raises(Failure, match="memory ran low") as caught:
            worker.call("measure", Job(variant("fc", 2, 8, 8, 8, 8)))
        assert caught.value.status == "oom" and not worker.running


def test_a_process_that_holds_the_device_measures_inside_itself(monkeypatch, capsys):
    assert inline.held_backend() == "cpu" and "jax" in sys.modules
    monkeypatch.setattr(inline, "holds_device", lambda launch: True)
    monkeypatch.setattr(supervisor, "_Process", None)
    sweep = FC | {"devices": [1, "all"], "mode": "infer"}
    table = paradnn.run(
        sweep, out="out", budget=60, report=False, compile_jobs=2, max_sampling=0.1
    ).set_index("devices")
    assert "not isolated" in capsys.readouterr().err and set(table["status"]) == {"ok"}
    assert (
        "virtual_devices" in table["warnings"][4] and table["peak_flops_per_second"].nunique() == 1
    )


def test_the_accelerator_checks_pass_on_the_cpu_and_can_fail():
    with Worker(plan_launch("cpu", os.environ | {"JAX_NUM_CPU_DEVICES": "2"})) as worker:
        bench = Bench.of(worker)
        results = [
            *check.check_losses(worker, worker, bench, check.SMALL[:1]),
            *check.check_several_devices(worker, bench),
            *check.check_recovery(worker, bench),
        ]
    assert len(results) == 11 and all(result.passed for result in results), results
    assert {result.passed for result in check.check_ceilings(bench)} == {None}
    as_h100 = bench.described.having(device=bench.described.device.having(kind="NVIDIA H100 PCIe"))
    assert {
        r.passed
        for r in check.check_ceilings(Bench(as_h100, bench.hello, bench.ceilings, bench.user_peaks))
    } == {False}
    for wrong in ([2.0, 2.0], [2.2, 1.2], [2.0, float("nan")]):
        assert not check.judge_losses(wrong, [2.0, 1.99], 0.01)[0]
