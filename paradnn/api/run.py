"""`run`."""

import os
import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from paradnn.api.common import announce, check_name, flattened, open_runs
from paradnn.errors import InputError, suggest
from paradnn.hardware import software
from paradnn.hardware.catalogue import UserPeaks
from paradnn.runner.budget import Budget
from paradnn.runner.like import like_another_run
from paradnn.runner.loop import run_sweep
from paradnn.runner.platform_run import PlatformRun
from paradnn.runner.progress import Display
from paradnn.runner.request import LOOPS, Request, Shard
from paradnn.runner.resume import parse_retry
from paradnn.runner.signals import unwinding_on_termination
from paradnn.spec.order import check_sample, sampled
from paradnn.spec.sweep import Sweep, SweepLike
from paradnn.spec.variant import Variant
from paradnn.stats import SAMPLING_SECONDS
from paradnn.store.results import Results, read_runs
from paradnn.store.source import RunPath, locate
from paradnn.units import parse_duration
from paradnn.workers.cpu_tasks import open_sweep
from paradnn.workers.launch import plan_launch
from paradnn.workers.multihost import Pod

if TYPE_CHECKING:
    import pandas as pd

# What a budget keeps back for the end of a run, as timed on two cores.
TABLE_SECONDS = 1.5
REPORT_SECONDS = 1.5
REPORT_SECONDS_PER_FAMILY = 1.3


def run(
    sweep: SweepLike | None = None,
    *,
    model: Any = None,
    axes: Mapping[str, Any] | None = None,
    out: str | os.PathLike[str] | None = None,
    name: str | None = None,
    device: str = "auto",
    budget: str | float | None = None,
    sample: int | None = None,
    seed: int = 0,
    timeout: str | float = "10m",
    report: bool = True,
    retry: str | Iterable[str] | None = None,
    allow_mixed: bool = False,
    new_platform: bool = False,
    peak_tflops: Mapping[str, float] | None = None,
    peak_gbs: float | None = None,
    adaptive: bool = False,
    target_error: str | float | None = None,
    like: RunPath | None = None,
    rounds: int = 1,
    max_sampling: str | float = SAMPLING_SECONDS,
    formulations: bool = True,
    loop: str = "auto",
    compile_jobs: int | None = None,
    overlap: bool = False,
    autotune_cache: bool = True,
    in_process: bool | None = None,
    mirror: str | os.PathLike[str] | None = None,
    resume_from: RunPath | Iterable[RunPath] = (),
    shard: str | None = None,
    cluster: str | None = None,
    coordinator: str | None = None,
    hosts: int | None = None,
    host_index: int | None = None,
    quiet: bool = False,
) -> "pd.DataFrame":
    """Measure a sweep (by default `quick`) into the folder `out`, resuming what that holds.

    Returns the sweep's rows, as `load` gives them. Its `attrs` hold `out`, `report` (the page's
    path, or None) and the `summary` that the command prints. By platform, they hold `unmeasured`
    (a count) and `placement` (sentences that set it beside other hardware). Durations are seconds
    or text such as `"30m"`. docs/reference/commands.md explains each argument.
    """
    started = time.monotonic()
    plan_launch(device)
    _check(name, rounds, loop, compile_jobs)
    pod = Pod.checked(coordinator, hosts, host_index)
    if sum(map(bool, (cluster, pod, in_process))) > 1:
        raise InputError(
            "--cluster, --coordinator and --in-process exclude each other. Choose one."
        )
    part = Shard.parse(shard) if shard else None
    time_allowed = Budget(
        total=None if budget is None else parse_duration(budget, "--budget"),
        timeout=parse_duration(timeout, "--timeout"),
        started=started,
    )
    target = _parse_share(target_error, adaptive)
    named = None
    if like is None or sweep is not None or model is not None or axes:
        seconds = min(time_allowed.timeout, time_allowed.total or time_allowed.timeout)
        default = "quick" if sweep is None and model is None else sweep
        named = open_sweep(default, seconds, model=model, axes=axes)
    chosen, variants = _variants(named, like, sample, seed)
    title = chosen.name
    if chosen.has_ladders and adaptive:
        raise InputError(
            f"--adaptive: {title} searches batch sizes in its own order. Leave it out."
        )
    folder = Path("results", title) if out is None else Path(out)
    if folder.suffix.lower() == ".zip":
        raise InputError(f"{folder}: a run cannot write into a zip. Use --resume-from {folder}.")
    if mirror is not None and Path(mirror).resolve() == folder.resolve():
        raise InputError(f"--mirror: {mirror} is the run's own folder. Name one that outlives it.")
    time_allowed.reserve = TABLE_SECONDS
    if report:
        families = len({variant.family for variant in variants})
        time_allowed.reserve += REPORT_SECONDS + REPORT_SECONDS_PER_FAMILY * families
    request = Request(
        sweep=title,
        variants=part.of(variants) if part else variants,
        has_ladders=chosen.has_ladders,
        is_study=chosen.is_study,
        model_flags=chosen.model_flags,
        folder=folder,
        name=name,
        device=device,
        budget=time_allowed,
        retry=parse_retry(retry),
        allow_mixed=allow_mixed,
        new_platform=new_platform or software.site() is not None,
        user_peaks=UserPeaks.checked(peak_tflops, peak_gbs),
        adaptive=adaptive,
        target_error=target,
        rounds=rounds,
        sampling_seconds=parse_duration(max_sampling, "--max-sampling"),
        formulations=formulations,
        loop=loop.lower(),
        compile_jobs=compile_jobs,
        overlap=overlap,
        autotune_cache=autotune_cache,
        in_process=in_process,
        mirror=None if mirror is None else Path(mirror),
        resume_from=[locate(earlier, folder.name, title) for earlier in flattened([resume_from])],
        shard=part,
        cluster=cluster,
        pod=pod,
    )
    with unwinding_on_termination(), Display(quiet) as display:
        runs = run_sweep(request, display)
    return _conclude(runs, folder, report)


def _variants(
    named: Sweep | None, like: RunPath | None, sample: int | None, seed: int
) -> tuple[Sweep, list[Variant]]:
    """The sweep, and its variants in order. With `like`, the sweep is only a name."""
    if like is None:
        assert named is not None
        return named, list(sampled(named, sample, seed))
    check_sample(sample)
    variants = like_another_run(open_runs([like]), str(like), named, announce)
    return Sweep(named.name if named else f"like-{locate(like).name}", ()), variants[:sample]


def _parse_share(error: str | float | None, adaptive: bool) -> float | None:
    if error is None:
        return None
    text = str(error).strip()
    try:
        share = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        share = 0
    if not 0 < share < 1:
        raise InputError(f"--target-error: cannot use {error!r}. Write it as 5% or 0.05.")
    if not adaptive:
        raise InputError("--target-error ends an adaptive run. Add --adaptive.")
    return share


def _check(name: str | None, rounds: int, loop: str, compile_jobs: int | None) -> None:
    check_name(name)
    for flag, count in (("--rounds", rounds), ("--compile-jobs", compile_jobs)):
        if count is not None and count < 1:
            raise InputError(f"{flag}: {count} is too few. Give 1 or more.")
    if loop.lower() not in LOOPS:
        raise InputError(f"--loop: unknown value {loop!r}. {suggest(loop, LOOPS)}")


def _conclude(runs: list[PlatformRun], folder: Path, report: bool) -> "pd.DataFrame":
    # Imported late, so that bad input is refused at once and the parent is small while it times.
    from paradnn.comparison.study import Study
    from paradnn.table.names import public_table
    from paradnn.table.rows import to_table
    from paradnn.text.caveats import framework_notes
    from paradnn.text.runs import placement_sentences, run_summary

    platforms = [run.results() for run in runs]
    for measured in (each for platform in platforms for each in platform.runs.values()):
        measured.out = folder
    table, page = public_table(to_table(platforms)), None
    if report and len(table):
        from paradnn.reporting.page import write_report

        page = str(write_report(read_runs([folder]), folder / "report", {}))
    studies = {each.name: Study(Results([each], []), {}) for each in platforms}
    unmeasured = {run.platform.name: run.unmeasured() for run in runs}
    table.attrs |= {
        "out": str(folder),
        "report": page,
        "unmeasured": unmeasured,
        "placement": {n: found for n, s in studies.items() if (found := placement_sentences(s))},
        "notes": framework_notes(platforms),
        "summary": run_summary(studies, unmeasured, str(folder), page),
    }
    return table
