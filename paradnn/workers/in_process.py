"""Measuring inside this process, for a notebook kernel that already holds the device."""

import ctypes
import importlib
import math
import os
import platform
import sys
from contextlib import ExitStack
from typing import Any

from paradnn.protocol import Failure, Hello, Progress, Result, Task
from paradnn.workers.base import Worker
from paradnn.workers.launch import Launch, require_compatible_libraries

# glibc reads its variables only when a process starts. For each, this is the `mallopt` parameter
# that does the same later, and its default.
_MALLOPT = {"MALLOC_MMAP_MAX_": (-4, 65536), "MALLOC_TRIM_THRESHOLD_": (-1, 128 * 1024)}
WARNING = (
    "Measuring inside this process, so a crash or a hang is not isolated and would end it. "
    "Finished results are safe. For isolation, restart the kernel and do not use JAX in it."
)


def held_backend() -> str | None:
    """The backend that this process has started, found without starting one."""
    # JAX has no public way to ask. Without this one, it is taken to have started none.
    has_started = getattr(sys.modules.get("jax._src.xla_bridge"), "backends_are_initialized", None)
    return str(sys.modules["jax"].default_backend()) if has_started and has_started() else None


def holds_device(launch: Launch) -> bool:
    """A TPU has one owner, and on a GPU this process keeps most of the memory."""
    return launch.platform != "cpu" and held_backend() not in (None, "cpu")


class InProcessWorker(Worker):
    """It applies the launch settings as far as it still can, and undoes them when it stops."""

    is_isolated = False

    def __init__(self, launch: Launch) -> None:
        self._launch = launch
        self._progress = Progress("starting")
        self._hello: Hello | None = None
        self._engine: Any = None
        self._undo = ExitStack()

    def start(self) -> Hello:
        if self._hello is None:
            require_compatible_libraries()
            try:
                self._apply_launch()
                # By name, since this is the one exception to the rule that the parent has no JAX.
                hello: Hello = importlib.import_module("paradnn.engine.backend").start_backend()
                self._engine = importlib.import_module("paradnn.engine.tasks").Engine(self._note)
            except Exception as error:
                raise self._launch.cannot_start(f"{type(error).__name__}: {error}") from None
            wanted, found = self._launch.platform, hello.device.backend
            if wanted and found != ("gpu" if wanted in ("cuda", "rocm") else wanted):
                raise self._launch.cannot_start(f"this process already runs JAX on the {found}")
            self._hello = hello
        return self._hello

    def _apply_launch(self) -> None:
        variables, is_fresh = self._launch.variables, held_backend() is None
        if is_fresh:
            self._undo.callback(_set_environment, dict(os.environ))
            # JAX reads its own variables only on import, so they are set as options below.
            os.environ.update({n: v for n, v in variables.items() if not n.startswith("JAX_")})
        options: dict[str, object] = {
            "jax_enable_x64": False,
            "jax_enable_compilation_cache": False,
        }
        if is_fresh:
            options["jax_platforms"] = self._launch.platform
        config = importlib.import_module("jax").config
        for name, value in options.items():
            self._undo.callback(config.update, name, getattr(config, name))
            config.update(name, value)
        if platform.libc_ver()[0] == "glibc":
            mallopt = ctypes.CDLL(None).mallopt
            for name, (parameter, default) in _MALLOPT.items():
                if variables.get(name, "").isdecimal():
                    self._undo.callback(mallopt, parameter, default)
                    mallopt(parameter, min(int(variables[name]), 2**31 - 1))

    def _note(self, progress: Progress) -> None:
        self._progress = progress

    def call(self, task: Task[Result], seconds: float = math.inf) -> Result:
        self.start()
        self._progress = Progress("waiting")
        result: Result | Failure = self._engine.perform(task)
        if isinstance(result, Failure):
            raise Failure(result.cause, result.detail, self._progress.step)
        return result

    def stop(self) -> None:
        self._hello = self._engine = None
        self._undo.close()


def _set_environment(variables: dict[str, str]) -> None:
    os.environ.clear()
    os.environ.update(variables)
