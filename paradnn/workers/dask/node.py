"""What runs on a Dask worker: the usual isolated worker, with one call per device at a time."""

import hashlib
import os
import socket
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Generic, NamedTuple

import filelock

from paradnn.errors import ParadnnError
from paradnn.hardware import nvml
from paradnn.protocol import Failure, Result
from paradnn.version import __version__
from paradnn.workers.launch import plan_launch
from paradnn.workers.process import ProcessWorker

_lock = threading.Lock()
_workers: dict[str, ProcessWorker] = {}


def resources(device: str) -> frozenset[str]:
    """Names for the hardware that a measurement here takes up. Nodes that share one take turns."""
    launch = plan_launch(device)
    if launch.platform == "cuda" and (
        gpus := nvml.visible_uuids(os.getenv("CUDA_VISIBLE_DEVICES"))
    ):
        return frozenset(gpus)
    # Containers on one machine have their own host names, but the same boot id.
    machine = socket.gethostname()
    with suppress(OSError):
        machine = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    if launch.platform in (None, "cpu") and hasattr(os, "sched_getaffinity"):
        return frozenset(f"{machine} core {core}" for core in os.sched_getaffinity(0))
    return frozenset([f"{machine} {launch.platform}"])


def introduce(device: str) -> tuple[str, frozenset[str]]:
    """This node's version and resources. It also ends a worker that a lost client left behind."""
    release()
    return __version__, resources(device)


def release() -> None:
    with _lock:
        for worker in _workers.values():
            worker.stop()
        _workers.clear()


@contextmanager
def _exclusive(names: frozenset[str]) -> Iterator[None]:
    """Keep other processes on this machine off the same hardware, such as a second client's."""
    folder = Path(tempfile.gettempdir(), f"paradnn-locks-{os.getuid()}")
    folder.mkdir(exist_ok=True)
    with ExitStack() as stack:
        for name in sorted(names):
            path = folder / hashlib.sha256(name.encode()).hexdigest()[:16]
            stack.enter_context(filelock.FileLock(path))
        yield


def _users_environment() -> dict[str, str]:
    """Without what Dask sets for its own workers: one BLAS thread, and eager freeing of memory."""
    import dask

    imposed = dask.config.get("distributed.nanny.pre-spawn-environ", {})
    return {name: value for name, value in os.environ.items() if str(imposed.get(name)) != value}


class Answer(NamedTuple, Generic[Result]):
    outcome: Result | Failure | ParadnnError
    free_bytes: int | None


def perform(
    device: str, resources: frozenset[str], method: Callable[[ProcessWorker], Result]
) -> Answer[Result]:
    """Call `method` on this node's worker."""
    with _lock, _exclusive(resources):
        if device not in _workers:
            _workers[device] = ProcessWorker(plan_launch(device, _users_environment()))
        worker = _workers[device]
        outcome: Result | Failure | ParadnnError
        try:
            outcome = method(worker)
        except (Failure, ParadnnError) as error:
            outcome = error.with_traceback(None)
        return Answer(outcome, worker.free_bytes() if worker.running else None)
