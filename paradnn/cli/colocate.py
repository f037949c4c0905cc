"""`paradnn colocate`."""

import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

import paradnn
from paradnn.cli import options

_SHOWN = [
    "model",
    "beside",
    "jobs",
    "status",
    "slowdown",
    "p99_seconds",
    "system_throughput",
    "fairness",
]


def colocate(
    context: typer.Context,
    sweep: options.Sweep,
    out: options.Out = None,
    jobs: Annotated[
        list[int] | None,
        Option(
            metavar="N", help="Run 1 to N copies. If repeated, just those counts.  [default: 2]"
        ),
    ] = None,
    sample: options.Sample = None,
    window: Annotated[str, Option(metavar="TIME", help="How long jobs are timed together.")] = "3s",
    pin: Annotated[bool, Option("--pin", help="Give each job cores of its own.")] = False,
    threads: Annotated[
        bool, Option("--threads", help="Use threads of one process, as on a TPU.")
    ] = False,
    retry: Annotated[bool, Option("--retry", help="Measure the groups that failed again.")] = False,
    name: options.Name = None,
    device: options.Device = "auto",
    timeout: options.Timeout = "10m",
    report: options.Report = True,
    format: options.TableFormat = "table",
) -> None:
    """Time jobs that share one device. The same command resumes."""
    from paradnn.cli.tables import print_table
    from paradnn.table.colocation import with_setting
    from paradnn.text.sharing import sharing_findings

    table = paradnn.colocate(**options.keywords(context, "report", "format"))
    folder = Path(table.attrs["out"])
    lines = [
        line
        for setting, rows in with_setting(table).groupby("setting", sort=False)
        for line in (f"On {setting}:", *sharing_findings(rows))
    ]
    lines.append(f"Results: {folder}")
    if format == "table":
        beside = table["beside_models"].mask(table["beside_models"] == table["model"], "its copies")
        shown = table.assign(beside=beside)
        print_table(shown[_SHOWN], format)
    else:
        print_table(table, format)
    if report:
        lines.append(f"Report:  {paradnn.report(folder, out=folder / 'report')}")
    print(*lines, sep="\n", file=sys.stdout if format == "table" else sys.stderr)
    if table["slowdown"].isna().all():
        print("Nothing could be measured: a job failed in every group.", file=sys.stderr)
        raise typer.Exit(1)
