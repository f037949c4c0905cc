"""`paradnn.score`."""

import pandas as pd

from paradnn.api.common import Runs, open_runs
from paradnn.comparison.score import score_columns
from paradnn.comparison.sides import Side
from paradnn.comparison.study import Study
from paradnn.comparison.verdict import Speedup, judge
from paradnn.table.encoding import plain_rows
from paradnn.text.caveats import stack_differences
from paradnn.text.scores import score_caveats, score_summary
from paradnn.text.speedups import setups_of, speedup_sentence
from paradnn.text.standing import health_sentences, standing_sentences


def score(*runs: Runs) -> pd.DataFrame:
    """Each platform's score on the `core` suite, in FLOP/s, with its interval and sub-scores.

    A platform that lacks a workload has none. `speedup` and `verdict` are those of `compare`.
    `attrs["workloads"]` lists each workload's best rung. `attrs["notes"]` has the verdicts and
    their caveats in words, or how a single platform stands among the reference runs.
    `attrs["summary"]` is the ranked table that the command prints.
    """
    results = open_runs(runs)
    platforms, study = results.platforms, Study(results, {})
    table = study.table.assign(platform=study.table["platform"].map(study.full_names))
    sides = [Side(p.name, table[table["platform"] == p.name], platform=p) for p in platforms]
    # The first with the most workloads.
    baseline = max(sides, key=lambda side: len(side.best_rungs))
    rows, notes = [], []
    for platform, side in zip(platforms, sides, strict=True):
        best = side.best_rungs
        speedup = judge(baseline, side) if len(best) and side is not baseline else None
        shared = int(best["workload"].isin(baseline.best_rungs["workload"]).sum())
        detail = " ".join(score_caveats(platform, best)) or None
        row = {"platform": side.name, **score_columns(best), **_speedup_columns(speedup, shared)}
        rows.append(row | {"detail": detail})
        if speedup and baseline.platform:
            notes += [speedup_sentence(speedup), *stack_differences(baseline.platform, platform)]
    if len(sides) == 1 and len(baseline.best_rungs):
        notes = [*standing_sentences(study.placement), *health_sentences(study.placement)]
    scored = pd.DataFrame(rows)
    figures = [column for column in scored if column.startswith(("score", "speedup"))]
    scored = scored.astype(dict.fromkeys(figures, float) | {"shared_workloads": "Int64"})
    workloads = [row for side in sides for row in plain_rows(side.best_rungs)]
    scored.attrs |= {"workloads": workloads, "notes": list(dict.fromkeys(notes))}
    scored.attrs["summary"] = score_summary(study)
    return scored


def _speedup_columns(speedup: Speedup | None, shared_workloads: int) -> dict[str, object]:
    low, high = (speedup and speedup.interval) or (None, None)
    return {
        "baseline": speedup and speedup.baseline,
        "shared_workloads": speedup and shared_workloads,
        "speedup": speedup and speedup.ratio,
        "speedup_low": low,
        "speedup_high": high,
        "setups": speedup and setups_of(speedup),
        "verdict": speedup and str(speedup.verdict),
        "basis": speedup and str(speedup.basis),
    }
