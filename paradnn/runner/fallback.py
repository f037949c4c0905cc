"""Going on without a library's kernel that fails on this software stack."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from paradnn.costs.tuning import FALLIBLE
from paradnn.error_text import shorten
from paradnn.protocol import Failure, Job, Result, Task
from paradnn.store.records import Cause
from paradnn.workers.base import Worker

_MAYBE_A_KERNELS = (
    *(Cause.ERROR, Cause.CRASH, Cause.MODEL_ERROR),
    *(Cause.KERNEL_LIMIT, Cause.NO_CUDNN_KERNEL),
)


class KernelFallback:
    """It lives in the parent, since a kernel's failure may end the worker."""

    def __init__(
        self, announce: Callable[[str], None], failed: Mapping[str, str] | None = None
    ) -> None:
        self._announce = announce
        # The kernels that are no longer tried, each with its error.
        self.failed = dict(failed or {})

    def avoiding(self, job: Job) -> Job:
        return replace(job, without=(*job.without, *self.failed))

    def call(self, worker: Worker, task: Task[Result], seconds: float) -> Result:
        """`task` has a `job`. A kernel is to blame only if the job succeeds without it."""
        given: Any = task
        job = self.avoiding(given.job)
        try:
            result: Result = worker.call(replace(given, job=job), seconds)
        except Failure as failure:
            used = FALLIBLE.intersection(failure.step.formulations if failure.step else ())
            if not used or failure.cause not in _MAYBE_A_KERNELS:
                raise
            job = replace(job, without=(*job.without, *used))
            result = worker.call(replace(given, job=job), seconds)
            # A limit at one shape says nothing of the others.
            if failure.cause != Cause.KERNEL_LIMIT:
                self._give_up(used, shorten(failure.detail, 200))
        return result

    def _give_up(self, kernels: frozenset[str], error: str) -> None:
        for name in sorted(kernels):
            self.failed[name] = error
            self._announce(
                f"The kernel {name} fails here, so steps run without it and may be slower. "
                f"The error was: {error}"
            )
