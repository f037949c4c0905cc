"""A worker that measures nothing, for testing the parent's decisions."""

import functools
import math

from helpers import CEILINGS

from paradnn.api import running
from paradnn.protocol import Failure, Hello, Progress
from paradnn.runner import run, session
from paradnn.runner.agent import Agent
from paradnn.runner.budget import Budget
from paradnn.store.records import Device


class FakeWorker(Agent):
    """`outcome(variant)` is a step time or a `Failure`. A variant takes a second and four steps."""

    def __init__(self):
        self.progress, self.now = Progress(""), 0.0
        self.device = Device(
            backend="gpu", kind="Tesla T4", count=1, memory_bytes=10**10, capability=7.5
        )
        self.software, self.cores = {"jax": "1.0"}, 2
        self.outcome = lambda variant: 0.01
        self.jobs, self.log = [], []

    @classmethod
    def install(cls, monkeypatch):
        fake = cls()
        monkeypatch.setattr(run, "Worker", lambda *_: fake)
        monkeypatch.setattr(running, "Budget", functools.partial(Budget, clock=fake.monotonic))
        monkeypatch.setattr(running, "time", fake)
        monkeypatch.setattr(session, "time", fake)
        return fake

    def monotonic(self):
        return self.now

    def start(self):
        host = {"cpu": "none", "cores": self.cores, "memory_bytes": 10**11, "system": "none"}
        return Hello(self.device, self.software, {}, host, [], False)

    def free_bytes(self):
        return self.device.memory_bytes

    def stop(self):
        self.log.append("stop")

    def call(self, task, *arguments, seconds=math.inf):
        self.log.append(task)
        if task != "measure":
            return {"ceilings": CEILINGS, "reference": {"samples": [1e-3] * 8}, "matmul": 2e11}.get(
                task
            )
        self.jobs.append(arguments[0])
        outcome = self.outcome(arguments[0].variant)
        if isinstance(outcome, BaseException):
            raise outcome
        self.now += min(1 + 4 * outcome, seconds)
        if 1 + 4 * outcome > seconds:
            raise Failure("timeout", "still stepping")
        return {"samples": [outcome] * 8, "steps_per_sample": 1, "compile_seconds": 1.0}
