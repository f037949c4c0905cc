"""`export`, `pack`, `report`, `compare` and `import`."""

import json
import math
import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import paradnn
from paradnn.cli import options
from paradnn.errors import InputError
from paradnn.units import counted


def export(
    runs: options.Runs,
    format: Annotated[
        str | None,
        Option(metavar="csv|json|parquet", help="[default: the extension of --out, or csv]"),
    ] = None,
    out: Annotated[Path | None, Option(metavar="FILE", help="[default: standard output]")] = None,
) -> None:
    """Write the records of runs as one table."""
    from paradnn.analysis.export import choose_format
    from paradnn.cli.tables import print_table

    chosen = choose_format(format, out)
    if out is not None:
        paradnn.export(runs, out=out, format=chosen)
    elif chosen == "parquet" and sys.stdout.isatty():
        raise InputError("Parquet is not text. Name a file with --out.")
    else:
        print_table(paradnn.load(runs), chosen)


def pack(
    run: Annotated[str, Argument(metavar="RUN", help="The run folder.")],
    out: Annotated[Path | None, Option(metavar="FILE", help="[default: RUN.zip, here]")] = None,
) -> None:
    """Write a run as one zip, which every command takes as a RUN."""
    print(paradnn.pack(run, out=out))


def report(
    runs: options.Runs,
    out: Annotated[Path, Option(metavar="DIR", help="Where to write index.html.")] = Path("report"),
    price: options.Prices = None,
    predict: Annotated[
        str | None,
        Option(metavar="SWEEP", help="Fill the maps' gaps with predictions of this sweep."),
    ] = None,
) -> None:
    """Write one page on one or more runs. Speedups are over the first."""
    print(paradnn.report(runs, out=out, prices=options.prices(price), predict=predict))


def compare(
    baseline: Annotated[str, Argument(metavar="BASELINE", help="The run to measure against.")],
    other: Annotated[str, Argument(metavar="OTHER", help="The run whose speedup is given.")],
    format: options.TableFormat = "table",
    where: Annotated[
        list[str] | None,
        Option(
            metavar="COLUMN=VALUE",
            help="Keep such rows only. For a column given twice, the first value picks the "
            "baseline and the second the other.",
        ),
    ] = None,
    price: options.Prices = None,
    fail_below: Annotated[
        float | None, Option(metavar="RATIO", help="Exit with 1 if the geometric mean is lower.")
    ] = None,
) -> None:
    """Give the speedup of OTHER: the step time of BASELINE over its own."""
    from paradnn.analysis.export import plain_rows
    from paradnn.cli.summaries import comparison_summary
    from paradnn.cli.tables import FORMATS, print_table

    chosen = options.one_of(format, FORMATS, "--format")
    if fail_below is not None and not 0 < fail_below < math.inf:
        raise InputError(f"--fail-below: {fail_below} is no ratio. Give one such as 0.95.")
    wanted: dict[str, list[str]] = {}
    for column, value in options.assignments(where, "--where", "dtype=bfloat16"):
        wanted.setdefault(column, []).append(value)
    pairs = paradnn.compare(baseline, other, where=wanted, prices=options.prices(price))
    summary = pairs.attrs.pop("summary")
    if chosen == "table":
        print(comparison_summary(summary))
    elif chosen == "json":
        print(json.dumps(summary | {"variants": plain_rows(pairs)}, indent=1))
    else:
        print(comparison_summary(summary), file=sys.stderr)
        print_table(pairs, chosen)
    if fail_below is not None and (summary["geomean"] or 0) < fail_below:
        found = f"{summary['geomean']:.4g}" if summary["matched"] else "unknown"
        print(
            f"Failed: the geometric mean is {found}, and must reach {fail_below:g}.",
            file=sys.stderr,
        )
        raise typer.Exit(1)


def import_results(
    file: Annotated[
        Path, Argument(metavar="FILE", help="An original ParaDnn file, or a CSV table.")
    ],
    out: Annotated[Path, Option(metavar="RUN", help="The run folder to add it to.")],
    name: options.Name = None,
    hardware: Annotated[
        str | None, Option(metavar="CHIP", help="A name from the catalogue, such as 'TPU v2'.")
    ] = None,
    chips: Annotated[
        int | None, Option(metavar="N", help="How many chips ran each variant.")
    ] = None,
    dtype: Annotated[str | None, Option("--dtype", help="The precision that ran.")] = None,
    axis: Annotated[
        list[str] | None,
        Option(metavar="AXIS=VALUE", help="An axis that the file lacks, such as cell=lstm."),
    ] = None,
    peak_tflops: options.PeakTflops = None,
    peak_gbs: options.PeakGbs = None,
    decimal: Annotated[
        str | None,
        Option(metavar="point|comma", help="The decimal mark, if the table leaves it open."),
    ] = None,
) -> None:
    """Turn another tool's results into a run."""
    table = paradnn.import_results(
        file,
        out=out,
        name=name,
        hardware=hardware,
        chips=chips,
        dtype=dtype,
        axes=dict(options.assignments(axis, "--axis", "cell=lstm")),
        peak_tflops=options.peaks(peak_tflops),
        peak_gbs=peak_gbs,
        decimal=decimal,
    )
    for platform, rows in table.groupby("platform", sort=False):
        failed = int((rows["status"] != "ok").sum())
        print(
            f"{platform}: {counted(len(rows), 'variant')} ({failed:,} failed) imported into {out}"
        )
