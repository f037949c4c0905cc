"""Ending in good order when the machine is taken away."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

# Pre-emption arrives as the first, and a closed terminal as the second.
_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]


@contextmanager
def unwinding_on_termination() -> Iterator[None]:
    """On such a signal the block is left, which flushes the mirror, and then the process dies."""
    received: list[int] = []

    def unwind(number: int, frame: object) -> None:
        received.append(number)
        # A second signal must not cut the flush short.
        if len(received) == 1:
            raise SystemExit(128 + number)

    is_main = threading.current_thread() is threading.main_thread()
    ours = [number for number in _SIGNALS if is_main and signal.getsignal(number) == signal.SIG_DFL]
    for number in ours:
        signal.signal(number, unwind)
    try:
        yield
    finally:
        for number in ours:
            signal.signal(number, signal.SIG_DFL)
        if received:
            signal.raise_signal(received[0])


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Ctrl-C is ignored meanwhile, also by the programs that are started."""
    is_main = threading.current_thread() is threading.main_thread()
    before = signal.signal(signal.SIGINT, signal.SIG_IGN) if is_main else None
    try:
        yield
    finally:
        if is_main:
            signal.signal(signal.SIGINT, before)
