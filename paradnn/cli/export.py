"""`paradnn export`."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Option

import paradnn
from paradnn.cli import options
from paradnn.errors import InputError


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
    from paradnn.api.export import exported_table
    from paradnn.cli.tables import print_table

    chosen = choose_format(format, out)
    if out is not None:
        paradnn.export(runs, out=out, format=chosen)
    elif chosen == "parquet" and sys.stdout.isatty():
        raise InputError("Parquet is not text. Name a file with --out.")
    else:
        print_table(exported_table(runs), chosen)
