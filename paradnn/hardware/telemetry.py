"""What Linux shows of a process to anyone outside it.

A worker reads itself with this, and `identify` reads a user's job, so the two can be compared.
"""

import os
import time
from collections.abc import Iterable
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
# Places in /proc/PID/stat, counted from the field after the program's name: the minor and major
# faults and the user and system ticks, of the process and of the children that it has waited for.
_OWN, _OF_ENDED_CHILDREN, _RESIDENT_PAGES = (7, 9, 11, 12), (8, 10, 13, 14), 21


class _Thread(NamedTuple):
    is_main: bool
    running_seconds: float
    waiting_seconds: float
    sleeps: int
    preemptions: int


class _Usage(NamedTuple):
    running_seconds: float
    system_seconds: float
    faults: int


class _Process(NamedTuple):
    own: _Usage
    of_ended_children: _Usage
    resident_bytes: int


_NEW_THREAD = _Thread(False, 0, 0, 0, 0)
_NEW_PROCESS = _Process(_Usage(0, 0, 0), _Usage(0, 0, 0), 0)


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


def _usage(fields: list[bytes], places: tuple[int, ...]) -> _Usage:
    minor, major, user, system = (int(fields[place]) for place in places)
    ticks_per_second = os.sysconf("SC_CLK_TCK")
    return _Usage((user + system) / ticks_per_second, system / ticks_per_second, minor + major)


def _process(folder: Path, threads: Iterable[_Thread]) -> _Process:
    # The program's name is in brackets, and may hold spaces and brackets itself.
    fields = (folder / "stat").read_bytes().rpartition(b")")[2].split()
    own = _usage(fields, _OWN)
    # Ticks are rounded down, and the threads' exact times leave out the threads that have ended.
    running = max(own.running_seconds, sum(thread.running_seconds for thread in threads))
    return _Process(
        own._replace(running_seconds=running),
        _usage(fields, _OF_ENDED_CHILDREN),
        int(fields[_RESIDENT_PAGES]) * os.sysconf("SC_PAGE_SIZE"),
    )


class ProcessReader:
    """It only reads. Processes and threads may come and go meanwhile."""

    def __init__(self, pid: int, with_children: bool) -> None:
        self._pid, self._with_children = pid, with_children
        self._last = self._snapshot()
        self._awaited: dict[str, float] = dict.fromkeys(_Usage._fields, 0)

    def _snapshot(self) -> _Snapshot:
        found, pids = _Snapshot(time.monotonic(), {}, {}), [self._pid]
        if self._with_children:
            with suppress(psutil.Error):
                pids += [child.pid for child in psutil.Process(self._pid).children(recursive=True)]
        for pid in pids:
            with suppress(OSError, ValueError, IndexError):
                folder, threads = Path("/proc", str(pid)), {}
                for task in (folder / "task").iterdir():
                    with suppress(OSError, ValueError, IndexError):
                        threads[int(task.name)] = _thread(task, int(task.name) == pid)
                found.processes[pid] = _process(folder, threads.values())
                found.threads.update(threads)
        return found

    def _of_ended_children(self, field: str, before: _Snapshot, now: _Snapshot) -> float:
        """What the children that ended between two snapshots used, beyond what was seen of them.

        Linux adds a child's whole life to its parent's account. That may show one snapshot after
        the child has gone, since the parent is read first, or never, if nobody waits for it.
        """
        if not self._with_children:
            return 0
        added: float = sum(
            getattr(process.of_ended_children, field)
            - getattr(before.processes.get(pid, _NEW_PROCESS).of_ended_children, field)
            for pid, process in now.processes.items()
        )
        seen: float = sum(
            getattr(process.own, field) + getattr(process.of_ended_children, field)
            for pid, process in before.processes.items()
            if pid not in now.processes
        )
        unseen = max(added - self._awaited[field], 0) - seen
        self._awaited[field] = max(-unseen, 0)
        return max(unseen, 0)

    def readings(self) -> dict[str, float]:
        """Since the last call, or none if the process has gone."""
        before, now = self._last, self._snapshot()
        self._last, seconds = now, now.time - before.time
        if not (before.threads and now.threads):
            return {}
        threads = [(new, before.threads.get(n, _NEW_THREAD)) for n, new in now.threads.items()]
        processes = [
            (new.own, before.processes.get(n, _NEW_PROCESS).own) for n, new in now.processes.items()
        ]
        ended = {
            field: self._of_ended_children(field, before, now) / seconds for field in _Usage._fields
        }

        def rate(
            field: str, pairs: list[tuple[_Thread, _Thread]] | list[tuple[_Usage, _Usage]]
        ) -> float:
            return float(
                sum(getattr(new, field) - getattr(old, field) for new, old in pairs) / seconds
            )

        main = [pair for pair in threads if pair[0].is_main]
        shares = [rate("running_seconds", [pair]) for pair in threads]
        return {
            "cpu_cores": sum(shares) + ended["running_seconds"],
            "system_cores": rate("system_seconds", processes) + ended["system_seconds"],
            "main_thread_cores": rate("running_seconds", main),
            "busiest_thread_cores": max(shares),
            "waiting_cores": rate("waiting_seconds", threads),
            "active_threads": sum(share >= ACTIVE_SHARE for share in shares),
            "threads": len(now.threads),
            "sleeps_per_second": rate("sleeps", threads),
            "main_thread_sleeps_per_second": rate("sleeps", main),
            "preemptions_per_second": rate("preemptions", threads),
            "faults_per_second": rate("faults", processes) + ended["faults"],
            # The largest process is the job. A shell or a launcher around it is not.
            "resident_bytes": max(process.resident_bytes for process in now.processes.values()),
        }
