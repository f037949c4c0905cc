"""Choosing the kind of worker that a command gets."""

from collections.abc import Iterator
from contextlib import contextmanager

from paradnn.workers import in_process
from paradnn.workers.base import Dispatcher, Observer, Pool, Worker
from paradnn.workers.launch import Launch, on_free_gpus
from paradnn.workers.multihost import Leader, Pod
from paradnn.workers.process import ProcessWorker


def open_worker(
    launch: Launch,
    observer: Observer,
    devices: int | None = 1,
    in_this_process: bool | None = None,
    pod: Pod | None = None,
) -> Worker:
    """A worker with at least `devices` free devices, or with all of them for None.

    `in_this_process` None means only if this process already holds the device.
    """
    holds_device = in_process.holds_device(launch)
    if not holds_device:
        launch = on_free_gpus(launch, None if pod else devices)
    if launch.notice:
        observer.announce(launch.notice)
    if pod:
        return Leader(pod, launch, observer.tick)
    if in_this_process or (in_this_process is None and holds_device):
        reason = "This process already holds the device. " if holds_device else ""
        observer.announce(reason + in_process.WARNING)
        return in_process.InProcessWorker(launch)
    return ProcessWorker(launch, observer.tick)


@contextmanager
def pool_of_one(worker: Worker) -> Iterator[Pool]:
    """The work runs in the calling thread, which is the one that Ctrl-C reaches."""

    def drive(dispatcher: Dispatcher) -> None:
        if dispatcher.needs(worker):
            dispatcher.serve(worker)

    with worker:
        yield drive
