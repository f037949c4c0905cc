"""The parent's end of a worker: starting it, watching it, and replacing it."""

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

from paradnn.hardware.host import Memory
from paradnn.protocol import HOST_SHORTAGE, Failure, Hello, Progress, is_out_of_memory
from paradnn.runner.agent import Agent
from paradnn.runner.environment import Launch, require_sound_stack
from paradnn.units import duration, si

START_SECONDS = 300
# After its owner was killed, a TPU can stay busy for half a minute.
BUSY_SECONDS = 60
BUSY_PAUSE_SECONDS = 3
POLL_SECONDS = 0.05
# The worker is killed before the host has less than this left, or a twentieth of all its memory.
MEMORY_RESERVE = 256 * 2**20
# An idle worker is replaced once it has grown by this share of the host's memory.
MEMORY_GROWTH = 0.08
LOG_TAIL_BYTES = 2000

# -P keeps the user's folder, which may hold a `jax.py` or a `random.py`, off the module path.
_COMMAND = (
    sys.executable,
    "-P",
    "-c",
    "import json, os, runpy, sys; root, *rest = json.loads(os.environ['PARADNN_PATH']);"
    "sys.path = [root][: root not in sys.path] + sys.path + rest;"
    "runpy.run_module('paradnn.engine', run_name='__main__')",
)


def memory_reserve(memory: Memory) -> int:
    return max(MEMORY_RESERVE, memory.total // 20)


class _Process:
    """One worker process, with its pipe and the file that takes whatever it prints."""

    def __init__(self, launch: Launch) -> None:
        self.pipe, theirs = Pipe()
        self.log = tempfile.TemporaryFile()  # noqa: SIM115
        # A killed worker cannot remove its temporary files itself.
        self.scratch = tempfile.TemporaryDirectory(prefix="paradnn-", ignore_cleanup_errors=True)
        with theirs:
            self.popen = subprocess.Popen(
                [*_COMMAND, str(theirs.fileno()), str(os.getpid())],
                env=launch.variables | {"TMPDIR": self.scratch.name},
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=self.log,
                stderr=self.log,
                # Ctrl-C is for the parent alone, which decides what to keep.
                start_new_session=True,
            )
        self.settled_bytes: int | None = None

    def resident_bytes(self) -> int:
        try:
            return int(psutil.Process(self.popen.pid).memory_info().rss)
        except psutil.Error:
            return 0

    def last_words(self) -> str:
        size = os.fstat(self.log.fileno()).st_size
        tail = os.pread(self.log.fileno(), LOG_TAIL_BYTES, max(size - LOG_TAIL_BYTES, 0))
        return " ".join(tail.decode(errors="replace").strip().splitlines()[-3:])

    def kill(self) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.popen.pid, signal.SIGKILL)
        self.popen.wait()
        self.pipe.close()
        self.log.close()
        self.scratch.cleanup()


class Worker(Agent):
    """Runs tasks in a separate process, and turns whatever befalls it into a `Failure`."""

    def __init__(self, launch: Launch, tick: Callable[[], None] = lambda: None) -> None:
        """`tick` is called every few hundredths of a second while the parent waits."""
        self.launch = launch
        self.memory = Memory()
        self.progress = Progress("starting")
        self._tick = tick
        self._reserve = memory_reserve(self.memory)
        self._process: _Process | None = None

    @property
    def running(self) -> bool:
        return self._process is not None and self._process.popen.poll() is None

    def start(self) -> Hello:
        require_sound_stack()
        patience = time.monotonic() + BUSY_SECONDS
        while not self.running:
            self.stop()
            self.progress = Progress("starting")
            try:
                self._process = _Process(self.launch)
                self._hello: Hello = self._answer(self._process, START_SECONDS)
                break
            except (Failure, OSError) as failure:
                self.stop()
                if "resource busy" not in str(failure).lower() or time.monotonic() > patience:
                    raise self.launch.cannot_start(str(failure)) from None
                time.sleep(BUSY_PAUSE_SECONDS)
        return self._hello

    def stop(self) -> None:
        if self._process is not None:
            process, self._process = self._process, None
            process.kill()

    def free_bytes(self) -> int | None:
        device = self.start().device
        if device.backend == "cpu":
            return max(self.memory.available() - self._reserve, 0)
        return device.memory_bytes

    def call(self, task: str, *arguments: object, seconds: float = math.inf) -> Any:
        self.start()
        assert self._process is not None
        process, self.progress = self._process, Progress("waiting")
        try:
            with suppress(OSError):
                process.pipe.send((task, arguments))
            answer = self._answer(process, seconds)
        except Failure as failure:
            if not failure.clean:
                self.stop()
            raise
        resident = process.resident_bytes()
        if task == "measure" and process.settled_bytes is None:
            process.settled_bytes = resident
        if (
            process.settled_bytes is not None
            and resident > process.settled_bytes + MEMORY_GROWTH * self.memory.total
        ):
            self.stop()
        return answer

    def _answer(self, process: _Process, seconds: float) -> Any:
        deadline = time.monotonic() + seconds
        while True:
            if process.pipe.poll(POLL_SECONDS):
                try:
                    message = process.pipe.recv()
                except (EOFError, OSError):
                    raise self._death(process) from None
                if isinstance(message, Failure):
                    raise message
                if not isinstance(message, Progress):
                    return message
                self.progress = Progress(message.stage, self.progress.fields | message.fields)
            elif process.popen.poll() is not None and not process.pipe.poll():
                raise self._death(process)
            elif time.monotonic() > deadline:
                raise Failure("timeout", f"still {self.progress.stage} after {duration(seconds)}")
            elif self.memory.available() < self._reserve / 2:
                held = si(process.resident_bytes(), "B")
                detail = f"stopped at {held} while {self.progress.stage}, {HOST_SHORTAGE}"
                raise Failure("oom", detail)
            self._tick()

    def _death(self, process: _Process) -> Failure:
        with suppress(subprocess.TimeoutExpired):
            process.popen.wait(5)
        code = process.popen.returncode
        if code is not None and code < 0:
            how = f"was ended by signal {-code} ({signal.strsignal(-code)})"
        else:
            how = f"exited with status {code}"
        words = process.last_words()
        detail = f"the worker {how} while {self.progress.stage}. {words}".strip()
        # Warnings about memory may be in the log of a worker that someone else then killed.
        ran_out = code != -signal.SIGKILL and is_out_of_memory(words)
        return Failure("oom" if ran_out else "crashed", detail)
