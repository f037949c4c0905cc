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
    prompt: options.Prompt = None,
    answer: options.Answer = None,
    max_ttft: options.MaxTtft = None,
    max_tpot: options.MaxTpot = None,
    tokens: options.Tokens = None,
) -> None:
    """Predict steps, a server or a training run, from what runs have measured or for any chip."""
    from paradnn.cli.tables import print_table
    from paradnn.text.predictions import prediction_table

    table = paradnn.predict(
        runs or (),
        sweep=sweep,
        model=model,
        axes=options.axes(axis),
        on=on or (),
        prices=options.prices(price),
        prompt=prompt,
        answer=answer,
        max_ttft=max_ttft,
        max_tpot=max_tpot,
        tokens=tokens,
    )
    if format == "table":
        print(prediction_table(table))
    else:
        print_table(table, format)
