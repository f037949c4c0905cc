"""The run loop: round by round, give each worker the variants that its platform lacks.

It is the same for one process, several hosts and a cluster. Only this process writes, so a variant
is recorded once whatever is lost.
"""

import threading
from contextlib import AbstractContextManager

from paradnn.errors import RunError
from paradnn.runner import resume
from paradnn.runner.calibration import describe_worker
from paradnn.runner.measuring import Measurer
from paradnn.runner.platform_run import PlatformRun
from paradnn.runner.progress import Display
from paradnn.runner.request import Request
from paradnn.runner.run_folder import RunFolder
from paradnn.workers.base import Pool, Worker
from paradnn.workers.choose import open_worker, pool_of_one
from paradnn.workers.launch import plan_launch
from paradnn.workers.multihost import Follower


def run_sweep(request: Request, display: Display) -> list[PlatformRun]:
    """One result for each platform, and none on a host that only follows."""
    if request.pod and request.pod.index:
        Follower(request.pod, plan_launch(request.device)).serve()
        return []
    with RunFolder(request, display) as folder, _open_pool(request, display) as pool:
        return RunLoop(request, folder, display).run(pool)


def _open_pool(request: Request, display: Display) -> AbstractContextManager[Pool]:
    if request.cluster:
        from paradnn.workers.dask.pool import cluster_pool

        return cluster_pool(request.cluster, request.device, request.budget.timeout, display)
    # A study makes do with the devices that are free.
    launch, devices = plan_launch(request.device), 1 if request.is_study else request.most_devices
    return pool_of_one(open_worker(launch, display, devices, request.in_process, request.pod))


class RunLoop:
    """The `Dispatcher` that a pool is given. Workers of one kind share a `PlatformRun`."""

    def __init__(self, request: Request, folder: RunFolder, display: Display) -> None:
        self._request, self._folder, self._display = request, folder, display
        self._by_kind: dict[resume.WorkerKind, PlatformRun] = {}
        self._by_worker: dict[Worker, PlatformRun] = {}
        self._last_round: dict[Worker, int] = {}
        self._lock = threading.Lock()

    def run(self, pool: Pool) -> list[PlatformRun]:
        budget = self._request.budget
        budget.part = 1 / self._request.rounds
        pool(self)
        budget.part = 1
        runs = list(self._by_kind.values())
        if not runs:
            raise RunError("The budget ended before a worker was ready. Allow more time.")
        last_round = max(run.last_round for run in runs)
        for number in range(2, last_round + 1):
            for run in self._by_kind.values():
                run.begin_round(number)
            pool(self)
        if not any(run.has_stored or run.unmeasured() for run in runs):
            one_more = f"To time each variant once more, add --rounds {last_round + 1}."
            self._display.announce(f"{self._request.nothing_left} {one_more}")
        return list(self._by_kind.values())

    def needs(self, worker: Worker) -> bool:
        has_time = self._request.budget.has_time()
        if worker not in self._by_worker:
            # Even without time, the first worker tells which of the folder's results are ours.
            return has_time or not self._by_kind
        return has_time and bool(self._by_worker[worker].queue)

    def is_done(self) -> bool:
        runs = list(self._by_kind.values())
        is_finished = bool(runs) and not any(run.queue for run in runs)
        return is_finished or not self._request.budget.has_time()

    def serve(self, worker: Worker) -> None:
        if worker not in self._by_worker:
            self._by_worker[worker] = self._platform_run(worker)
        run = self._by_worker[worker]
        if self._last_round.get(worker, run.round) != run.round:
            # Speed varies between processes, with their memory layout, so a round gets a new one.
            worker.stop()
        self._last_round[worker] = run.round
        Measurer(worker, run).run()

    def _platform_run(self, worker: Worker) -> PlatformRun:
        request = self._request
        header = describe_worker(worker, request.name, request.sweep, request.settings)
        header = header.having(has_ladders=request.has_ladders, model_flags=request.model_flags)
        kind = resume.kind_of(header, request)
        with self._lock:
            if kind not in self._by_kind:
                if request.cluster:
                    in_use = {run.platform.name for run in self._by_kind.values()}
                    name = resume.name_on_cluster(header, request, self._folder.platforms, in_use)
                    header = header.having(platform=name)
                run = PlatformRun(request, self._folder, self._display, worker, header)
                self._by_kind[kind] = run
            return self._by_kind[kind]
