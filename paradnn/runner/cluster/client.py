"""A sweep on a cluster: one lane per device, each with a thread that drives its worker.

Lanes of one kind of hardware share a campaign. A Dask worker whose device already has a lane stands
by. Only this client writes, so a variant is recorded once whatever is lost.
"""

import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from paradnn.errors import RunError
from paradnn.runner.bench import describe_worker
from paradnn.runner.campaign import Campaign
from paradnn.runner.cluster import node
from paradnn.runner.cluster.connect import connect
from paradnn.runner.cluster.remote import NodeLost, RemoteWorker
from paradnn.runner.ledger import Ledger
from paradnn.runner.progress import Display
from paradnn.runner.request import Request
from paradnn.runner.session import SHORTEST_VARIANT_SECONDS, Session
from paradnn.spec.variant import Key
from paradnn.store.records import Header
from paradnn.units import counted
from paradnn.version import __version__

POLL_SECONDS = 0.1
CENSUS_SECONDS = 1.0
# How long to wait for a worker, while there is work that none of those present can do.
PATIENCE_SECONDS = 600
# A variant in whose hands this many nodes were lost is taken to be the cause.
MOST_LOSSES = 3


class _Lane:
    def __init__(self, worker: RemoteWorker) -> None:
        self.worker = worker
        self.campaign: Campaign | None = None
        self.thread: threading.Thread | None = None
        self.round = 1

    @property
    def busy(self) -> bool:
        return self.thread is not None and self.thread.is_alive()

    @property
    def is_wanted(self) -> bool:
        """Whether it is idle and still there, while there is work that it might do."""
        idle = not self.busy and not self.worker.gone.is_set()
        return idle and (self.campaign is None or bool(self.campaign.pending))


class _Supervisor:
    def __init__(
        self,
        client: Any,
        request: Request,
        ledger: Ledger,
        display: Display,
        prepare: Callable[[Campaign], None],
    ) -> None:
        self._client, self._request, self._ledger = client, request, ledger
        self._display, self._prepare = display, prepare
        self.campaigns: dict[tuple[str, int | None], Campaign] = {}
        self.lanes: list[_Lane] = []
        self._nodes: dict[str, frozenset[str] | None] = {}
        self._spreads = any(variant["devices"] != 1 for variant in request.variants)
        self._losses: Counter[Key] = Counter()
        self._enrolling = threading.Lock()
        self._error: BaseException | None = None

    def run_round(self) -> None:
        """Until every campaign is through, or the budget is spent."""
        census_due, progress = 0.0, time.monotonic()
        while self._error is None:
            in_time = self._request.budget.left() >= SHORTEST_VARIANT_SECONDS
            if time.monotonic() >= census_due:
                self._census()
                census_due = time.monotonic() + CENSUS_SECONDS
            for lane in self.lanes:
                if in_time and lane.is_wanted:
                    lane.thread = threading.Thread(target=self._drive, args=(lane,), daemon=True)
                    lane.thread.start()
            if any(lane.busy for lane in self.lanes):
                progress = time.monotonic()
            elif self._error is not None:
                break
            elif not in_time or (
                self.campaigns and not any(c.pending for c in self.campaigns.values())
            ):
                return
            elif time.monotonic() > progress + PATIENCE_SECONDS:
                raise RunError(
                    "The cluster has had no worker for the remaining variants for ten minutes. "
                    "The finished results are kept: start workers, and run the same command."
                )
            self._display.tick()
            time.sleep(POLL_SECONDS)
        raise self._error

    def _census(self) -> None:
        try:
            present = sorted(self._client.nthreads())
        except Exception as error:
            raise RunError(f"The scheduler has gone ({error}). The same command goes on.") from None
        for lane in self.lanes:
            if lane.worker.address not in present:
                lane.worker.gone.set()
        self.lanes = [lane for lane in self.lanes if lane.busy or not lane.worker.gone.is_set()]
        for address in present:
            if address not in self._nodes:
                self._nodes[address] = self._introduce(address)
            resources = self._nodes[address]
            if resources and all(
                resources.isdisjoint(lane.worker.resources) for lane in self.lanes
            ):
                self.lanes.append(
                    _Lane(RemoteWorker(self._client, address, self._request.device, resources))
                )
        if present and not self.campaigns and not self.lanes:
            raise RunError("No worker of the cluster can measure. The messages above say why.")

    def _introduce(self, address: str) -> frozenset[str] | None:
        try:
            call = self._client.submit(
                node.introduce, self._request.device, workers=[address], pure=False
            )
            version, resources = call.result(timeout=self._request.budget.timeout)
        except Exception as error:
            self._display.announce(
                f"Leaving out {address}: {error}. Install paradnn {__version__} there."
            )
            return None
        if version != __version__:
            self._display.announce(
                f"Leaving out {address}: it has paradnn {version}, not {__version__}."
            )
            return None
        return frozenset(resources)

    def _drive(self, lane: _Lane) -> None:
        session = None
        try:
            campaign = lane.campaign = lane.campaign or self._enrol(lane.worker)
            if lane.round != campaign.round:
                lane.round = campaign.round
                lane.worker.stop()
            session = Session(lane.worker, campaign)
            session.run()
        except NodeLost as loss:
            self._nodes[lane.worker.address] = None
            lane.worker.gone.set()
            self._display.announce(f"Lost the worker at {loss}. Its variants will run elsewhere.")
            if session and lane.campaign:
                self._hand_back(session, lane.campaign)
        except BaseException as error:
            self._error = error

    def _hand_back(self, session: Session, campaign: Campaign) -> None:
        if session.in_hand:
            suspect = session.in_hand[0]
            self._losses[suspect.key] += 1
            if self._losses[suspect.key] >= MOST_LOSSES:
                detail = f"{MOST_LOSSES} of the cluster's workers were lost while they ran it"
                campaign.keep(
                    campaign.bench.record(session.in_hand.popleft(), "crashed", detail=detail)
                )
        campaign.pending.extendleft(reversed(session.in_hand))

    def _enrol(self, worker: RemoteWorker) -> Campaign:
        request = self._request
        header = describe_worker(worker, request.name, request.sweep, request.settings)
        with self._enrolling:
            if (kind := self._kind(header)) not in self.campaigns:
                named = header.having(platform=self._name_for(header))
                campaign = Campaign(request, self._ledger, worker, self._display, named)
                self._prepare(campaign)
                self.campaigns[kind] = campaign
            return self.campaigns[kind]

    def _kind(self, header: Header) -> tuple[str, int | None]:
        """Nodes of one kind can take each other's variants."""
        return header.stack, header.device.count if self._spreads else None

    def _name_for(self, header: Header) -> str:
        """The name that this kind had before, or else one that no other has."""
        known = [platform.header for platform in self._ledger.platforms]
        alike = [h for h in known if self._kind(h)[1] == self._kind(header)[1]]
        for earlier in alike:
            if not earlier.differences(header) and earlier.platform.startswith(header.platform):
                return earlier.platform
        taken = {campaign.platform.name for campaign in self.campaigns.values()}
        taken |= {
            h.platform
            for h in known
            if h not in alike or h.hardware_facts() != header.hardware_facts()
        }
        count = counted(header.device.count or 1, "device")
        marks = [header.device.kind] * bool(self._request.name) + [count] * self._spreads
        marks += [header.stack[:6], f"{header.stack[:6]}, {count}"]
        names = (header.platform, *(f"{header.platform} ({mark})" for mark in marks))
        return next(name for name in names if name not in taken)


def run_on_cluster(
    request: Request, ledger: Ledger, display: Display, prepare: Callable[[Campaign], None]
) -> list[Campaign]:
    with connect(str(request.cluster), request.device) as client:
        supervisor = _Supervisor(client, request, ledger, display, prepare)
        try:
            for number in range(1, request.rounds + 1):
                if number > 1:
                    request.budget.part = 1
                    for campaign in supervisor.campaigns.values():
                        campaign.begin_round(number)
                supervisor.run_round()
        finally:
            for lane in supervisor.lanes:
                lane.worker.gone.set()
            for lane in supervisor.lanes:
                # A lane in mid-variant is released by the next client, or with its Dask worker.
                if not lane.busy:
                    with suppress(Exception):
                        client.run(node.release, workers=[lane.worker.address])
        if not supervisor.campaigns:
            raise RunError("The budget ended before a worker of the cluster was ready.")
        return list(supervisor.campaigns.values())
