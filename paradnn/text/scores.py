"""What `score` prints, and what qualifies a score."""

from collections.abc import Iterator

import pandas as pd

from paradnn.comparison import score
from paradnn.comparison.score import SUITE
from paradnn.comparison.study import Study
from paradnn.spec.ladder import End
from paradnn.store.platforms import Platform
from paradnn.table.warnings import WarningName, is_virtual, warned
from paradnn.text.commands import RUN_SUITE
from paradnn.text.overview import overview, plain_overview
from paradnn.text.wording import aligned
from paradnn.units import si


def score_summary(study: Study) -> str:
    """The report's first screen, with the rates behind it."""
    rungs = study.scored
    more = []
    if len(study.platforms) > 1 and rungs:
        columns = [["workload", *score.workloads()]]
        for name, best in rungs.items():
            rates = best.set_index("workload")["rate"].reindex(list(score.workloads()))
            columns.append([name, *(si(rate, "FLOP/s") if rate > 0 else "" for rate in rates)])
        more.append(aligned(columns))
    elif rungs:
        parts = score.score_columns(next(iter(rungs.values())))
        known = [
            f"{name} {si(rate)}" for name in score.groups() if (rate := parts[f"score_{name}"])
        ]
        more += [f"Sub-scores in FLOP/s: {', '.join(known)}"] if known else []
    lacking = (
        f"{platform.name} has no score. {reason}"
        for platform in study.platforms
        if (reason := _why_no_score(platform, score.best_rungs(study.platform_rows(platform))))
    )
    return plain_overview(overview(study), [*more, "\n".join(lacking)])


def _why_no_score(platform: Platform, best: pd.DataFrame) -> str | None:
    if score.is_complete(best):
        return None
    if not any(header.sweep == SUITE for header in platform.headers):
        return f"It has not run {SUITE}."
    missing = [name for name in score.workloads() if name not in set(best["workload"])]
    return f"It lacks {', '.join(missing)}."


def score_caveats(platform: Platform, best: pd.DataFrame) -> Iterator[str]:
    """For the column `detail`."""
    if not score.is_attempted(platform, best):
        yield f"There is no score. To get one, run this on that machine: {RUN_SUITE}"
        return
    if reason := _why_no_score(platform, best):
        yield f"There is no score. {reason}"
    if rising := best.loc[best["ended_by"] == score.UNFINISHED, "workload"].tolist():
        yield f"The batch-size search is unfinished on {', '.join(rising)}, so it may be too low."
    if broken := best.loc[best["ended_by"] == End.FAILURE.value, "workload"].tolist():
        yield f"The larger batches failed on {', '.join(broken)}, so it may be too low."
    if is_virtual(best).any():
        yield "Its devices were virtual and shared one CPU, which slows them."
    if names := best.loc[warned(best["warnings"], WarningName.NON_FINITE), "workload"].tolist():
        yield f"The values overflowed on {', '.join(names)}, which can change the speed."
