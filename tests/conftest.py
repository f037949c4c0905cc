import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

# Before anything imports JAX. Workers inherit these unless a test says otherwise.
os.environ["JAX_PLATFORMS"] = "cpu"
os.environ["TPU_SKIP_MDS_QUERY"] = "1"
os.environ["JAX_NUM_CPU_DEVICES"] = "4"
# No test judges speed, and most of their time is compiling. An unknown flag aborts a process,
# so the second is tried in another one first. pytest-xdist's workers inherit the outcome.
if "PYTEST_XDIST_WORKER" not in os.environ:
    os.environ["XLA_FLAGS"] = (
        "--xla_backend_optimization_level=0 --xla_cpu_use_fusion_emitters=false"
    )
    trial = [sys.executable, "-c", "import jax; jax.numpy.ones(2).sum().item()"]
    if subprocess.run(trial, capture_output=True, check=False).returncode:
        os.environ["XLA_FLAGS"] = "--xla_backend_optimization_level=0"
# Each worker that a test starts would otherwise compile the package anew.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

# The machine's key is kept out of the developer's home, and is the same for every test.
os.environ["XDG_STATE_HOME"] = str(Path(tempfile.gettempdir(), "paradnn-tests"))

import jax

jax.devices()
# As in a worker, where it makes tracing a quarter faster.
jax.config.update("jax_traceback_in_locations_limit", 0)
del os.environ["JAX_NUM_CPU_DEVICES"]

settings.register_profile("quick", max_examples=60, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture
def unsaved(monkeypatch):
    """Figures are drawn, but only their data is saved. Saving takes most of a report's time."""
    from paradnn.figures import Chart

    def save(chart, stem):
        chart.data.to_csv(f"{stem}.csv", index=False)
        return b""

    monkeypatch.setattr(Chart, "save", save)


@pytest.fixture(scope="session")
def published():
    """The folder of the original authors' TPU and GPU results."""
    folder = os.getenv("PARADNN_PUBLISHED_DATA")
    if not folder:
        pytest.skip("set PARADNN_PUBLISHED_DATA to the folder with tpu_fc.json and gpu_fc.json")
    return Path(folder)


@pytest.fixture(scope="session")
def published_runs(published, tmp_path_factory):
    import paradnn

    gpu, tpu = (tmp_path_factory.mktemp(name) for name in ("gpu", "tpu"))
    paradnn.import_results(
        published / "gpu_fc.json", out=gpu, name="V100", hardware="NVIDIA V100 SXM2", dtype="fp16"
    )
    paradnn.import_results(
        published / "tpu_fc.json", out=tpu, name="TPU", hardware="TPU v2", chips=4, dtype="bf16"
    )
    return gpu, tpu


@pytest.fixture(scope="session")
def chromium():
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    if not path:
        pytest.skip("needs chromium on the PATH")
    return path


@pytest.fixture(scope="session")
def _started_run(tmp_path_factory):
    from helpers import CEILINGS, UNTUNED

    from paradnn.runner.calibration import describe_worker
    from paradnn.store.files import write_closed
    from paradnn.workers.launch import plan_launch
    from paradnn.workers.process import ProcessWorker

    folder = tmp_path_factory.mktemp("started")
    with ProcessWorker(plan_launch("cpu")) as worker:
        write_closed(folder, describe_worker(worker).having(ceilings=CEILINGS, tuning=UNTUNED), [])
    return folder


@pytest.fixture
def out(_started_run):
    """A run folder of this machine that has its ceilings and its choices of kernels already."""
    return Path(shutil.copytree(_started_run, "out"))


@pytest.fixture
def fake(monkeypatch):
    """A scripted worker in place of the real one, on a clock that only its tasks move."""
    from fake_worker import FakeWorker

    return FakeWorker.install(monkeypatch)
