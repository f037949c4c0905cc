"""`doctor` and `check-accelerator`."""

import time
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

import paradnn
from paradnn.cli import options
from paradnn.units import parse_duration

_MARKS = {True: "pass", False: "FAIL", None: "n/a "}


def doctor(device: options.Device = "auto") -> None:
    """Show what this machine has, what JAX can use, and how to mend any problem."""
    raise typer.Exit(1 if paradnn.doctor(device=device) else 0)


def check_accelerator(
    device: options.Device = "auto",
    out: Annotated[
        Path | None, Option(metavar="RUN", help="The run folder.  [default: results/check-TIME]")
    ] = None,
    sweep: Annotated[str, Option("--sweep", help="The sweep to end with.")] = "quick",
    budget: Annotated[str, Option(metavar="TIME", help="The most time for that sweep.")] = "2m",
) -> None:
    """Check in under eight minutes that a GPU or TPU gives right results."""
    from paradnn.api import checking
    from paradnn.runner.helper import open_sweep
    from paradnn.store.files import write_whole

    seconds = parse_duration(budget, "--budget")
    open_sweep(sweep)
    folder = out or Path("results", time.strftime("check-%Y%m%d-%H%M%S"))
    lines, failed = [], False
    for result in checking.check_accelerator(device, folder, sweep, seconds):
        lines.append(f"{_MARKS[result.passed]}  {result.name}: {result.evidence}\n")
        print(lines[-1], end="", flush=True)
        write_whole(folder / "check.txt", "".join(lines).encode())
        failed |= result.passed is False
    print(f"Results: {folder}")
    raise typer.Exit(int(failed))
