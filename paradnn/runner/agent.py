"""What the runner needs of a worker, wherever that runs."""

import math
from abc import ABC, abstractmethod
from typing import Any, Self

from paradnn.protocol import Hello, Progress


class Agent(ABC):
    # How far the last task came.
    progress: Progress

    @abstractmethod
    def start(self) -> Hello:
        """Make sure that the worker is running, and say what it found."""

    @abstractmethod
    def call(self, task: str, *arguments: object, seconds: float = math.inf) -> Any:
        """The result of one of the engine's tasks. Raises its `Failure`."""

    @abstractmethod
    def free_bytes(self) -> int | None:
        """The memory that the next variant may take on the device."""

    @abstractmethod
    def stop(self) -> None:
        """End the worker. The next call starts a fresh one."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()
