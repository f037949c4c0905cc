"""The process that PyTorch runs in.

It sees no accelerator. Its own CUDA libraries and its threads also stay out of the worker.
"""

import atexit
import os
import pkgutil
import re
import subprocess
import sys
from contextlib import suppress
from functools import cache
from multiprocessing.connection import Connection, Pipe
from typing import Any

from paradnn.engine.failures import as_failure
from paradnn.hardware.host import NO_ACCELERATOR
from paradnn.protocol import Failure
from paradnn.store.records import Cause


@cache
def _connection() -> Connection:
    ours, theirs = Pipe()
    with theirs:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, str(theirs.fileno())],
            env=os.environ | NO_ACCELERATOR | {"PYTHONPATH": os.pathsep.join(sys.path)},
            pass_fds=[theirs.fileno()],
            stdin=subprocess.DEVNULL,
        )
    atexit.register(process.wait)
    atexit.register(process.kill)
    return ours


def call(function: str, *arguments: Any) -> Any:
    """The result of a function of `exporting.py`. Raises a `Failure` for its errors."""
    connection = _connection()
    try:
        connection.send((function, arguments))
        result = connection.recv()
    except BaseException as error:
        # After an interruption, the next call would get this one's answer.
        connection.close()
        _connection.cache_clear()
        if isinstance(error, EOFError | OSError):
            raise Failure(Cause.CRASH, "PyTorch's process ended while it built the model") from None
        raise
    if isinstance(result, Failure):
        raise result
    return result


def _serve(connection: Connection) -> None:
    while True:
        function, arguments = connection.recv()
        try:
            result = pkgutil.resolve_name(f"{__package__}.exporting:{function}")(*arguments)
        except Exception as error:
            result = as_failure(error)
            if re.search(r"(with|for|No) CUDA|NVIDIA driver", result.detail, re.IGNORECASE):
                remedy = "paradnn places the model itself, so leave out its moves to CUDA"
                result = Failure(Cause.MODEL_ERROR, f"{result.detail}. {remedy}")
        connection.send(result)


if __name__ == "__main__":
    with suppress(EOFError, BrokenPipeError, KeyboardInterrupt):
        _serve(Connection(int(sys.argv[1])))
