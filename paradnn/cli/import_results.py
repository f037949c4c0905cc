"""`paradnn import`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Option

import paradnn
from paradnn.cli import options
from paradnn.units import counted


def import_results(
    context: Context,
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
        Option(metavar="AXIS=VALUE", help="An axis that the file lacks, such as family=fc."),
    ] = None,
    peak_tflops: options.PeakTflops = None,
    peak_gbs: options.PeakGbs = None,
    decimal: Annotated[
        str | None,
        Option(metavar="point|comma", help="The decimal mark, if the table leaves it open."),
    ] = None,
    map: Annotated[
        list[str] | None,
        Option(
            metavar="OURS=THEIRS", help="The file's column, as in step_seconds=ms/1000. Repeatable."
        ),
    ] = None,
    skip_bad: Annotated[
        bool, Option("--skip-bad", help="Leave out the rows that cannot be read.")
    ] = False,
    credit: Annotated[
        str | None, Option(metavar="TEXT", help="Who measured it and when, and its licence.")
    ] = None,
    caveat: Annotated[
        str | None, Option(metavar="TEXT", help="What to say beside every comparison with it.")
    ] = None,
) -> None:
    """Turn another tool's results into a run."""
    table = paradnn.import_results(
        axes=options.settings(axis, "--axis", "cell=lstm"),
        **options.keywords(context, "axis", "map"),
        map=options.settings(map, "--map", "step_seconds=duration/100"),
    )
    from paradnn.table.axes import failed
    from paradnn.table.names import internal_table

    for platform, rows in internal_table(table).groupby("platform", sort=False):
        variants = counted(len(rows), "variant")
        print(f"{platform}: {variants} ({len(failed(rows)):,} failed) imported into {out}")
