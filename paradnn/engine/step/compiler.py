"""A worker's programs: compiled when asked for, or ahead of that on several threads."""

from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from typing import NamedTuple

from paradnn.engine.step.compiling import Program, Report, compile_program, trace
from paradnn.protocol import Job, Progress, StepInfo
from paradnn.spec.variant import Key

# A step hides a busy host if it lasts this many of its calls, and a few of the scheduler's slices.
LONG_STEP_CALLS = 20
LONG_STEP_SECONDS = 0.01
_SHAPE_A_PROGRAM = (
    *("variant", "formulations", "without", "winners"),
    *("steps_per_call", "loop_only_if_short"),
)


class _Ahead(NamedTuple):
    job: Job
    program: Future[Program]
    is_long: bool


class Compiler:
    def __init__(self, report: Report) -> None:
        self._report = report
        self._ahead: dict[Key, _Ahead] = {}
        self._running: list[Future[Program]] = []
        self._pool: ThreadPoolExecutor | None = None
        self._kept: tuple[Job, Program] | None = None

    def keep(self, job: Job) -> None:
        """Hold on to the program of a job that will come again."""
        self._kept = job, self.program(job)

    def program(self, job: Job) -> Program:
        """What failed to compile ahead is compiled again alone, which shows its real cause."""
        if self._kept and _same_program(self._kept[0], job):
            return self._kept[1]
        ahead = self._ahead.pop(job.variant.key, None)
        if ahead and _same_program(ahead.job, job):
            with suppress(Exception):
                return ahead.program.result()
        self.finish()
        return compile_program(trace(job, report=self._report))

    def compile_ahead(self, jobs: list[Job], threads: int, overlap: bool) -> None:
        """Start on those that are new, and forget any that are no longer among `jobs`."""
        self._report(Progress("compiling ahead"))
        self._pool = self._pool or ThreadPoolExecutor(threads)
        earlier, self._ahead = self._ahead, {}
        # Tracing holds the interpreter's lock and compiling does not, so only the latter is spread.
        for job in jobs:
            if job.variant.key in earlier:
                self._ahead[job.variant.key] = earlier[job.variant.key]
                continue
            with suppress(Exception):
                traced = trace(job)
                self._running.append(future := self._pool.submit(compile_program, traced))
                self._ahead[job.variant.key] = _Ahead(job, future, _is_long(job, traced.info))
        first = self._ahead.get(jobs[0].variant.key)
        if overlap and first and first.is_long:
            wait([first.program])
            self._running = [future for future in self._running if not future.done()]
        else:
            self.finish()

    def finish(self) -> None:
        """Wait until nothing is being compiled."""
        wait(self._running)
        self._running = []


def _same_program(one: Job, other: Job) -> bool:
    return all(getattr(one, name) == getattr(other, name) for name in _SHAPE_A_PROGRAM)


def _is_long(job: Job, info: StepInfo) -> bool:
    if job.speeds is None or job.variant["feed"] == "host":
        return False
    least = max(LONG_STEP_SECONDS, LONG_STEP_CALLS * (info.call_seconds or 0))
    return job.speeds.device_seconds(info.costs.work) >= least
