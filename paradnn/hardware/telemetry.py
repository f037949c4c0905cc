"""What Linux shows of a process to anyone outside it.

A worker reads itself with this, and `identify` reads a user's job, so the two can be compared.
"""

import os
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

EVERY_SECONDS = 0.1
# A thread is active if it ran for this share of the time.
ACTIVE_SHARE = 0.05
# Each series, in words. Those in cores are seconds of processor time per second.
SERIES = {
    "cpu_cores": "cores in use",
    "system_cores": "cores spent in the kernel",
    "main_thread_cores": "cores used by the main thread",
    "busiest_thread_cores": "cores used by the busiest thread",
    "waiting_cores": "threads waiting for a core",
    "active_threads": "active threads",
    "threads": "threads",
    "sleeps_per_second": "voluntary context switches per second",
    "main_thread_sleeps_per_second": "the main thread's voluntary context switches per second",
    "preemptions_per_second": "forced context switches per second",
    "faults_per_second": "page faults per second",
    "resident_bytes": "bytes of resident memory",
}
# Places in /proc/PID/stat, counted from the field after the program's name.
_MINOR_FAULTS, _MAJOR_FAULTS, _SYSTEM_TICKS, _RESIDENT_PAGES = 7, 9, 12, 21


class _Thread(NamedTuple):
    is_main: bool
    running_seconds: float
    waiting_seconds: float
    sleeps: int
    preemptions: int


class _Process(NamedTuple):
    faults: int
    system_seconds: float
    resident_bytes: int


class _Snapshot(NamedTuple):
    time: float
    processes: dict[int, _Process]
    threads: dict[int, _Thread]


def is_supported() -> bool:
    return Path("/proc/self/schedstat").exists()


def _thread(folder: Path, is_main: bool) -> _Thread:
    running, waiting, _ = map(int, (folder / "schedstat").read_bytes().split())
    status = (folder / "status").read_bytes()
    sleeps, preemptions = (
        int(status.partition(name)[2].split(maxsplit=1)[0])
        for name in (b"\nvoluntary_ctxt_switches:", b"\nnonvoluntary_ctxt_switches:")
    )
    return _Thread(is_main, running / 1e9, waiting / 1e9, sleeps, preemptions)


def _process(folder: Path) -> _Process:
    # The program's name is in brackets, and may hold spaces and brackets itself.
    fields = (folder / "stat").read_bytes().rpartition(b")")[2].split()
    return _Process(
        int(fields[_MINOR_FAULTS]) + int(fields[_MAJOR_FAULTS]),
        int(fields[_SYSTEM_TICKS]) / os.sysconf("SC_CLK_TCK"),
        int(fields[_RESIDENT_PAGES]) * os.sysconf("SC_PAGE_SIZE"),
    )


class ProcessReader:
    """It only reads. Processes and threads may come and go meanwhile."""

    def __init__(self, pid: int, with_children: bool) -> None:
        self._pid, self._with_children = pid, with_children
        self._last = self._snapshot()

    def _snapshot(self) -> _Snapshot:
        found, pids = _Snapshot(time.monotonic(), {}, {}), [self._pid]
        if self._with_children:
            with suppress(psutil.Error):
                pids += [child.pid for child in psutil.Process(self._pid).children(recursive=True)]
        for pid in pids:
            with suppress(OSError, ValueError, IndexError):
                found.processes[pid] = _process(folder := Path("/proc", str(pid)))
                for task in (folder / "task").iterdir():
                    with suppress(OSError, ValueError, IndexError):
                        found.threads[int(task.name)] = _thread(task, int(task.name) == pid)
        return found

    def readings(self) -> dict[str, float]:
        """Since the last call, or none if the process has gone."""
        before, now = self._last, self._snapshot()
        self._last, seconds = now, now.time - before.time
        threads = [
            (own, before.threads[n]) for n, own in now.threads.items() if n in before.threads
        ]
        processes = [(own, before.processes.get(n, own)) for n, own in now.processes.items()]
        if not threads:
            return {}

        def rate(
            field: str, pairs: list[tuple[_Thread, _Thread]] | list[tuple[_Process, _Process]]
        ) -> float:
            return float(
                sum(getattr(new, field) - getattr(old, field) for new, old in pairs) / seconds
            )

        main = [pair for pair in threads if pair[0].is_main]
        shares = [rate("running_seconds", [pair]) for pair in threads]
        return {
            "cpu_cores": sum(shares),
            "system_cores": rate("system_seconds", processes),
            "main_thread_cores": rate("running_seconds", main),
            "busiest_thread_cores": max(shares),
            "waiting_cores": rate("waiting_seconds", threads),
            "active_threads": sum(share >= ACTIVE_SHARE for share in shares),
            "threads": len(now.threads),
            "sleeps_per_second": rate("sleeps", threads),
            "main_thread_sleeps_per_second": rate("sleeps", main),
            "preemptions_per_second": rate("preemptions", threads),
            "faults_per_second": rate("faults", processes),
            # The largest process is the job. A shell or a launcher around it is not.
            "resident_bytes": max(process.resident_bytes for process in now.processes.values()),
        }
