"""`predict` and `recommend`."""

from typing import Annotated

from typer import Option

import paradnn
from paradnn.cli import options

_Sweep = Annotated[str, Option("--sweep", metavar="SWEEP", help="The variants to predict.")]


def predict(runs: options.Runs, sweep: _Sweep, format: options.TableFormat = "table") -> None:
    """Predict step times, with 90% intervals, from what runs have measured."""
    from paradnn.cli.tables import FORMATS, print_table

    chosen = options.one_of(format, FORMATS, "--format")
    print_table(paradnn.predict(runs, sweep=sweep), chosen)


def recommend(
    runs: options.Runs,
    sweep: _Sweep,
    by: Annotated[
        str, Option(metavar="throughput|cost|energy", help="What to rank by.")
    ] = "throughput",
    price: options.Prices = None,
    format: options.TableFormat = "table",
) -> None:
    """Rank the platforms of some runs for your model."""
    from paradnn.cli.summaries import recommendation_summary
    from paradnn.cli.tables import FORMATS, print_table

    chosen = options.one_of(format, FORMATS, "--format")
    table = paradnn.recommend(runs, sweep=sweep, by=by, prices=options.prices(price))
    if chosen == "table":
        print(recommendation_summary(table, by.lower()))
    else:
        print_table(table, chosen)
