"""`paradnn check-accelerator`."""

import time
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from paradnn.cli import options
from paradnn.units import parse_duration

_MARKS = {True: "pass", False: "FAIL", None: "n/a "}


def check_accelerator(
    device: options.Device = "auto",
    out: Annotated[
        Path | None, Option(metavar="RUN", help="The run folder.  [default: results/check-TIME]")
    ] = None,
    sweep: Annotated[str, Option("--sweep", help="The sweep to end with.")] = "quick",
    budget: Annotated[str, Option(metavar="TIME", help="The most time for that sweep.")] = "2m",
) -> None:
    """Check in under eight minutes that a GPU or TPU gives right results."""
    from paradnn.api import check_accelerator as api
    from paradnn.store.files import write_whole
    from paradnn.workers.cpu_tasks import open_sweep

    seconds = parse_duration(budget, "--budget")
    open_sweep(sweep)
    folder = out or Path("results", time.strftime("check-%Y%m%d-%H%M%S"))
    lines, failed = [], False
    for result in api.check_accelerator(device, folder, sweep, seconds):
        lines.append(f"{_MARKS[result.passed]}  {result.name}: {result.evidence}\n")
        print(lines[-1], end="", flush=True)
        write_whole(folder / "check.txt", "".join(lines).encode())
        failed |= result.passed is False
    print(f"Results: {folder}")
    raise typer.Exit(int(failed))
