"""What the runner needs of a worker, and of a pool of workers, wherever they run."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Protocol, Self

from paradnn.hardware.host import Memory
from paradnn.protocol import Hello, Result, Task


class WorkerLost(Exception):
    """The worker's machine has gone, through no known fault of the task."""


class Worker(ABC):
    # Whether the run outlives a crash of the worker.
    is_isolated = True

    @abstractmethod
    def start(self) -> Hello:
        """Make sure that the worker is running, and say what it found."""

    @abstractmethod
    def call(self, task: Task[Result], seconds: float = math.inf) -> Result:
        """Perform the task within `seconds`, or raise its `Failure`."""

    @abstractmethod
    def stop(self) -> None:
        """End the worker. The next call starts a fresh one."""

    def free_bytes(self) -> int | None:
        """The memory that the next variant may take on the device."""
        device = self.start().device
        return Memory().spare() if device.backend == "cpu" else device.memory_bytes

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: object, *rest: object) -> None:
        self.stop()


class Dispatcher(Protocol):
    """What gives a pool's workers their tasks. Its methods may be called from several threads."""

    def needs(self, worker: Worker) -> bool:
        """Whether there is something left that this worker might do."""

    def serve(self, worker: Worker) -> None:
        """Keep the worker busy until there is nothing left for it."""

    def is_done(self) -> bool: ...


# A pool hands its workers to a dispatcher, and returns when that is done.
Pool = Callable[[Dispatcher], None]


class Observer(Protocol):
    """Whoever shows progress to the user."""

    def announce(self, message: str) -> None: ...

    def tick(self) -> None:
        """Called every few hundredths of a second while the parent waits."""
