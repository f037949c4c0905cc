"""`paradnn recommend`."""

from typing import Annotated

from typer import Context, Option

import paradnn
from paradnn.cli import options


def recommend(
    context: Context,
    runs: options.OptionalRuns = None,
    sweep: options.PredictedSweep = None,
    model: options.Model = None,
    axis: options.Axes = None,
    by: Annotated[
        str | None,
        Option(
            metavar="throughput|cost|energy",
            help="What to rank by.  [default: cost for a plan with prices, or else throughput]",
        ),
    ] = None,
    price: options.Prices = None,
    format: options.TableFormat = "table",
    on: options.On = None,
    prompt: options.Prompt = None,
    answer: options.Answer = None,
    max_ttft: options.MaxTtft = None,
    max_tpot: options.MaxTpot = None,
    tokens: options.Tokens = None,
) -> None:
    """Rank the platforms of some runs, and any chips, for your model."""
    from paradnn.cli.tables import print_table
    from paradnn.text.plans import plans_summary
    from paradnn.text.recommendations import recommendation_summary

    table = paradnn.recommend(runs or (), **options.keywords(context, "runs", "format"))
    if format != "table":
        print_table(table, format)
    elif "command" in table:
        print(plans_summary(table))
    else:
        print(recommendation_summary(table, (by or "throughput").lower()))
