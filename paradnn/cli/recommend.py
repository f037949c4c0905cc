"""`paradnn recommend`."""

from typing import Annotated

from typer import Option

import paradnn
from paradnn.cli import options


def recommend(
    runs: options.OptionalRuns = None,
    sweep: options.PredictedSweep = None,
    model: options.Model = None,
    axis: options.Axes = None,
    by: Annotated[
        str, Option(metavar="throughput|cost|energy", help="What to rank by.")
    ] = "throughput",
    price: options.Prices = None,
    format: options.TableFormat = "table",
    on: options.On = None,
) -> None:
    """Rank the platforms of some runs, and any chips, for your model."""
    from paradnn.cli.tables import print_table
    from paradnn.text.recommendations import recommendation_summary

    table = paradnn.recommend(
        runs or (),
        sweep=sweep,
        model=model,
        axes=options.axes(axis),
        by=by,
        prices=options.prices(price),
        on=on or (),
    )
    if format == "table":
        print(recommendation_summary(table, by.lower()))
    else:
        print_table(table, format)
