"""Watching a running job from outside."""

import os
import signal
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

import psutil

from paradnn.errors import InputError
from paradnn.hardware import nvml, telemetry

# How long a command that we started gets to end by itself, before it is killed.
GRACE_SECONDS = 3
STANDARD_ERROR = 2


def require_process(pid: int) -> None:
    if not (0 < pid < 2**31 and _is_alive(pid)):
        raise InputError(f"--pid: there is no process {pid}. `ps` lists those that are running.")


def _is_alive(pid: int) -> bool:
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


@contextmanager
def started(command: Sequence[str]) -> Iterator[int]:
    """The id of a command, which ends with the block. What it prints goes to standard error."""
    try:
        process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=STANDARD_ERROR, start_new_session=True
        )
    except OSError as error:
        raise InputError(
            f"{command[0]}: cannot be started: {error.strerror}. Check its name and path."
        ) from None
    try:
        yield process.pid
    finally:
        _end(process)


def _end(process: "subprocess.Popen[bytes]") -> None:
    """With its group, and with any descendants that have left the group."""
    family = []
    with suppress(psutil.Error):
        family = psutil.Process(process.pid).children(recursive=True)
    try:
        with suppress(ProcessLookupError, PermissionError, subprocess.TimeoutExpired):
            os.killpg(process.pid, signal.SIGTERM)
            process.wait(GRACE_SECONDS)
    finally:
        # A second Ctrl-C must not leave it running.
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
        for member in family:
            with suppress(psutil.Error):
                member.kill()
        process.wait()


def watch(pid: int, after: float, seconds: float) -> list[dict[str, float]]:
    """Readings of a process and its children, for `seconds` or until it ends."""
    start = time.monotonic() + after
    while time.monotonic() < start and _is_alive(pid):
        time.sleep(telemetry.EVERY_SECONDS)
    gpus = [nvml.Gpu(uuid) for uuid in nvml.visible_uuids(os.getenv("CUDA_VISIBLE_DEVICES"))]
    reader, found = telemetry.ProcessReader(pid, with_children=True), []
    while time.monotonic() < start + seconds and _is_alive(pid):
        time.sleep(telemetry.EVERY_SECONDS)
        if readings := reader.readings():
            # NVML reads whole cards, so the job is taken to be on the busiest.
            cards = [gpu.readings() for gpu in gpus]
            busiest = max(cards, key=lambda card: card.get("gpu_utilization", 0), default={})
            found.append(readings | busiest)
    return found
