"""`paradnn predict`."""

from typer import Context

import paradnn
from paradnn.cli import options


def predict(
    context: Context,
    runs: options.OptionalRuns = None,
    sweep: options.PredictedSweep = None,
    model: options.Model = None,
    axis: options.Axes = None,
    format: options.TableFormat = "table",
    on: options.On = None,
    price: options.Prices = None,
    prompt: options.Prompt = None,
    answer: options.Answer = None,
    max_ttft: options.MaxTtft = None,
    max_tpot: options.MaxTpot = None,
    tokens: options.Tokens = None,
) -> None:
    """Predict steps, a server or a training run, from what runs have measured or for any chip."""
    from paradnn.cli.tables import print_table
    from paradnn.text.predictions import prediction_table

    table = paradnn.predict(runs or (), **options.keywords(context, "runs", "format"))
    if format == "table":
        print(prediction_table(table))
    else:
        print_table(table, format)
