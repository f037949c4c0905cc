"""`paradnn submit`."""

from pathlib import Path
from typing import Annotated

from typer import Option

import paradnn
from paradnn.cli import options


def submit(
    *,
    sweep: options.OptionalSweep = None,
    model: options.Model = None,
    axis: options.Axes = None,
    to: Annotated[
        list[str],
        Option(
            metavar="PLACE",
            help="notebook, kaggle:t4, kaggle:tpu, or colab:CHIP such as colab:T4. Repeatable.",
        ),
    ],
    out: Annotated[
        Path | None,
        Option(metavar="RUN", help="The run folder, or the notebook.  [default: results/SWEEP]"),
    ] = None,
    budget: Annotated[
        str | None, Option(metavar="TIME", help="The most that each machine measures for.")
    ] = None,
) -> None:
    """Run a sweep on Kaggle or Colab, and bring back the results. The same command resumes."""
    path = paradnn.submit(
        sweep, model=model, axes=options.axes(axis), to=to, out=out, budget=budget
    )
    if path.suffix == ".ipynb":
        print(
            f"Wrote {path}. Upload it to Colab or Kaggle, choose an accelerator and run all cells."
        )
    else:
        print(f"Results: {path.parents[1]}\nReport:  {path}")
