"""One worker measuring variants from its platform's queue, until they or the budget run out."""

from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from paradnn.protocol import (
    CompileAhead,
    Failure,
    Job,
    Measure,
    MeasureBandwidth,
    MeasureMatmulRate,
    Measurement,
    MeasureReference,
    Task,
)
from paradnn.runner.noise import noise_variant, settled_spread
from paradnn.runner.platform_run import PlatformRun
from paradnn.runner.recording import make_record
from paradnn.spec.variant import Variant
from paradnn.stats import FEWEST_STEPS
from paradnn.store.records import Cause, Record
from paradnn.units import counted
from paradnn.workers.base import Worker, WorkerLost

# The seconds between two timings of the noise variant double, up to the last of these.
REFERENCE_GAPS = (4, 8, 16, 32, 60)

# Each compiling thread may hold a gigabyte.
BYTES_PER_THREAD = 2 * 2**30
MOST_THREADS = 8
# Threads idle while the last of a batch is compiled, so a batch has several variants for each.
VARIANTS_PER_THREAD = 3
# What a variant is taken to cost until some have been measured.
FIRST_GUESS_SECONDS = 8.0
MOST_STEPS_PER_CALL = 100
# A variant that this many workers were lost on is taken to be the cause.
MOST_LOST_WORKERS = 3
# What compiling the next variants may bring upon the one that is being timed.
MAYBE_THE_COMPILERS = (Cause.CRASH, Cause.DEVICE_MEMORY, Cause.HOST_MEMORY)


class Measurer:
    def __init__(self, worker: Worker, run: PlatformRun) -> None:
        self._worker, self._run, self._budget = worker, run, run.request.budget
        host = run.calibration.hello.host
        spare = min(int(host["cores"]), int(host["memory_bytes"]) // BYTES_PER_THREAD)
        self._threads = run.request.compile_jobs or min(max(spare, 1), MOST_THREADS)
        self._overlap = run.request.overlap and run.calibration.device.backend != "cpu"
        # On a cluster, what one worker has taken is lost to the others.
        is_alone = self._threads > 1 and not run.request.cluster
        self._batch = self._threads * (VARIANTS_PER_THREAD if is_alone else 1)
        # Taken from the queue, and not yet recorded.
        self._taken: deque[Variant] = deque()
        self._references, self._reference_due = 0, 0.0
        self._started, self._measured = self._budget.clock(), 0
        self._is_ending = self._has_new_variants = False

    def run(self) -> None:
        try:
            while self._take():
                self._time_reference()
                self._compile_ahead()
                # What was measured since it was taken may have ruled it out.
                variant = self._taken[0]
                is_wanted = self._budget.has_time() and self._should_start(variant)
                if is_wanted and (record := self._measure_variant(variant)):
                    self._profile_and_store(record)
                self._taken.popleft()
                self._measured += 1
        except WorkerLost:
            self._hand_back()
            raise

    def _take(self) -> bool:
        """As many variants as can be compiled at once, and then be timed within the budget."""
        if len(self._taken) > (self._threads if self._overlap else 0):
            return self._budget.has_time()
        spent = self._budget.clock() - self._started
        pace = (spent + FIRST_GUESS_SECONDS) / (self._measured + 1)
        most = len(self._taken) + self._batch
        count = max(int(min(most, self._budget.left() / (1.5 * pace))), 1)
        while len(self._taken) < count and self._budget.has_time():
            if not self._taken:
                self._run.queue.refill()
            if (variant := self._run.queue.take()) is None:
                break
            if self._should_start(variant):
                self._taken.append(variant)
                self._has_new_variants = True
        return bool(self._taken) and self._budget.has_time()

    def _should_start(self, variant: Variant) -> bool:
        """False if it is bound to fail, which is then recorded, or if too little time is left."""
        pruner = self._run.pruner
        if self._run.round == 1 and (record := pruner.rule_out(variant)):
            # The search for something short enough to end on would otherwise judge the whole sweep.
            if not self._is_ending:
                self._run.store(record)
            return False
        if pruner.least_step_seconds(variant) * FEWEST_STEPS > self._budget.left():
            self._is_ending = True
            return False
        return True

    def _job(self, variant: Variant, seconds: float = 0, memory: int | None = None) -> Job:
        run, request = self._run, self._run.request
        may_loop = request.loop != "host" and variant["feed"] == "device"
        return run.calibration.job(
            variant,
            seconds=seconds,
            memory_bytes=memory,
            best_flops_per_second=run.pruner.highest_rate(variant),
            speeds=run.calibration.speeds(variant),
            steps_per_call=MOST_STEPS_PER_CALL if may_loop else 1,
            loop_only_if_short=request.loop == "auto",
            sampling_seconds=request.sampling_seconds,
            settled_spread=settled_spread(run.platform),
            autotune_cache=run.autotune_cache,
        )

    def _compile_ahead(self) -> None:
        """With overlap, this comes before each variant, and waits as long as that one needs."""
        if self._overlap or (self._has_new_variants and len(self._taken) > 1):
            self._run.display.working_on(f"compiling {counted(len(self._taken), 'variant')}")
            jobs = [self._run.fallback.avoiding(self._job(variant)) for variant in self._taken]
            task = CompileAhead(jobs, self._threads, self._overlap)
            # After a crash or a hang here each is compiled alone, and only the culprit fails.
            try:
                self._worker.call(task, min(2 * self._budget.limit, self._budget.left()))
            except Failure:
                self._overlap = False
        self._has_new_variants = False

    def _measure_variant(self, variant: Variant) -> Record | None:
        task = partial(Measure, may_profile=self._may_profile)
        self._run.display.working_on(variant)
        record = self._measure(variant, task)
        if self._overlap and record and record.cause in MAYBE_THE_COMPILERS:
            # That failure ended the worker, so this time nothing is compiled beside it.
            return self._measure(variant, task)
        return record

    @property
    def _may_profile(self) -> bool:
        """A profiler can crash, which must not take the run with it."""
        is_safe = self._worker.is_isolated and not self._run.profiler.has_failed
        return is_safe and self._run.round == 1

    def _profile_and_store(self, record: Record) -> None:
        """The measurement is stored whatever becomes of its profile, even on Ctrl-C."""
        try:
            if record.status == "ok" and self._may_profile:
                record = record.having(profile=self._run.profiler.shares(self._worker, record))
        finally:
            self._run.store(record)

    def _measure(self, variant: Variant, task: Callable[[Job], Task[Measurement]]) -> Record | None:
        """The variant's record, or None if the end of the budget cut it short."""
        calibration = self._run.calibration
        memory = self._worker.free_bytes()
        seconds = self._budget.for_next_task()
        job, fallback = self._job(variant, seconds, memory), self._run.fallback
        try:
            measurement = fallback.call(self._worker, task(job), seconds)
        except Failure as failure:
            record = make_record(calibration, variant, failure)
            if record.status != "timeout":
                return record
            return record.having(limit_seconds=seconds) if seconds >= self._budget.limit else None
        return make_record(calibration, variant, measurement, fallback.failed)

    def _time_reference(self) -> None:
        if self._budget.clock() < self._reference_due:
            return
        self._run.display.working_on("measuring the noise floor")
        record = self._measure(noise_variant(self._run.calibration), MeasureReference)
        if record is not None and record.status == "ok":
            ceilings = self._ceilings_now(record.variant["dtype"])
            self._run.store(record.having(role="reference", conditions=None, **ceilings))
        gap = REFERENCE_GAPS[min(self._references, len(REFERENCE_GAPS) - 1)]
        self._references, self._reference_due = self._references + 1, self._budget.clock() + gap

    def _ceilings_now(self, dtype: str) -> dict[str, float]:
        """Where a ceiling is the peak, one from a slow moment would flatter the machine."""
        calibration, tasks = self._run.calibration, dict[str, Task[float]]()
        if (peak := calibration.peak(dtype)) and peak.source == "measured":
            tasks["ceiling_flops_per_second"] = MeasureMatmulRate(dtype, peak.value)
        if calibration.header.peak_bytes_source == "measured":
            tasks["ceiling_bytes_per_second"] = MeasureBandwidth()
        ceilings = {}
        with suppress(Failure):
            for name, task in tasks.items():
                ceilings[name] = self._worker.call(task, self._budget.for_next_task())
        return ceilings

    def _hand_back(self) -> None:
        run = self._run
        if self._taken:
            run.lost_workers[self._taken[0].key] += 1
            if run.lost_workers[self._taken[0].key] >= MOST_LOST_WORKERS:
                detail = f"{MOST_LOST_WORKERS} of the cluster's workers were lost while they ran it"
                culprit = self._taken.popleft()
                run.store(make_record(run.calibration, culprit, Failure(Cause.CRASH, detail)))
        run.queue.put_back(self._taken)
