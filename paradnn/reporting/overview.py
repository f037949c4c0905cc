"""The tables that set all platforms side by side: the matrix of pairs, and the scores."""

from typing import Any

import pandas as pd

from paradnn.comparison import score
from paradnn.comparison.ranking import dtypes_of
from paradnn.comparison.study import Study
from paradnn.comparison.verdict import Speedup, Verdict, on_variants
from paradnn.table.encoding import plain_rows
from paradnn.text.causes import short_cause
from paradnn.text.scores import score_caveats
from paradnn.text.wording import times
from paradnn.units import counted, si


def matrix(study: Study) -> list[dict[str, Any]]:
    """A row for each series, with its speed as a multiple of each column's."""
    if not study.pairs:
        return []
    pairs = {frozenset((pair.other, pair.baseline)): pair for pair in study.pairs}
    dtypes = dtypes_of(study.table)
    return [
        {
            "name": row,
            "dtype": dtypes[row],
            "cells": [
                _cell(row, column, pairs.get(frozenset((row, column)))) for column in study.series
            ],
        }
        for row in study.series
    ]


def _cell(row: str, column: str, pair: Speedup | None) -> dict[str, str]:
    if pair is None:
        return {"kind": "none", "ratio": "", "count": "" if row == column else "none shared"}
    speedup = pair.over(column)
    ratio = times(speedup.ratio)
    if speedup.verdict in (Verdict.TIE, Verdict.INCONCLUSIVE):
        ratio = f"{speedup.verdict} ({ratio})"
    count = counted(speedup.count, speedup.basis.removesuffix("s"))
    return {"kind": speedup.verdict, "ratio": ratio, "count": f"on {count}"}


def pairs_table(study: Study) -> pd.DataFrame:
    """Every pair, both ways round. `matched` and `geomean` are of their shared variants."""
    rows = []
    for pair in study.pairs:
        for speedup in (pair, pair.reversed()):
            shared = on_variants(study.sides[speedup.baseline], study.sides[speedup.other])
            figures = (shared.count, shared.ratio) if shared else (0, None)
            verdict = str(speedup.verdict), speedup.ratio, str(speedup.basis)
            rows.append((speedup.other, speedup.baseline, *figures, *verdict))
    columns = ["platform", "baseline", "matched", "geomean", "verdict", "speedup", "basis"]
    return pd.DataFrame(rows, columns=columns)


def score_table(study: Study) -> dict[str, Any] | None:
    """A column for each platform that has a workload, the highest score first."""
    best = study.best_rungs
    if best.empty:
        return None
    scored: list[dict[str, Any]] = [
        {"platform": name, "detail": " ".join(score_caveats(own)), **score.score_columns(own)}
        for name, own in best.groupby("platform", sort=False)
    ]
    scored.sort(key=lambda row: -(row["score"] or 0))
    rungs = {(rung["platform"], rung["workload"]): rung for rung in plain_rows(best)}
    lines = [("score", [_score_cell(row) for row in scored])]
    lines += [
        (name, [_rung_cell(rungs.get((row["platform"], name))) for row in scored])
        for name in score.workloads()
    ]
    # With one platform, the verdict has said it.
    notes = [f"{row['platform']}: {row['detail']}" for row in scored if row["detail"]]
    return {
        "version": score.VERSION,
        "platforms": [row["platform"] for row in scored],
        "lines": lines,
        "notes": notes if len(study.platforms) > 1 else [],
    }


def _score_cell(row: dict[str, Any]) -> tuple[str, str]:
    if not row["complete"]:
        return "none", ""
    interval = f"{si(row['score_low'])} to {si(row['score_high'])}" if row["score_low"] else ""
    return si(row["score"], "FLOP/s"), interval


def _rung_cell(rung: dict[str, Any] | None) -> tuple[str, str]:
    if rung is None:
        return "", "not finished here"
    setup = filter(None, [f"batch {rung['batch_size']}", rung["dtype"], short_cause(rung)])
    return si(rung["rate"], "FLOP/s"), ", ".join(setup)
