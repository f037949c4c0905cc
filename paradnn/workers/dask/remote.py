"""A worker on a Dask node, as the runner sees it."""

import math
import threading
from collections.abc import Callable
from functools import partial
from typing import Any

from paradnn.errors import ParadnnError, RunError
from paradnn.protocol import Failure, Hello, Result, Task
from paradnn.workers.base import Worker, WorkerLost
from paradnn.workers.dask import node
from paradnn.workers.process import ProcessWorker

CHECK_SECONDS = 1.0


class RemoteWorker(Worker):
    """`gone` is set from outside, when the node has left or the run is ending."""

    def __init__(self, client: Any, address: str, device: str, resources: frozenset[str]) -> None:
        self.address, self.resources = address, resources
        self.gone = threading.Event()
        self._client, self._device = client, device
        self._hello: Hello | None = None
        self._free_bytes: int | None = None

    def _on_node(self, method: Callable[[ProcessWorker], Result]) -> Result:
        try:
            future = self._client.submit(
                partial(node.perform, self._device, self.resources, method),
                workers=[self.address],
                allow_other_workers=False,
                pure=False,
            )
            answer: node.Answer[Result] = self._wait_for(future)
        except Exception as error:
            raise WorkerLost(f"{self.address}: {str(error) or type(error).__name__}") from None
        outcome, self._free_bytes = answer
        if isinstance(outcome, RunError):
            # Its isolated worker cannot start, which is no reason to stop the other nodes.
            raise WorkerLost(f"{self.address}: {outcome}")
        if isinstance(outcome, Failure | ParadnnError):
            raise outcome
        return outcome

    def _wait_for(self, future: Any) -> Any:
        while True:
            try:
                return future.result(timeout=CHECK_SECONDS)
            except TimeoutError:
                if self.gone.is_set():
                    future.cancel()
                    raise

    def start(self) -> Hello:
        if self._hello is None:
            self._hello = self._on_node(ProcessWorker.start)
        return self._hello

    def call(self, task: Task[Result], seconds: float = math.inf) -> Result:
        return self._on_node(partial(ProcessWorker.call, task=task, seconds=seconds))

    def free_bytes(self) -> int | None:
        return self._free_bytes or self._on_node(ProcessWorker.free_bytes)

    def stop(self) -> None:
        self._on_node(ProcessWorker.stop)
