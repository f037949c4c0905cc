"""`paradnn plan`."""

import sys
from typing import Annotated

from typer import Context, Option

import paradnn
from paradnn.cli import options
from paradnn.units import rough_duration


def plan(
    context: Context,
    sweep: options.OptionalSweep = None,
    model: options.Model = None,
    axis: options.Axes = None,
    costs: Annotated[
        bool, Option("--costs", help="Add parameters, and FLOPs and bytes per step.")
    ] = False,
    sample: options.Sample = None,
    seed: options.Seed = 0,
    fit: Annotated[
        str | None,
        Option(metavar="CHIP", help="Compile for a chip, such as T4 or v5e, to see what fits."),
    ] = None,
    on: Annotated[
        str | None, Option(metavar="CHIP", help="Estimate how long measuring takes on a chip.")
    ] = None,
    format: options.TableFormat = "table",
) -> None:
    """List a sweep's variants without running them."""
    from paradnn.cli.tables import print_table

    table = paradnn.plan(**options.keywords(context, "format"))
    print_table(table, format)
    if on:
        chip, seconds = table.attrs["chip"], table.attrs["estimated_seconds"]
        print(f"On {chip}, this should take about {rough_duration(seconds)}.", file=sys.stderr)
