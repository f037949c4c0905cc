"""Measuring inside this process, for a notebook kernel that already holds the device."""

import importlib
import math
import sys
from typing import Any

from paradnn.hardware.host import Memory
from paradnn.protocol import Failure, Hello, Progress
from paradnn.runner.agent import Agent
from paradnn.runner.environment import Launch, require_sound_stack
from paradnn.runner.worker import memory_reserve

WARNING = (
    "Measuring inside this process, so a crash or a hang is not isolated and would end it. "
    "Finished results are safe. For isolation, restart the kernel and do not use JAX in it."
)


def held_backend() -> str | None:
    """The backend that this process has started, found without starting one."""
    bridge = sys.modules.get("jax._src.xla_bridge")
    if bridge is None or not bridge.backends_are_initialized():
        return None
    return str(sys.modules["jax"].default_backend())


def holds_device(launch: Launch) -> bool:
    """A TPU has one owner, and on a GPU this process would keep most of the memory from
    a worker.
    """
    return launch.platform != "cpu" and held_backend() not in (None, "cpu")


class InlineWorker(Agent):
    def __init__(self, launch: Launch) -> None:
        self.progress = Progress("starting")
        self._launch = launch
        self._hello: Hello | None = None

    def start(self) -> Hello:
        if self._hello is None:
            require_sound_stack()
            # By name, since this is the one exception to the rule that the parent has no JAX.
            try:
                hello: Hello = importlib.import_module("paradnn.engine.backend").greet()
                self._tasks = importlib.import_module("paradnn.engine.tasks").Tasks(self._hear)
            except Exception as error:
                raise self._launch.cannot_start(f"{type(error).__name__}: {error}") from None
            wanted = {"cuda": "gpu", "rocm": "gpu"}.get(
                str(self._launch.platform), self._launch.platform
            )
            if wanted not in (None, hello.device.backend):
                raise self._launch.cannot_start(
                    f"this process runs JAX on the {hello.device.backend}"
                )
            self._hello = hello
        return self._hello

    def _hear(self, progress: Progress) -> None:
        self.progress = Progress(progress.stage, self.progress.fields | progress.fields)

    def call(self, task: str, *arguments: object, seconds: float = math.inf) -> Any:
        self.start()
        self.progress = Progress("waiting")
        answer = self._tasks.perform(task, arguments)
        if isinstance(answer, Failure):
            raise answer
        return answer

    def free_bytes(self) -> int | None:
        device, memory = self.start().device, Memory()
        if device.backend == "cpu":
            return max(memory.available() - memory_reserve(memory), 0)
        return device.memory_bytes

    def stop(self) -> None:
        """There is no process to end."""
