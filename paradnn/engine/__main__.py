"""The worker process: `python -m paradnn.engine PIPE PARENT_PID`.

JAX is imported only once the worker is tied to its parent and can report a failure to start.
"""

import ctypes
import gc
import os
import signal
import sys
import threading
import time
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path

from paradnn.error_text import cause_of
from paradnn.protocol import Failure
from paradnn.store.records import Cause

_PR_SET_PDEATHSIG = 1


def die_with(parent: int) -> None:
    """End this process when `parent` ends, even in the middle of a step."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        # Should the host's memory run out after all, the kernel is to kill this process first.
        with suppress(OSError):
            Path("/proc/self/oom_score_adj").write_text("1000")
    threading.Thread(target=watch, daemon=True).start()


def serve(pipe: Connection) -> None:
    try:
        import jax

        from paradnn.engine.backend import start_backend
        from paradnn.engine.tasks import Engine

        # A CPU step then allocates on this thread, the only one whose large buffers glibc keeps.
        jax.config.update("jax_cpu_enable_async_dispatch", False)
        # Noting the Python lines behind each operation takes a quarter of a trace's time.
        jax.config.update("jax_traceback_in_locations_limit", 0)
        pipe.send(start_backend())
    except Exception as error:
        pipe.send(Failure(cause_of(str(error)) or Cause.ERROR, f"{type(error).__name__}: {error}"))
        return
    engine = Engine(pipe.send)
    # The collector then skips the libraries' objects, which is most of its work.
    gc.freeze()
    while True:
        pipe.send(engine.perform(pipe.recv()))


if __name__ == "__main__":
    if cores := os.environ.get("PARADNN_CORES"):
        os.sched_setaffinity(0, map(int, cores.split()))
    die_with(int(sys.argv[2]))
    with suppress(EOFError, BrokenPipeError):
        serve(Connection(int(sys.argv[1])))
