"""A real Dask scheduler, and two hosts of one model, all on loopback."""

import os
import socket
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import psutil
import pytest
from helpers import FC, cli, spawn, stored, wait_for, write_sweep

import paradnn

pytestmark = pytest.mark.filterwarnings("ignore::ResourceWarning")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@pytest.fixture
def started():
    with ExitStack() as stack:

        def keep(process):
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        yield keep


@pytest.mark.machines
def test_a_lost_worker_and_a_lost_client_cost_no_record_and_double_none(out, started):
    pytest.importorskip("distributed")
    port, quiet = (
        free_port(),
        {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, "cwd": "elsewhere"},
    )
    address, dask = f"tcp://127.0.0.1:{port}", [sys.executable, "-m", "dask"]
    local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    Path("elsewhere").mkdir()
    started(subprocess.Popen([*dask, "scheduler", "--port", str(port), *local], **quiet))
    nodes = [
        started(
            subprocess.Popen(
                [*dask, "worker", address, "--no-nanny", "--nthreads", "2", *local], **quiet
            )
        )
        for _ in range(2)
    ]
    cli("families", "new", "Net")
    sweep = write_sweep(
        "sweep.toml", {"family": "net.py:Net", "width": [4, 5, 6, 7], "batch_size": 2}
    )
    arguments = "run", sweep, "--out", out, "--cluster", address, "--no-report"

    client = started(spawn(*arguments))
    wait_for(lambda: stored(out) or client.poll())
    # The two share one CPU, so just one of them may be measuring.
    (busy,) = [node for node in nodes if psutil.Process(node.pid).children()]
    Path("net.py").rename("away")
    busy.kill()
    wait_for(lambda: len(stored(out)) >= 3 or client.poll())
    client.kill()
    assert "Lost the worker" in client.communicate()[0]
    Path("away").rename("net.py")
    assert started(spawn(*arguments)).wait() == 0
    assert sorted((r.axes["width"], r.status) for r in stored(out)) == [
        (n, "ok") for n in (4, 5, 6, 7)
    ]


@pytest.mark.machines
def test_two_hosts_train_one_model_and_outlive_a_killed_worker(started):
    sweep = write_sweep(
        "sweep.toml", FC | {"devices": "all", "nodes": [8, 12, 16], "parallelism": "fsdp"}, FC
    )
    common = (
        "run",
        sweep,
        "--no-report",
        "--budget",
        "150s",
        "--coordinator",
        f"127.0.0.1:{free_port()}",
        "--hosts",
        2,
    )
    variables = os.environ | {"PARADNN_POD_KEY": "for this test", "GLOO_SOCKET_IFNAME": "lo"}
    first, second = (
        started(spawn(*common, "--host-index", n, "--out", f"host{n}", env=variables))
        for n in (0, 1)
    )
    wait_for(lambda: any(r.status == "ok" for r in stored("host0")) or first.poll())
    psutil.Process(second.pid).children()[0].kill()
    outputs = [host.communicate(timeout=150)[0] for host in (first, second)]
    assert (first.returncode, second.returncode) == (0, 0), outputs
    statuses = paradnn.load("host0").groupby("devices")["status"].agg(list)
    assert statuses[1] == ["invalid"] and len(statuses[2]) == 3 and statuses[2].count("ok") >= 2
    assert statuses[2][-1] == "ok" and not Path("host1").exists()


def test_each_kind_of_hardware_gets_the_whole_sweep(monkeypatch):
    from contextlib import nullcontext
    from threading import Event
    from types import SimpleNamespace

    from fake_worker import FakeWorker

    from paradnn.runner.cluster import client

    kinds, workers = {"a": "Tesla T4", "b": "Tesla T4", "c": "NVIDIA L4"}, {}

    def remote(_, address, device, resources):
        worker = workers[address] = FakeWorker()
        worker.device = worker.device.having(kind=kinds[address])
        worker.address, worker.resources, worker.gone = address, resources, Event()
        return worker

    dask = SimpleNamespace(nthreads=lambda: kinds, run=lambda *_, **__: None)
    monkeypatch.setattr(client, "connect", lambda *_: nullcontext(dask))
    monkeypatch.setattr(client, "RemoteWorker", remote)
    monkeypatch.setattr(client._Supervisor, "_introduce", lambda _, address: frozenset([address]))
    table = paradnn.run(FC | {"nodes": range(1, 9)}, out="out", cluster="fake", report=False)
    assert table.groupby("platform").size().to_dict() == {"NVIDIA L4": 8, "NVIDIA T4": 8}
    assert len(workers["a"].jobs) + len(workers["b"].jobs) == len(workers["c"].jobs) == 8
