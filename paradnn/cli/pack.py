"""`paradnn pack`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import paradnn


def pack(
    run: Annotated[str, Argument(metavar="RUN", help="The run folder.")],
    out: Annotated[Path | None, Option(metavar="FILE", help="[default: RUN.zip, here]")] = None,
    reference: Annotated[
        bool,
        Option("--reference", help="Check that it is fit to share, and pack only its records."),
    ] = False,
) -> None:
    """Write a run as one zip, which every command takes as a RUN."""
    print(paradnn.pack(run, out=out, reference=reference))
