"""Timing several jobs that share one device, against the same jobs alone."""

import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, replace

from paradnn.protocol import Failure, Hold, Measurement, Pace, RunHeld
from paradnn.runner.calibration import Calibration
from paradnn.runner.fallback import KernelFallback
from paradnn.runner.progress import Display
from paradnn.runner.recording import make_record
from paradnn.spec.variant import Variant
from paradnn.store.extras import Colocation, SharedJob
from paradnn.store.records import Cause
from paradnn.units import duration
from paradnn.workers.base import Worker
from paradnn.workers.choose import open_worker
from paradnn.workers.launch import Launch, own_cores, with_memory_share
from paradnn.workers.process import ProcessWorker

# A window holds at least this many steps of the slowest job, were the device shared out evenly.
FEWEST_STEPS = 8
# Every job is told to start this long before a window opens, and keeps running this long after it.
LEAD_SECONDS = 0.3
# A solo timing lasts this share of the shared window, since each job has two.
SOLO_SHARE = 0.5


@dataclass(frozen=True)
class Sharing:
    launch: Launch
    calibration: Calibration
    display: Display
    fallback: KernelFallback
    in_threads: bool
    pinned: bool
    window_seconds: float
    timeout: float
    mps: bool | None
    mig: bool | None


class _JobsFailed(Exception):
    """The group's `failures` say which."""


def measure_group(variants: Sequence[Variant], sharing: Sharing) -> Colocation:
    """If a job fails, that is the result, and the others go untimed."""
    calibration = sharing.calibration
    # The workers are stopped before the threads are joined, which frees any that wait for one.
    with ThreadPoolExecutor(len(variants)) as threads, ExitStack() as stack:
        group = _Group(_start_workers(len(variants), sharing, stack), threads, sharing)
        try:
            jobs = group.time(variants)
        except _JobsFailed:
            jobs = []
            for slot, variant in enumerate(variants):
                outcome = group.failures.get(slot) or group.held[slot]
                record = make_record(calibration, variant, outcome)
                jobs.append(SharedJob(record=record.having(limit_seconds=sharing.timeout)))
    return Colocation(
        header=calibration.header,
        in_threads=sharing.in_threads,
        pinned=sharing.pinned,
        window_seconds=sharing.window_seconds,
        mps=sharing.mps,
        mig=sharing.mig,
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
    return replace(launch, variables=launch.variables | own_cores(slot, count))


class _Group:
    """A job's slot is its place in the group."""

    def __init__(
        self, workers: list[Worker], threads: ThreadPoolExecutor, sharing: Sharing
    ) -> None:
        self._workers, self._threads, self._sharing = workers, threads, sharing
        self._lead_seconds = LEAD_SECONDS
        self.held: dict[int, Measurement] = {}
        self.failures: dict[int, Failure] = {}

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
            record = make_record(
                self._sharing.calibration, variant, solo, self._sharing.fallback.failed
            )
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
            job = sharing.calibration.job(
                variants[slot],
                seconds=sharing.timeout,
                memory_bytes=memory,
                shares_memory=len(variants) > 1,
            )
            try:
                task = Hold(slot, job)
                self.held[slot] = sharing.fallback.call(self._workers[slot], task, sharing.timeout)
            except Failure as failure:
                self.failures[slot] = failure

        if sharing.in_threads:
            for slot, variant in enumerate(variants):
                # A copy of a job that failed would only fail again, perhaps after a long wait.
                if slot - 1 in self.failures and variant == variants[slot - 1]:
                    self.failures[slot] = self.failures[slot - 1]
                else:
                    hold(slot)
        else:
            list(self._threads.map(hold, range(len(variants))))
        if self.failures:
            raise _JobsFailed

    def _run(self, slots: list[int], seconds: float) -> list[Pace]:
        """If a job begins after the window has opened, all start again with a longer lead."""
        while True:
            outcomes = dict(zip(slots, self._window(slots, seconds), strict=True))
            paces = [each for each in outcomes.values() if isinstance(each, Pace)]
            if len(paces) == len(slots):
                return paces
            self.failures = {s: each for s, each in outcomes.items() if isinstance(each, Failure)}
            if not self.failures and self._lead_seconds >= self._sharing.timeout:
                late = Failure(
                    Cause.TIME_LIMIT, f"took over {duration(self._lead_seconds)} to begin stepping"
                )
                self.failures = {slot: late for slot in slots if outcomes[slot] is None}
            if self.failures:
                raise _JobsFailed
            self._lead_seconds *= 2

    def _window(self, slots: list[int], seconds: float) -> list[Pace | Failure | None]:
        in_threads = self._sharing.in_threads
        slowest = len(slots) * max(self.held[slot].samples[0] for slot in slots)
        opens = time.monotonic() + self._lead_seconds
        closes = opens + max(seconds, FEWEST_STEPS * slowest)
        stop = closes + (max(LEAD_SECONDS, slowest) if len(slots) > 1 else 0)
        limit = self._lead_seconds + stop - opens + self._sharing.timeout

        def run(team: tuple[int, ...]) -> list[Pace | Failure | None]:
            task = RunHeld(team, opens, closes, stop, in_threads)
            try:
                return self._workers[team[0]].call(task, limit)
            except Failure as failure:
                # The whole process has failed, and nothing shows which of its jobs is to blame.
                return [failure] * len(team)

        teams = [tuple(slots)] if in_threads else [(slot,) for slot in slots]
        return [outcome for outcomes in self._threads.map(run, teams) for outcome in outcomes]
