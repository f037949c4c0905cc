"""One worker taking variants from a campaign, until they or the budget run out."""

import time
from collections import deque
from contextlib import suppress

from paradnn.protocol import Failure, brief
from paradnn.runner.agent import Agent
from paradnn.runner.campaign import Campaign
from paradnn.spec.variant import Variant
from paradnn.store.records import Record

REFERENCE = Variant.of("fc", layers=4, nodes=256, input_size=1024, output_size=256, batch_size=256)
# The gap between two timings of the reference doubles, up to the last of these.
REFERENCE_GAPS = (4, 8, 16, 32, 60)
# No variant is compiled and timed in less.
SHORTEST_VARIANT_SECONDS = 1.0

# Compiling ahead pays where there are cores to spare, and each thread may hold a gigabyte.
CORES_PER_JOB = 2
MOST_JOBS = 8
BYTES_PER_JOB = 2 * 2**30
# What a variant is taken to cost until some have been measured.
FIRST_GUESS_SECONDS = 8.0


class Session:
    def __init__(self, worker: Agent, campaign: Campaign) -> None:
        self._worker, self._campaign = worker, campaign
        self._budget = campaign.request.budget
        host = campaign.bench.hello.host
        spare = min(int(host["cores"]) // CORES_PER_JOB, int(host["memory_bytes"]) // BYTES_PER_JOB)
        self._jobs = campaign.request.compile_jobs or min(max(spare, 1), MOST_JOBS)
        # Taken from the campaign and not yet recorded.
        self.in_hand: deque[Variant] = deque()
        self._references, self._reference_due = 0, 0.0
        self._started, self._measured = time.monotonic(), 0

    def run(self) -> None:
        campaign = self._campaign
        while self._take():
            self._time_reference()
            self._compile_ahead()
            while self.in_hand and self._has_time():
                # What was measured since it was taken may have ruled it out.
                variant = self.in_hand[0]
                if campaign.is_worth_starting(variant) and (record := self._measure(variant)):
                    campaign.keep(record)
                self.in_hand.popleft()
                self._measured += 1

    def _has_time(self) -> bool:
        return self._budget.left() >= SHORTEST_VARIANT_SECONDS

    def _take(self) -> bool:
        """As many variants as can be compiled at once, and then be timed within the budget."""
        campaign = self._campaign
        spent = time.monotonic() - self._started
        pace = (spent + FIRST_GUESS_SECONDS) / (self._measured + 1)
        count = max(min(self._jobs, self._budget.left() / (1.5 * pace)), 1)
        while len(self.in_hand) + 1 <= count and self._has_time():
            if not self.in_hand:
                campaign.steer()
            if (variant := campaign.next_pending()) is None:
                break
            if campaign.is_worth_starting(variant):
                self.in_hand.append(variant)
        return bool(self.in_hand) and self._has_time()

    def _compile_ahead(self) -> None:
        if len(self.in_hand) > 1:
            self._campaign.display.working_on(f"compiling {len(self.in_hand)} variants")
            jobs = [self._campaign.job(variant, 0, None) for variant in self.in_hand]
            seconds = min(2 * self._budget.limit, self._budget.left())
            # After a crash or a hang here each is compiled alone, and only the culprit fails.
            with suppress(Failure):
                self._worker.call("prepare", jobs, self._jobs, seconds=seconds)

    def _measure(self, variant: Variant, task: str = "measure") -> Record | None:
        """The variant's record, or None if the end of the budget cut it short."""
        campaign, worker = self._campaign, self._worker
        campaign.display.working_on(variant if task == "measure" else "measuring the noise floor")
        memory = worker.free_bytes()
        seconds = min(self._budget.limit, self._budget.left())
        try:
            fields = worker.call(task, campaign.job(variant, seconds, memory), seconds=seconds)
        except Failure as failure:
            timed_out = failure.status == "timeout"
            if timed_out and seconds < self._budget.limit:
                return None
            known = {
                "detail": brief(failure.detail),
                "limit_seconds": seconds if timed_out else None,
            }
            return campaign.bench.record(variant, failure.status, **worker.progress.fields | known)
        return campaign.bench.record(variant, "ok", **fields)

    def _time_reference(self) -> None:
        if time.monotonic() >= self._reference_due:
            bench = self._campaign.bench
            hosts = bench.header.device.hosts
            reference = REFERENCE.having(devices=hosts, batch_size=hosts * REFERENCE["batch_size"])
            record = self._measure(bench.resolve(reference), "reference")
            if record is not None and record.status == "ok":
                marks = {"conditions": None, "ceiling_flops_per_second": self._ceiling(record)}
                self._campaign.keep(record.having(role="reference", **marks))
            gap = REFERENCE_GAPS[min(self._references, len(REFERENCE_GAPS) - 1)]
            self._references, self._reference_due = self._references + 1, time.monotonic() + gap

    def _ceiling(self, reference: Record) -> float | None:
        """A shared machine's speed wanders, and a ceiling from a slow moment would flatter it."""
        if reference.peak_source != "measured":
            return None
        dtype = reference.variant["dtype"]
        seconds = min(self._budget.limit, self._budget.left())
        try:
            return float(
                self._worker.call(
                    "matmul", dtype, self._campaign.bench.ceiling(dtype), seconds=seconds
                )
            )
        except Failure:
            return None
