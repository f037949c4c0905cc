"""`run` and `plan`."""

import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

import paradnn
from paradnn.cli import options


def run(
    sweep: options.Sweep = "quick",
    out: Annotated[
        Path | None, Option(metavar="RUN", help="The run folder.  [default: results/SWEEP]")
    ] = None,
    name: options.Name = None,
    device: options.Device = "auto",
    budget: Annotated[
        str | None, Option(metavar="TIME", help="End after this long, such as 30m.")
    ] = None,
    sample: options.Sample = None,
    seed: options.Seed = 0,
    timeout: Annotated[str, Option(metavar="TIME", help="The limit for one variant.")] = "10m",
    report: Annotated[bool, Option(help="Write RUN/report/index.html at the end.")] = True,
    retry: Annotated[
        str | None,
        Option(
            metavar="STATUSES", help="Measure failures again: all, or a list such as oom,crashed."
        ),
    ] = None,
    allow_mixed: Annotated[
        bool, Option("--allow-mixed", help="Go on with a platform although its software changed.")
    ] = False,
    peak_tflops: options.PeakTflops = None,
    peak_gbs: options.PeakGbs = None,
    quiet: Annotated[bool, Option("--quiet", help="Show no progress.")] = False,
) -> None:
    """Measure a sweep. The same command resumes."""
    table = paradnn.run(
        sweep,
        out=out,
        name=name,
        device=device,
        budget=budget,
        sample=sample,
        seed=seed,
        timeout=timeout,
        report=report,
        retry=retry,
        allow_mixed=allow_mixed,
        peak_tflops=options.peaks(peak_tflops),
        peak_gbs=peak_gbs,
        quiet=quiet,
    )
    from paradnn.cli.summaries import run_summary

    print(run_summary(table))
    if not (table["status"] == "ok").any():
        cause = "every variant failed" if len(table) else "the budget ended first. Allow more time"
        print(f"Nothing could be measured: {cause}.", file=sys.stderr)
        raise typer.Exit(1)


def plan(
    sweep: options.Sweep,
    costs: Annotated[
        bool, Option("--costs", help="Add parameters, and FLOPs and bytes per step.")
    ] = False,
    sample: options.Sample = None,
    seed: options.Seed = 0,
    format: options.TableFormat = "table",
) -> None:
    """List a sweep's variants without running them."""
    from paradnn.cli.tables import FORMATS, print_table

    chosen = options.one_of(format, FORMATS, "--format")
    print_table(paradnn.plan(sweep, costs=costs, sample=sample, seed=seed), chosen)
