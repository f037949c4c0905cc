"""`report`."""

import os
from collections.abc import Mapping
from pathlib import Path

from paradnn.analysis.sides import check_prices
from paradnn.api.common import Runs, open_runs
from paradnn.reporting.page import write_report
from paradnn.spec.sweep import SweepLike


def report(
    *runs: Runs,
    out: str | os.PathLike[str] = "report",
    prices: Mapping[str, float] | None = None,
    predict: SweepLike | None = None,
) -> Path:
    """Write `out/index.html`, with a summary and the figures beside it, and return its path.

    Speedups are over the first platform. `prices` are dollars per hour, by platform name.
    `predict` is a sweep whose predictions fill the gaps in the heat maps and winner maps.
    """
    results = open_runs(runs)
    checked = check_prices(prices, [platform.name for platform in results.platforms])
    predicted = None
    if predict is not None:
        from paradnn.api.predict import predict_sweep

        predicted = predict_sweep(results, predict)
    return write_report(results, Path(out), checked, predicted)
