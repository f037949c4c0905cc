"""A worker that measures nothing, for testing the parent's decisions."""

import functools
import math

from helpers import CEILINGS

from paradnn import protocol
from paradnn.api import run
from paradnn.costs.closed_forms import closed_form
from paradnn.costs.tuning import main_kind
from paradnn.protocol import Failure, Hello, Measurement, StepInfo, Trial
from paradnn.runner.budget import Budget
from paradnn.store.extras import OperationTime
from paradnn.store.records import Cause, Device
from paradnn.workers import choose
from paradnn.workers.base import Worker


class FakeWorker(Worker):
    """`outcome(variant)` is a step time or a `Failure`. A variant takes a second and four steps."""

    def __init__(self):
        self.now = 0.0
        self.device = Device(
            backend="gpu", kind="Tesla T4", count=1, memory_bytes=10**10, capability=7.5
        )
        self.software, self.settings, self.cores = {"jax": "1.0"}, {}, 2
        self.outcome = lambda variant: 0.01
        self.reference = lambda variant: 1e-3
        self.ceilings, self.cpu_formats = CEILINGS, []
        self.trial = lambda task: Trial(dict.fromkeys(task.entrants, [1.0] * 10), {})
        self.profile = lambda variant: {}
        self.bandwidth = lambda: self.ceilings.bytes_per_second
        self.jobs, self.log = [], []

    @classmethod
    def install(cls, monkeypatch):
        fake = cls()
        monkeypatch.setattr(choose, "ProcessWorker", fake.launched)
        monkeypatch.setattr(run, "Budget", functools.partial(Budget, clock=fake.monotonic))
        monkeypatch.setattr(run, "time", fake)
        return fake

    def launched(self, launch, tick):
        self.launch = launch
        return self

    def monotonic(self):
        return self.now

    def start(self):
        host = {"cpu": "none", "cores": self.cores, "memory_bytes": 10**11, "system": "none"}
        return Hello(self.device, self.software, self.settings, host, self.cpu_formats, False)

    def free_bytes(self):
        return self.device.memory_bytes

    def stop(self):
        self.log.append("stop")

    def call(self, task, seconds=math.inf):
        self.log.append(type(task).__name__)
        match task:
            case protocol.Measure(job):
                return self._measure(job, seconds)
            case protocol.MeasureReference(job):
                samples = [self.reference(job.variant)] * 8
                return Measurement(StepInfo(closed_form(job.variant)), samples)
            case protocol.MeasureCeilings():
                self.device_counts = task.device_counts
                return self.ceilings
            case protocol.TimeCandidates():
                return self.trial(task)
            case protocol.ProfileLast(calls, call_seconds):
                self.now += (calls > 0) * 0.1 + calls * call_seconds
                return self.profile(self.jobs[-1].variant) if calls else {}
            case protocol.ProfileStep(job):
                measured = self._measure(job, seconds)
                step = measured.samples[0]
                operations = [OperationTime(name="dot", kind="products", layer="", seconds=step)]
                return protocol.StepProfile(measured, 1, step, operations, [], b"")
            case protocol.MeasureBandwidth():
                return self.bandwidth()
            case protocol.MeasureMatmulRate():
                return 2e11
        return None

    def _measure(self, job, seconds):
        self.jobs.append(job)
        outcome = self.outcome(job.variant)
        if isinstance(outcome, BaseException):
            raise outcome
        costs = closed_form(job.variant)
        kind = main_kind(costs.forward.operations if costs.forward else ())
        step = StepInfo(costs, tuned_for=kind, compile_seconds=1.0)
        self.now += min(1 + 4 * outcome, seconds)
        if 1 + 4 * outcome > seconds:
            raise Failure(Cause.TIME_LIMIT, "still stepping", step)
        return Measurement(step, [outcome] * 8, steps_per_sample=1)
