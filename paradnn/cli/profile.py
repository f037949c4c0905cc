"""`paradnn profile`."""

from typing import Annotated

from typer import Context, Option

import paradnn
from paradnn.cli import options
from paradnn.units import duration

LISTED_LAYERS = 12


def profile(
    context: Context,
    sweep: options.OptionalSweep = None,
    model: options.Model = None,
    axis: options.Axes = None,
    variant: Annotated[
        str | None, Option(metavar="ID", help="The variant's id, or the start of it.")
    ] = None,
    where: Annotated[
        list[str] | None,
        Option(metavar="AXIS=VALUE", help="Pick the variant by its axes. Repeatable."),
    ] = None,
    out: options.Out = None,
    name: options.Name = None,
    device: options.Device = "auto",
    timeout: options.Timeout = "10m",
    formulations: options.Formulations = True,
    advise: Annotated[
        bool, Option("--advise", help="Time its neighbours, and list the changes that help.")
    ] = False,
    format: options.TableFormat = "table",
) -> None:
    """Show where one variant's step spends its time, or what would make it faster."""
    from paradnn.cli.tables import print_table
    from paradnn.table.profiles import totals
    from paradnn.text.advice import advice_summary
    from paradnn.text.wording import aligned, times

    table = paradnn.profile(
        **options.keywords(context, "where", "format"),
        where=options.settings(where, "--where", "nodes=512"),
    )
    if format != "table":
        print_table(table, format)
        return
    if advise:
        print(advice_summary(table))
        return
    about = table.attrs
    traced, untraced = duration(about["step_seconds"]), duration(about["untraced_step_seconds"])
    print(f"{about['variant']}: {traced} per step under the profiler, {untraced} without")
    for by in ("kind", "layer"):
        summed = totals(table, by, LISTED_LAYERS)
        shares = (f"{share:.1%}" for share in summed["share"])
        modelled = summed["modelled_seconds"]
        # Idle time is no kernel, so it has no ratio to stand out by.
        ratios = (summed["seconds"] / modelled).mask(summed[by].isin(["idle", "(idle)"]))
        columns = [
            [by, *summed[by].replace("products", "matmuls")],
            ["time", *map(duration, summed["seconds"])],
            ["share", *shares],
            ["modelled", *(duration(each) if each > 0 else "" for each in modelled)],
            ["time over modelled", *(times(each) if each > 0 else "" for each in ratios)],
        ]
        print(f"\n{aligned(columns)}")
    print(f"\nTrace for Perfetto: {about['trace']}")
