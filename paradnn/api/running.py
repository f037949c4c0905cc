"""`run`."""

import os
import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from paradnn.errors import InputError
from paradnn.hardware.catalogue import UserPeaks
from paradnn.runner.budget import Budget
from paradnn.runner.environment import plan_launch
from paradnn.runner.progress import Display
from paradnn.runner.resume import parse_retry
from paradnn.runner.run import Request, run_sweep
from paradnn.spec.order import sampled
from paradnn.spec.sweep import read_sweep
from paradnn.store.platforms import read_runs
from paradnn.units import parse_duration

if TYPE_CHECKING:
    import pandas as pd

# What a budget keeps back for the end of a run, as timed on two cores.
TABLE_SECONDS = 0.8
REPORT_SECONDS = 1.5
REPORT_SECONDS_PER_FAMILY = 1.0


def run(
    sweep: str | os.PathLike[str] = "quick",
    *,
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
    peak_tflops: Mapping[str, float] | None = None,
    peak_gbs: float | None = None,
    quiet: bool = False,
) -> "pd.DataFrame":
    """Measure a sweep into the folder `out`, going on from whatever that already holds.

    Returns the sweep's rows on this platform, as `load` gives them. Its `attrs` hold `platform`,
    `out`, `report` (the page's path, or None) and `unmeasured` (a count). Durations are seconds or
    text such as `"30m"`. docs/running.md explains each argument.
    """
    started = time.monotonic()
    if name is not None and not name.strip():
        raise InputError("--name: the name is empty. Give one, or leave the flag out.")
    grids = read_sweep(sweep)
    families = len({grid.family for grid in grids.grids})
    request = Request(
        sweep=grids.name,
        folder=Path("results", grids.name) if out is None else Path(out),
        name=name,
        launch=plan_launch(device),
        budget=Budget(
            total=None if budget is None else parse_duration(budget, "--budget"),
            timeout=parse_duration(timeout, "--timeout"),
            started=started,
            reserve=TABLE_SECONDS
            + report * (REPORT_SECONDS + REPORT_SECONDS_PER_FAMILY * families),
        ),
        retry=parse_retry(retry),
        allow_mixed=allow_mixed,
        user_peaks=UserPeaks.checked(peak_tflops, peak_gbs),
        variants=list(sampled(grids, sample, seed)),
    )
    with Display(quiet) as display:
        platform, unmeasured = run_sweep(request, display)

    # Imported late, so that bad input is refused at once and the parent is small while it times.
    from paradnn.analysis.table import to_table

    page = None
    if report and platform.records:
        from paradnn.reporting.page import write_report

        page = write_report(read_runs([request.folder]), request.folder / "report", {})
    table = to_table([platform])
    table.attrs |= {"platform": platform.name, "unmeasured": unmeasured}
    table.attrs |= {"out": str(request.folder), "report": page and str(page)}
    return table
