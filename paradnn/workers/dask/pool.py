"""A cluster as a pool: one worker for each device, each driven by a thread of the client.

A Dask worker whose device is taken by another stands by.
"""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

from paradnn.errors import RunError
from paradnn.version import __version__
from paradnn.workers.base import Dispatcher, Observer, Pool, WorkerLost
from paradnn.workers.dask import node
from paradnn.workers.dask.connect import connect
from paradnn.workers.dask.remote import RemoteWorker

if TYPE_CHECKING:
    from distributed import Client, Future

POLL_SECONDS = 0.1
REFRESH_SECONDS = 1.0
# How long to wait for a worker, while there is work that none of those present can do.
PATIENCE_SECONDS = 600


@contextmanager
def cluster_pool(address: str, device: str, timeout: float, observer: Observer) -> Iterator[Pool]:
    """`timeout` is how long a node may take to answer for the first time."""
    with connect(address, device) as client:
        cluster = _Cluster(client, device, timeout, observer)
        try:
            yield cluster.drive
        finally:
            cluster.release()


class _Cluster:
    def __init__(self, client: "Client", device: str, timeout: float, observer: Observer) -> None:
        self._client, self._observer = client, observer
        self._device, self._timeout = device, timeout
        self._workers: list[RemoteWorker] = []
        self._threads: dict[RemoteWorker, threading.Thread] = {}
        # Each node's resources by its address. None marks one that cannot measure.
        self._nodes: dict[str, frozenset[str] | None] = {}
        # The nodes that have been asked for theirs: the call, and when it is given up.
        self._asked: dict[str, tuple[Future[Any], float]] = {}
        self._has_served = self._is_released = False
        self._error: BaseException | None = None

    def _is_busy(self, worker: RemoteWorker) -> bool:
        return worker in self._threads and self._threads[worker].is_alive()

    def drive(self, dispatcher: Dispatcher) -> None:
        refresh_due, last_busy = 0.0, time.monotonic()
        while True:
            if self._asked or time.monotonic() >= refresh_due:
                self._refresh()
                refresh_due = time.monotonic() + REFRESH_SECONDS
            for worker in self._workers:
                is_idle = not self._is_busy(worker) and not worker.gone.is_set()
                if is_idle and not self._error and dispatcher.needs(worker):
                    self._threads[worker] = threading.Thread(
                        target=self._serve, args=(dispatcher, worker), daemon=True
                    )
                    self._threads[worker].start()
            is_busy = any(map(self._is_busy, self._workers))
            if self._error:
                raise self._error
            if is_busy:
                last_busy = time.monotonic()
            elif dispatcher.is_done():
                return
            elif time.monotonic() > last_busy + PATIENCE_SECONDS:
                raise RunError(
                    "The cluster has had no worker for the remaining variants for ten minutes. "
                    "The finished results are kept: start workers, and run the same command."
                )
            self._observer.tick()
            time.sleep(POLL_SECONDS)

    def _serve(self, dispatcher: Dispatcher, worker: RemoteWorker) -> None:
        try:
            worker.start()
            self._has_served = True
            dispatcher.serve(worker)
        except WorkerLost as loss:
            self._nodes[worker.address] = None
            worker.gone.set()
            if not self._is_released:
                self._observer.announce(
                    f"Lost the worker at {loss}. Its variants will run elsewhere."
                )
        except BaseException as error:
            self._error = error

    def _refresh(self) -> None:
        """Drop the nodes that have left, and take on those whose device is free."""
        try:
            present = sorted(self._client.nthreads())
        except Exception as error:
            raise RunError(f"The scheduler has gone ({error}). The same command resumes.") from None
        for worker in self._workers:
            if worker.address not in present:
                worker.give_up()
        for address in self._asked.keys() - set(present):
            self._asked.pop(address)[0].cancel()
        self._workers = [w for w in self._workers if self._is_busy(w) or not w.gone.is_set()]
        for address in present:
            if address not in self._nodes:
                self._introduce(address)
            resources = self._nodes.get(address)
            if resources and all(resources.isdisjoint(w.resources) for w in self._workers):
                self._workers.append(RemoteWorker(self._client, address, self._device, resources))
        if present and not (self._workers or self._asked or self._has_served):
            raise RunError("No worker of the cluster can measure. The messages above say why.")

    def _introduce(self, address: str) -> None:
        """Ask a node for its resources, without waiting: it may die before it answers."""
        if address not in self._asked:
            call = self._client.submit(node.introduce, self._device, workers=[address], pure=False)
            self._asked[address] = call, time.monotonic() + self._timeout
        call, deadline = self._asked[address]
        if call.done() or time.monotonic() > deadline:
            del self._asked[address]
            self._nodes[address] = self._resources_from(call, address)

    def _resources_from(self, call: "Future[Any]", address: str) -> frozenset[str] | None:
        try:
            version, resources = call.result(timeout=REFRESH_SECONDS)
        except Exception as error:
            problem = f"{error}. Install paradnn {__version__} there"
        else:
            if version == __version__:
                return frozenset(resources)
            problem = f"it has paradnn {version}, not {__version__}"
        self._observer.announce(f"Leaving out {address}: {problem}.")
        return None

    def release(self) -> None:
        self._is_released = True
        for worker in self._workers:
            worker.gone.set()
        for worker in self._workers:
            # One in mid-variant is released by the next client, or ends with its Dask worker.
            if not self._is_busy(worker):
                with suppress(Exception):
                    self._client.run(node.release, workers=[worker.address])
