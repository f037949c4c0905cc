"""A whole run: start a worker, join the folder's results, and measure what is missing."""

from collections.abc import Callable

from paradnn.runner import inline
from paradnn.runner.agent import Agent
from paradnn.runner.campaign import Campaign
from paradnn.runner.environment import Launch, plan_launch, require_free_gpu
from paradnn.runner.ledger import Ledger
from paradnn.runner.pod import Follower, Leader, Pod
from paradnn.runner.progress import Display
from paradnn.runner.request import Request
from paradnn.runner.session import Session
from paradnn.runner.worker import Worker


def open_worker(
    launch: Launch, display: Display, in_process: bool | None = None, pod: Pod | None = None
) -> Agent:
    """The kind of worker that this process can have. `in_process` None decides by itself."""
    if launch.notice:
        display.announce(launch.notice)
    if in_process or (in_process is None and pod is None and inline.holds_device(launch)):
        held = "This process already holds the device. " * inline.holds_device(launch)
        display.announce(held + inline.WARNING)
        return inline.InlineWorker(launch)
    require_free_gpu(launch)
    return Leader(pod, launch, display.tick) if pod else Worker(launch, display.tick)


def run_sweep(
    request: Request, display: Display, prepare: Callable[[Campaign], None] = lambda _: None
) -> list[Campaign]:
    """One campaign for each platform; none on a host that only follows.

    `prepare` sees each first.
    """
    launch = plan_launch(request.device)
    if request.pod and request.pod.index:
        Follower(request.pod, launch).serve()
        return []
    request.budget.part = 1 / request.rounds
    with Ledger(request, display) as ledger:
        if request.cluster:
            from paradnn.runner.cluster.client import run_on_cluster

            return run_on_cluster(request, ledger, display, prepare)
        with open_worker(launch, display, request.in_process, request.pod) as worker:
            campaign = Campaign(request, ledger, worker, display)
            prepare(campaign)
            for number in range(1, request.rounds + 1):
                if number > 1:
                    request.budget.part = 1
                    campaign.begin_round(number)
                    worker.stop()
                Session(worker, campaign).run()
            return [campaign]
