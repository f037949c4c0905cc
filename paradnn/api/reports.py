"""`report`."""

import os
from collections.abc import Mapping
from pathlib import Path

from paradnn.analysis.sides import check_prices
from paradnn.api.common import Runs, open_runs
from paradnn.reporting.page import write_report


def report(
    *runs: Runs, out: str | os.PathLike[str] = "report", prices: Mapping[str, float] | None = None
) -> Path:
    """Write `out/index.html`, with a summary and the figures beside it, and return its path.

    Speedups are over the first platform. `prices` are dollars per hour, by platform name.
    """
    results = open_runs(runs)
    checked = check_prices(prices, [platform.name for platform in results.platforms])
    return write_report(results, Path(out), checked)
