"""`paradnn report`."""

from pathlib import Path
from typing import Annotated

from typer import Option

import paradnn
from paradnn.cli import options


def report(
    runs: options.Runs,
    out: Annotated[Path, Option(metavar="DIR", help="Where to write index.html.")] = Path("report"),
    price: options.Prices = None,
    predict: Annotated[
        str | None,
        Option(metavar="SWEEP", help="Fill the maps' gaps with predictions of this sweep."),
    ] = None,
    on: options.On = None,
) -> None:
    """Write one page that compares the platforms of one or more runs."""
    print(paradnn.report(runs, out=out, prices=options.prices(price), predict=predict, on=on or ()))
