"""Running numbered jobs in forked processes, where that is safe.

A new process would take as long to import matplotlib as to draw a small report. A forked one also
inherits the job, so no table has to be copied to it.
"""

import gc
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from typing import Any, TypeVar

from paradnn.hardware import host

MOST_PROCESSES = 4
_Result = TypeVar("_Result")
# In a forked process, its job.
_job: Callable[[int], Any]


@contextmanager
def spread(job: Callable[[int], _Result], count: int) -> Iterator[Iterator[_Result]]:
    """The results of `job(0)` to `job(count - 1)`, which are worked out during the block."""
    processes = min(host.cores(), MOST_PROCESSES, count)
    # JAX's threads do not survive a fork, and neither do macOS's libraries.
    can_fork = sys.platform == "linux" and "jax" not in sys.modules
    if processes < 2 or not can_fork or multiprocessing.current_process().daemon:
        yield map(job, range(count))
        return
    forking = multiprocessing.get_context("fork")
    pool = ProcessPoolExecutor(processes, forking, _adopt, (job, os.getpid()))
    try:
        yield pool.map(_do_job, range(count))
    finally:
        pool.shutdown(cancel_futures=True)


def _adopt(job: Callable[[int], Any], parent: int) -> None:
    global _job
    _job = job
    # Searching the parent's objects for garbage would take long, and copy all of their memory.
    gc.freeze()
    # Ctrl-C is for the parent to report, and the parent's handlers have no place here.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=_end_with, args=[parent], daemon=True).start()


def _end_with(parent: int) -> None:
    """A parent that is killed cannot end its processes, which would then wait for ever."""
    while os.getppid() == parent:
        time.sleep(0.2)
    os._exit(1)


def _do_job(number: int) -> Any:
    return _job(number)
