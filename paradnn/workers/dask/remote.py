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


class RemoteWorker(Worker):
    """`gone` is set from outside, when the node has left or the run is ending."""

    def __init__(self, client: Any, address: str, device: str, resources: frozenset[str]) -> None:
        self.address, self.resources = address, resources
        self.gone = threading.Event()
        self._client, self._device = client, device
        self._hello: Hello | None = None
        self._free_bytes: int | None = None
        self._latest_call: Any = None

    def give_up(self) -> None:
        """End another thread's wait for a node that has left, which Dask would keep up for ever."""
        self.gone.set()
        if self._latest_call is not None:
            self._latest_call.cancel()

    def _on_node(self, method: Callable[[ProcessWorker], Result]) -> Result:
        try:
            self._latest_call = self._client.submit(
                partial(node.perform, self._device, self.resources, method),
                workers=[self.address],
                allow_other_workers=False,
                pure=False,
            )
            if self.gone.is_set():
                self._latest_call.cancel()
            # No timeout: one that ends while Dask fetches the answer fails a healthy node's call.
            answer: node.Answer[Result] = self._latest_call.result()
        except Exception as error:
            reason = "it has left the cluster" if self.gone.is_set() else str(error)
            raise WorkerLost(f"{self.address}: {reason or type(error).__name__}") from None
        outcome, self._free_bytes = answer
        if isinstance(outcome, RunError):
            # Its isolated worker cannot start, which is no reason to stop the other nodes.
            raise WorkerLost(f"{self.address}: {outcome}")
        if isinstance(outcome, Failure | ParadnnError):
            raise outcome
        return outcome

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
