"""`paradnn predict`."""

import paradnn
from paradnn.cli import options


def predict(
    runs: options.OptionalRuns = None,
    sweep: options.PredictedSweep = None,
    model: options.Model = None,
    axis: options.Axes = None,
    format: options.TableFormat = "table",
    on: options.On = None,
    price: options.Prices = None,
) -> None:
    """Predict step times with 90% intervals, from what runs have measured or for any chip."""
    from paradnn.cli.tables import print_table

    table = paradnn.predict(
        runs or (),
        sweep=sweep,
        model=model,
        axes=options.axes(axis),
        on=on or (),
        prices=options.prices(price),
    )
    print_table(table.dropna(axis="columns", how="all") if format == "table" else table, format)
