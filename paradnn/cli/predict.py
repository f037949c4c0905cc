"""`paradnn predict`."""

import paradnn
from paradnn.cli import options


def predict(
    runs: options.Runs, sweep: options.PredictedSweep, format: options.TableFormat = "table"
) -> None:
    """Predict step times, with 90% intervals, from what runs have measured."""
    from paradnn.cli.tables import print_table

    print_table(paradnn.predict(runs, sweep=sweep), format)
