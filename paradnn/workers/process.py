"""A worker in a process of its own: starting it, watching it, and replacing it."""

import math
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from multiprocessing import Pipe
from typing import Any

import psutil

from paradnn.error_text import cause_of
from paradnn.errors import RunError
from paradnn.hardware.host import Memory
from paradnn.protocol import Failure, Hello, Measure, ProfileLast, Progress, Result, Task
from paradnn.store.records import Cause
from paradnn.units import duration, si
from paradnn.workers.base import Worker
from paradnn.workers.launch import Launch, require_compatible_libraries

START_SECONDS = 300
# After its owner was killed, a TPU can stay busy for half a minute.
BUSY_SECONDS = 60
BUSY_PAUSE_SECONDS = 3
POLL_SECONDS = 0.05
# An idle worker is replaced once it has grown by this share of the host's memory.
MEMORY_GROWTH = 0.08
LOG_TAIL_BYTES = 2000

_BOOTSTRAP = """
import json, os, runpy, sys
package_root, *parents_path = json.loads(os.environ["PARADNN_PATH"])
if package_root not in sys.path:
    sys.path.insert(0, package_root)
sys.path += parents_path
runpy.run_module("paradnn.engine", run_name="__main__")
"""


def describe_exit(code: int | None) -> str:
    """A process's return code in words. None says only that it has ended."""
    if code is None:
        return "ended"
    if code < 0:
        return f"was ended by signal {-code} ({signal.strsignal(-code)})"
    return f"exited with status {code}"


class _Process:
    """One worker process, with its pipe and the file that takes whatever it prints."""

    def __init__(self, launch: Launch) -> None:
        self.pipe, theirs = Pipe()
        self.log = tempfile.TemporaryFile()  # noqa: SIM115
        with theirs:
            self.popen = subprocess.Popen(
                # -P keeps the user's folder, which may hold a `jax.py`, off the module path.
                [sys.executable, "-P", "-c", _BOOTSTRAP, str(theirs.fileno()), str(os.getpid())],
                env=launch.variables,
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=self.log,
                stderr=self.log,
                # Ctrl-C is for the parent alone, which decides what to keep.
                start_new_session=True,
            )
        # Its memory after its first variant.
        self.baseline_bytes: int | None = None

    def resident_bytes(self) -> int:
        try:
            return int(psutil.Process(self.popen.pid).memory_info().rss)
        except psutil.Error:
            return 0

    def log_tail(self) -> str:
        size = os.fstat(self.log.fileno()).st_size
        tail = os.pread(self.log.fileno(), LOG_TAIL_BYTES, max(size - LOG_TAIL_BYTES, 0))
        return " ".join(tail.decode(errors="replace").strip().splitlines()[-3:])

    def kill(self) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.popen.pid, signal.SIGKILL)
        self.popen.wait()
        self.pipe.close()
        self.log.close()


class ProcessWorker(Worker):
    """Turns a crash, a hang or a shortage of memory in its process into a `Failure`."""

    def __init__(self, launch: Launch, tick: Callable[[], None] = lambda: None) -> None:
        """`tick` is called every few hundredths of a second while the parent waits."""
        self.launch = launch
        self.memory = Memory()
        self._progress = Progress("starting")
        self._tick = tick
        self._process: _Process | None = None

    @property
    def running(self) -> bool:
        return self._process is not None and self._process.popen.poll() is None

    def start(self) -> Hello:
        if sys.platform == "win32":
            raise RunError(
                "Measuring needs Linux or macOS. On Windows, run paradnn under WSL2. "
                "Reading, comparing and reporting work here."
            )
        deadline = time.monotonic() + BUSY_SECONDS
        while not self.running:
            require_compatible_libraries()
            self.stop()
            self._progress = Progress("starting")
            try:
                self._process = _Process(self.launch)
                self._hello: Hello = self._receive(self._process, START_SECONDS)
                break
            except OSError as error:
                raise self.launch.cannot_start(str(error)) from None
            except Failure as failure:
                self.stop()
                if failure.cause != Cause.DEVICE_BUSY or time.monotonic() > deadline:
                    raise self.launch.cannot_start(failure.detail) from None
                time.sleep(BUSY_PAUSE_SECONDS)
        return self._hello

    def stop(self) -> None:
        if self._process is not None:
            process, self._process = self._process, None
            process.kill()

    def call(self, task: Task[Result], seconds: float = math.inf) -> Result:
        self.start()
        assert self._process is not None
        process, self._progress = self._process, Progress("waiting")
        try:
            # If the pipe is broken, receiving finds out how the process ended.
            with suppress(OSError):
                process.pipe.send(task)
            result: Result = self._receive(process, seconds)
        except Failure as failure:
            if not failure.leaves_worker_usable:
                self.stop()
            raise Failure(failure.cause, failure.detail, self._progress.step) from None
        if isinstance(task, Measure) and task.may_profile:
            # It still holds the step's arrays, which are no leak.
            return result
        resident = process.resident_bytes()
        if process.baseline_bytes is None:
            process.baseline_bytes = resident if isinstance(task, Measure | ProfileLast) else None
        elif resident > process.baseline_bytes + MEMORY_GROWTH * self.memory.total:
            self.stop()
        return result

    def _receive(self, process: _Process, seconds: float) -> Any:
        deadline = time.monotonic() + seconds
        while True:
            stage = self._progress.stage
            if process.pipe.poll(POLL_SECONDS):
                try:
                    message = process.pipe.recv()
                except (EOFError, OSError):
                    raise self._explain_exit(process) from None
                if isinstance(message, Failure):
                    raise message
                if not isinstance(message, Progress):
                    return message
                self._progress = message
            elif process.popen.poll() is not None and not process.pipe.poll():
                raise self._explain_exit(process)
            elif time.monotonic() > deadline:
                raise Failure(Cause.TIME_LIMIT, f"still {stage} after {duration(seconds)}")
            elif self.memory.available() < self.memory.reserve / 2:
                held = si(process.resident_bytes(), "B")
                detail = f"stopped at {held} while {stage}, as the host's memory ran low"
                raise Failure(Cause.HOST_MEMORY, detail)
            self._tick()

    def _explain_exit(self, process: _Process) -> Failure:
        with suppress(subprocess.TimeoutExpired):
            process.popen.wait(5)
        code = process.popen.returncode
        log = process.log_tail()
        # Warnings about memory may be in the log of a worker that someone else then killed.
        cause = None if code == -signal.SIGKILL else cause_of(log)
        detail = f"the worker {describe_exit(code)} while {self._progress.stage}. {log}".strip()
        return Failure(cause or Cause.CRASH, detail)
