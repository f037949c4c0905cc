"""One platform's part of a run: its calibration, its records and its queue."""

import tempfile
from collections import Counter

from paradnn.runner import resume
from paradnn.runner.fallback import KernelFallback
from paradnn.runner.forecast import forecast
from paradnn.runner.ladders import LadderQueue
from paradnn.runner.profiling import Profiler
from paradnn.runner.progress import Display
from paradnn.runner.pruning import Pruner
from paradnn.runner.queue import Queue
from paradnn.runner.request import Request
from paradnn.runner.run_folder import RunFolder
from paradnn.scratch import scratch_folder
from paradnn.spec.sweep import distinct, within_devices
from paradnn.spec.variant import Key, Variant
from paradnn.store.platforms import Platform
from paradnn.store.records import Header, Record
from paradnn.units import counted
from paradnn.workers.base import Worker


class PlatformRun:
    def __init__(
        self, request: Request, folder: RunFolder, display: Display, worker: Worker, header: Header
    ) -> None:
        """Continue the folder's platform that `header` describes, or start a new one."""
        self.request, self.display, self._folder = request, display, folder
        header, self.platform = resume.find_platform(
            header, folder.platforms, request, display.announce
        )
        resume.require_same_plugins(request, self.platform, worker)
        self.calibration = resume.calibrate(header, self.platform, request, worker, display)
        folder.add_header(self.calibration.header, self.platform)
        self.variants = list(distinct(map(self.calibration.resolve, request.variants)))
        if request.is_study:
            self.variants = within_devices(self.variants, header.device.count or 1)
        self.round, self.has_stored = 1, False
        self.fallback = KernelFallback(display.announce, self._failed_kernels())
        self.autotune_cache = self._new_autotune_cache()
        # How many workers were lost while they ran each variant.
        self.lost_workers: Counter[Key] = Counter()

        pending = resume.pending(self.variants, self.platform, request, self.round)
        again = {variant.key for variant in pending}
        standing = (
            record
            for key, record in self.platform.records.items()
            if key not in again and record.status not in request.retry
        )
        self.pruner = Pruner(self.calibration, request.budget, standing)
        # What was inferred is tried after all, once nothing supports the inference.
        again |= {
            key
            for key, record in self.platform.records.items()
            if record.inferred
            and record.status == "oom"
            and not self.pruner.smaller_failure(record.variant)
        }
        pending = [variant for variant in self.variants if variant.key in again]
        self.queue = self._first_queue = self._queue_of(pending)
        self._introduce(len(self.variants) - len(pending))
        expected = forecast(
            self.variants, again, request, self.calibration, self.platform, self.pruner
        )
        if self.queue.unmeasured():
            display.announce(expected.sentence)
        self.profiler = Profiler(self.platform, request, expected.seconds, display.announce)

    def _failed_kernels(self) -> dict[str, str]:
        """A resumed run goes on without them, so that its variants are timed alike."""
        records = self.platform.records.values()
        return dict(item for record in records for item in record.failed_kernels.items())

    def _new_autotune_cache(self) -> str | None:
        """It lasts one round, since rounds are to sample the autotuner's luck too."""
        if self.request.autotune_cache and self.calibration.device.backend == "gpu":
            return tempfile.mkdtemp(prefix="autotune-", dir=scratch_folder())
        return None

    def _queue_of(self, pending: list[Variant]) -> Queue:
        if self.request.has_ladders:
            return LadderQueue(self.variants, pending, self.platform, self.display.drop)
        if not self.request.adaptive:
            return Queue(pending)
        # Imported late, since it loads scikit-learn.
        from paradnn.runner.adaptive import AdaptiveQueue

        return AdaptiveQueue(pending, self.platform, self.request, self.display.announce)

    def _introduce(self, recorded: int) -> None:
        device, total = self.calibration.device, counted(len(self.variants), "variant")
        if self.request.has_ladders:
            total = f"up to {total}"
        self.display.announce(
            f"{self.request.sweep} on {self.platform.name}: {total}, "
            f"{recorded:,} already recorded in {self.request.folder}."
        )
        if (device.count or 1) > 1 and device.backend == "cpu":
            self.display.announce(
                "These CPU devices are virtual and share the same cores: they check that a model "
                "runs on several devices, and say nothing about scaling."
            )
        elif (device.count or 1) > 1 and self.request.most_devices == 1:
            other_way = (
                ", or run a variant on each with --cluster local" if device.backend == "gpu" else ""
            )
            self.display.announce(
                f"This sweep uses 1 of {device.count} devices. To spread each model over them, add "
                f'devices = "all" to its grids{other_way}.'
            )
        if self.request.overlap and device.backend == "cpu":
            self.display.announce("--overlap is ignored on a CPU, whose steps need its cores.")
        self.display.expect(self.queue.unmeasured(), self.request.budget.left)

    @property
    def last_round(self) -> int:
        """An earlier run may have had more rounds than this one, with failures to retry."""
        recorded = (number for rounds in self.platform.later_rounds.values() for number in rounds)
        return max([self.request.rounds, *recorded])

    def begin_round(self, number: int) -> None:
        self.round = number
        self.autotune_cache = self._new_autotune_cache()
        self.queue = Queue(resume.pending(self.variants, self.platform, self.request, number))
        self.display.expect(len(self.queue), self.request.budget.left)

    def store(self, record: Record) -> None:
        marked = record.having(round=self.round, adaptive=record.key in self.queue.chosen)
        self._folder.add_record(self.calibration.header, self.platform, marked)
        self.has_stored = True
        if record.role == "variant" and self.round == 1:
            self.pruner.learn(record)

    def unmeasured(self) -> int:
        """How many variants the same command could still add."""
        if self.request.has_ladders:
            return self._first_queue.unmeasured()
        return len(self.variants) - len(self.results().records)

    def results(self) -> Platform:
        """The records of this sweep alone, earlier ones included."""
        return self.platform.only(variant.key for variant in self.variants)
