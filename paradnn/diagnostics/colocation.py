"""Timing several jobs that share one device, against the same jobs alone."""

import os
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

from paradnn.hardware import nvml
from paradnn.protocol import Failure, Hold, Job, Measurement, Pace, RunHeld
from paradnn.runner.calibration import Calibration
from paradnn.runner.progress import Display
from paradnn.runner.recording import make_record
from paradnn.spec.variant import Variant
from paradnn.store.extras import Colocation, SharedJob
from paradnn.workers.base import Worker
from paradnn.workers.choose import open_worker
from paradnn.workers.launch import Launch, with_memory_share
from paradnn.workers.process import ProcessWorker

_T = TypeVar("_T")
# A window holds at least this many steps of the slowest job, were the device shared out evenly.
FEWEST_STEPS = 8
# Every job is running this long before a window opens, and keeps running this long after it.
LEAD_SECONDS = 0.3
# A solo timing lasts this share of the shared window, since each job has two.
SOLO_SHARE = 0.5


@dataclass(frozen=True)
class Sharing:
    launch: Launch
    calibration: Calibration
    display: Display
    in_threads: bool
    pinned: bool
    window_seconds: float
    timeout: float


class _JobsFailed(Exception):
    def __init__(self, failures: dict[int, Failure]) -> None:
        self.failures = failures


def measure_group(variants: Sequence[Variant], sharing: Sharing) -> Colocation:
    """If a job fails, that is the result, and the others go untimed."""
    calibration = sharing.calibration
    # The workers are stopped before the threads are joined, which frees any that wait for one.
    with ThreadPoolExecutor(len(variants)) as threads, ExitStack() as stack:
        group = _Group(_start_workers(len(variants), sharing, stack), threads, sharing)
        try:
            jobs = group.time(variants)
        except _JobsFailed as stopped:
            jobs = [
                SharedJob(record=make_record(calibration, variant, failure))
                if (failure := stopped.failures.get(slot))
                else SharedJob(record=make_record(calibration, variant, group.held[slot]))
                for slot, variant in enumerate(variants)
            ]
    is_nvidia = sharing.launch.platform == "cuda"
    return Colocation(
        header=calibration.header,
        in_threads=sharing.in_threads,
        pinned=sharing.pinned,
        window_seconds=sharing.window_seconds,
        mps=nvml.is_mps_running() if is_nvidia else None,
        mig=nvml.has_mig(sharing.launch.variables.get("CUDA_VISIBLE_DEVICES"))
        if is_nvidia
        else None,
        jobs=jobs,
    )


def _start_workers(count: int, sharing: Sharing, stack: ExitStack) -> list[Worker]:
    """The worker of each job. They are started here, since a worker dies with its parent thread."""
    if sharing.in_threads:
        workers = [stack.enter_context(open_worker(sharing.launch, sharing.display))] * count
    else:
        launches = (_launch_of(slot, count, sharing) for slot in range(count))
        workers = [stack.enter_context(ProcessWorker(launch)) for launch in launches]
    for worker in workers:
        worker.start()
    return workers


def _launch_of(slot: int, count: int, sharing: Sharing) -> Launch:
    launch = with_memory_share(sharing.launch, count)
    if not sharing.pinned:
        return launch
    cores = sorted(os.sched_getaffinity(0))
    each = len(cores) // count
    own = " ".join(map(str, cores[slot * each : (slot + 1) * each]))
    return replace(launch, variables=launch.variables | {"PARADNN_CORES": own})


class _Group:
    """A job's slot is its place in the group."""

    def __init__(
        self, workers: list[Worker], threads: ThreadPoolExecutor, sharing: Sharing
    ) -> None:
        self._workers, self._threads, self._sharing = workers, threads, sharing
        self.held: dict[int, Measurement] = {}

    def time(self, variants: Sequence[Variant]) -> list[SharedJob]:
        self._hold(variants)
        slots, seconds = list(range(len(variants))), self._sharing.window_seconds
        before = [self._run([slot], SOLO_SHARE * seconds)[0] for slot in slots]
        together = self._run(slots, seconds)
        after = [self._run([slot], SOLO_SHARE * seconds)[0] for slot in slots]
        jobs = []
        for slot, variant in enumerate(variants):
            alone = [before[slot].step_seconds, after[slot].step_seconds]
            solo = replace(self.held[slot], samples=alone)
            record = make_record(self._sharing.calibration, variant, solo)
            solo_tail = max(before[slot].p99_seconds, after[slot].p99_seconds)
            jobs.append(
                SharedJob(record=record, solo_p99_seconds=solo_tail, **together[slot]._asdict())
            )
        return jobs

    def _hold(self, variants: Sequence[Variant]) -> None:
        sharing, free = self._sharing, self._workers[0].free_bytes()
        # A process on a GPU was given only its share to begin with.
        is_divided = sharing.calibration.device.backend == "gpu" and not sharing.in_threads
        memory = free if is_divided or free is None else free // len(variants)

        def hold(slot: int) -> None:
            task = Hold(slot, Job(variants[slot], sharing.timeout, memory))
            self.held[slot] = self._workers[slot].call(task, sharing.timeout)

        if not sharing.in_threads:
            self._at_once({(slot,): partial(hold, slot) for slot in range(len(variants))})
            return
        for slot in range(len(variants)):
            try:
                hold(slot)
            except Failure as failure:
                # The jobs after it were never loaded, so they share its fate.
                raise _JobsFailed(dict.fromkeys(range(slot, len(variants)), failure)) from None

    def _run(self, slots: list[int], seconds: float) -> list[Pace]:
        slowest = len(slots) * max(self.held[slot].samples[0] for slot in slots)
        opens = time.monotonic() + LEAD_SECONDS
        closes = opens + max(seconds, FEWEST_STEPS * slowest)
        stop = closes + (max(LEAD_SECONDS, slowest) if len(slots) > 1 else 0)
        limit = stop - opens + self._sharing.timeout
        teams = [tuple(slots)] if self._sharing.in_threads else [(slot,) for slot in slots]
        calls = {
            team: partial(self._workers[team[0]].call, RunHeld(team, opens, closes, stop), limit)
            for team in teams
        }
        return [pace for paces in self._at_once(calls) for pace in paces]

    def _at_once(self, calls: Mapping[tuple[int, ...], Callable[[], _T]]) -> list[_T]:
        """Each call is for the jobs of some slots."""
        futures = {slots: self._threads.submit(call) for slots, call in calls.items()}
        failures = {
            slot: error
            for slots, future in futures.items()
            if isinstance(error := future.exception(), Failure)
            for slot in slots
        }
        if failures:
            raise _JobsFailed(failures)
        return [future.result() for future in futures.values()]
