"""`paradnn report`."""

import gc
from pathlib import Path
from typing import Annotated

from typer import Option

import paradnn
from paradnn.cli import options

# Records live until the command ends, and by default Python searches them for garbage many times.
OBJECTS_PER_COLLECTION = 100_000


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
    gc.set_threshold(OBJECTS_PER_COLLECTION)
    print(paradnn.report(runs, out=out, prices=options.prices(price), predict=predict, on=on or ()))
