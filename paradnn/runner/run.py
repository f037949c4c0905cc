"""A whole run: start a worker, join the folder's results, and measure what is missing."""

from dataclasses import dataclass
from pathlib import Path

from paradnn.hardware.catalogue import UserPeaks
from paradnn.runner import resume
from paradnn.runner.bench import Bench, describe_worker, measure_ceilings
from paradnn.runner.budget import Budget
from paradnn.runner.environment import Launch
from paradnn.runner.forecast import Forecast
from paradnn.runner.progress import Display
from paradnn.runner.session import Session
from paradnn.runner.worker import Worker
from paradnn.spec.sweep import distinct
from paradnn.spec.variant import Variant
from paradnn.store.platforms import Platform, gather
from paradnn.store.reader import read_folder
from paradnn.store.records import Record
from paradnn.store.writer import RunWriter
from paradnn.units import counted

CEILING_SECONDS = 0.5
CEILING_BUDGET_SHARE = 0.005


@dataclass(frozen=True)
class Request:
    """A run's checked arguments."""

    sweep: str
    variants: list[Variant]
    folder: Path
    name: str | None
    launch: Launch
    budget: Budget
    retry: frozenset[str]
    allow_mixed: bool
    user_peaks: UserPeaks


def run_sweep(request: Request, display: Display) -> tuple[Platform, int]:
    """The sweep's records on this platform, earlier ones included, and how many it still lacks."""
    if request.launch.notice:
        display.announce(request.launch.notice)
    with RunWriter(request.folder) as writer, Worker(request.launch, display.tick) as worker:
        bench, platform = _set_up(request, worker, display)
        variants = list(distinct(map(bench.resolve, request.variants)))
        pending = [
            variant
            for variant in variants
            if not resume.is_settled(
                platform.records.get(variant.key), request.retry, request.budget.limit
            )
        ]
        display.announce(
            f"{request.sweep} on {platform.name}: {counted(len(variants), 'variant')}, "
            f"{len(variants) - len(pending):,} already recorded in {request.folder}."
        )

        def keep(record: Record) -> None:
            writer.append(bench.header, record)
            platform.add(record)

        display.begin(len(pending), request.budget.left)
        forecast = Forecast(bench, platform.records.values())
        Session(worker, bench, request.budget, forecast, display, keep).run(pending)

    records = {v.key: platform.records[v.key] for v in variants if v.key in platform.records}
    outcome = Platform(platform.name, [bench.header], records, platform.references)
    return outcome, len(variants) - len(records)


def _set_up(request: Request, worker: Worker, display: Display) -> tuple[Bench, Platform]:
    notices: list[str] = []
    present = gather(read_folder(request.folder, notices))
    for notice in notices:
        display.announce(notice)
    header = describe_worker(worker, request.name, request.sweep)
    header, platform = resume.join(
        header, present, request.folder, request.allow_mixed, display.announce
    )
    # One run has one set of ceilings, or its utilisations would not be comparable.
    ceilings = platform.header.ceilings if platform.headers else None
    if ceilings is None:
        display.working_on("measuring the ceilings")
        share = CEILING_BUDGET_SHARE * (request.budget.total or float("inf"))
        ceilings = measure_ceilings(worker, min(CEILING_SECONDS, share))
    return Bench(header, worker.start(), ceilings, request.user_peaks), platform
