"""`report`."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from paradnn.api.common import Runs, listed, open_runs
from paradnn.api.sides import check_prices
from paradnn.estimation.question import Question
from paradnn.hardware.chip_names import find_chips
from paradnn.reporting.inline import ReportPath
from paradnn.reporting.page import write_report
from paradnn.spec.sweep import SweepLike
from paradnn.table.rows import to_table
from paradnn.workers.cpu_tasks import open_sweep


def report(
    *runs: Runs,
    out: str | os.PathLike[str] = "report",
    prices: Mapping[str, float] | None = None,
    predict: SweepLike | None = None,
    on: str | Iterable[str] = (),
) -> Path:
    """Write `out/index.html`, with a summary and the figures beside it, and return its path.

    A notebook shows that path as the page. `prices` are dollars per hour, by platform name.
    `predict` is a sweep whose predictions fill the gaps in the heat maps and winner maps.
    `on` names chips whose estimates get a figure of their own.
    """
    results = open_runs(runs)
    checked = check_prices(prices, [platform.name for platform in results.platforms])
    chips, predicted, notes = find_chips(listed(on)), None, list[str]()
    if predict is not None:
        from paradnn.api.candidates import Candidates

        candidates = Candidates(results, to_table(results.platforms), [], {})
        predicted, notes = candidates.predict(Question(list(open_sweep(predict))))
    return ReportPath(write_report(results, Path(out), checked, predicted, notes, chips))
