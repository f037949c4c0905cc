"""`paradnn run`."""

import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

import paradnn
from paradnn.cli import options
from paradnn.stats import SAMPLING_SECONDS


def run(
    context: typer.Context,
    sweep: Annotated[
        str | None,
        typer.Argument(
            metavar="[SWEEP]", help="A sweep file, or a shipped sweep's name.  [default: quick]"
        ),
    ] = None,
    model: options.Model = None,
    axis: options.Axes = None,
    out: options.Out = None,
    name: options.Name = None,
    device: options.Device = "auto",
    budget: Annotated[
        str | None, Option(metavar="TIME", help="End after this long, such as 30m.")
    ] = None,
    sample: options.Sample = None,
    seed: options.Seed = 0,
    timeout: options.Timeout = "10m",
    report: options.Report = True,
    retry: Annotated[
        str | None,
        Option(
            metavar="STATUSES", help="Measure failures again: all, or a list such as oom,crashed."
        ),
    ] = None,
    allow_mixed: Annotated[
        bool, Option("--allow-mixed", help="Resume a platform although its software changed.")
    ] = False,
    new_platform: Annotated[
        bool, Option("--new-platform", help="If the machine has changed, add it as a new platform.")
    ] = False,
    peak_tflops: options.PeakTflops = None,
    peak_gbs: options.PeakGbs = None,
    adaptive: Annotated[
        bool, Option("--adaptive", help="Measure next what teaches most per second.")
    ] = False,
    target_error: Annotated[
        str | None, Option(metavar="SHARE", help="With --adaptive: stop at this error, such as 5%.")
    ] = None,
    like: Annotated[
        str | None, Option(metavar="RUN", help="Measure just the variants that this run did.")
    ] = None,
    rounds: Annotated[
        int, Option(metavar="N", help="Measure the sweep N times over, each in a fresh worker.")
    ] = 1,
    max_sampling: Annotated[
        str, Option(metavar="TIME", help="Stop sampling a variant's steps after this long.")
    ] = f"{SAMPLING_SECONDS:g}s",
    formulations: options.Formulations = True,
    loop: Annotated[
        str,
        Option(metavar="auto|host|device", help="Where steps are repeated. auto: by their length."),
    ] = "auto",
    compile_jobs: Annotated[
        int | None,
        Option(metavar="N", help="Variants to compile at once.  [default: by the cores]"),
    ] = None,
    overlap: Annotated[
        bool, Option("--overlap", help="On an accelerator, compile while long steps are timed.")
    ] = False,
    autotune_cache: Annotated[
        bool, Option(help="On a GPU, let a new worker reuse the kernels that were chosen before.")
    ] = True,
    in_process: Annotated[
        bool, Option("--in-process", help="Start no worker. Crashes are then not isolated.")
    ] = False,
    mirror: Annotated[
        Path | None,
        Option(metavar="DIR", help="Keep copies of results here, and resume from them."),
    ] = None,
    resume_from: Annotated[
        list[str] | None, Option(metavar="RUN", help="Resume from a read-only run. Repeatable.")
    ] = None,
    shard: Annotated[
        str | None, Option(metavar="I/N", help="Measure only the Ith of N parts, from 1.")
    ] = None,
    cluster: Annotated[
        str | None,
        Option(metavar="ADDRESS", help="A Dask scheduler to spread the sweep over, or local."),
    ] = None,
    coordinator: Annotated[
        str | None, Option(metavar="HOST:PORT", help="One model on several hosts: the first host.")
    ] = None,
    hosts: Annotated[int | None, Option(metavar="N", help="How many hosts there are.")] = None,
    host_index: Annotated[int | None, Option(metavar="I", help="Which this is, from 0.")] = None,
    quiet: Annotated[bool, Option("--quiet", help="Show no progress.")] = False,
) -> None:
    """Measure a sweep. The same command resumes."""
    table = paradnn.run(**options.keywords(context))
    if host_index:
        print("Done. The host of index 0 has the results.", file=sys.stderr)
        return
    from paradnn.table.names import internal_table

    table = internal_table(table)
    print(table.attrs["summary"])
    unmeasured = sum(table.attrs["unmeasured"].values())
    if len(table) + unmeasured and not (table["status"] == "ok").any():
        cause = "the budget ended first. Allow more time" if unmeasured else "every variant failed"
        print(f"Nothing could be measured: {cause}.", file=sys.stderr)
        raise typer.Exit(1)
