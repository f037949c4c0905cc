"""A worker on a Dask node, as the runner sees it."""

import math
import threading
from typing import Any

from paradnn.errors import ParadnnError, RunError
from paradnn.protocol import Failure, Hello, Progress
from paradnn.runner.agent import Agent
from paradnn.runner.cluster import node

CHECK_SECONDS = 1.0


class NodeLost(Exception):
    """The Dask worker has gone, through no known fault of the variant."""


class RemoteWorker(Agent):
    """`gone` is set from outside, when the node has left or the run is ending."""

    def __init__(self, client: Any, address: str, device: str, resources: frozenset[str]) -> None:
        self.progress = Progress("starting")
        self.address, self.resources = address, resources
        self.gone = threading.Event()
        self._client, self._device = client, device
        self._hello: Hello | None = None
        self._free: int | None = None

    def _perform(self, method: str, *arguments: object, **options: object) -> Any:
        request = self._device, self.resources, method, arguments, options
        try:
            future = self._client.submit(
                node.perform,
                *request,
                workers=[self.address],
                allow_other_workers=False,
                pure=False,
            )
            while True:
                try:
                    answer, self.progress, self._free = future.result(timeout=CHECK_SECONDS)
                    break
                except TimeoutError:
                    if self.gone.is_set():
                        future.cancel()
                        raise
        except Exception as error:
            raise NodeLost(f"{self.address}: {error or type(error).__name__}") from None
        if isinstance(answer, RunError):
            # Its isolated worker cannot start, which other nodes need not suffer for.
            raise NodeLost(f"{self.address}: {answer}")
        if isinstance(answer, Failure | ParadnnError):
            raise answer
        return answer

    def start(self) -> Hello:
        if self._hello is None:
            self._hello = self._perform("start")
        return self._hello

    def call(self, task: str, *arguments: object, seconds: float = math.inf) -> Any:
        return self._perform("call", task, *arguments, seconds=seconds)

    def free_bytes(self) -> int | None:
        return self._perform("free_bytes") if self._free is None else self._free

    def stop(self) -> None:
        self._perform("stop")
