"""The tables that set all platforms side by side: the matrix of pairs, and the scores."""

from typing import Any

import pandas as pd

from paradnn.comparison import score
from paradnn.comparison.ranking import dtypes_of
from paradnn.comparison.study import Study
from paradnn.comparison.verdict import Speedup, Verdict, on_variants
from paradnn.text.causes import short_cause
from paradnn.text.wording import faster_or_slower
from paradnn.units import counted, si


def matrix(study: Study) -> list[dict[str, Any]]:
    """A row for each series, with its speed against each column's. Two need no matrix."""
    if not study.pairs or len(study.series) < 3:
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
    ratio = faster_or_slower(speedup.ratio)
    if speedup.verdict in (Verdict.TIE, Verdict.INCONCLUSIVE):
        ratio = f"{speedup.verdict} ({ratio})"
    count = counted(speedup.count, speedup.basis.singular)
    return {"kind": speedup.verdict, "ratio": ratio, "count": f"on {count}"}


def pairs_table(study: Study) -> pd.DataFrame:
    """Every pair, both ways round. `matched` and `geomean` are of their shared variants."""
    rows = []
    for pair in study.pairs:
        for speedup in (pair, pair.reversed()):
            shared = on_variants(study.sides[speedup.baseline], study.sides[speedup.other])
            figures = (shared.count, shared.ratio) if shared else (0, None)
            verdict = str(speedup.verdict), speedup.ratio, str(speedup.basis)
            names = (study.full_names[name] for name in (speedup.other, speedup.baseline))
            rows.append((*names, *figures, *verdict))
    columns = ["platform", "baseline", "matched", "geomean", "verdict", "speedup", "basis"]
    return pd.DataFrame(rows, columns=columns)


def score_table(study: Study) -> dict[str, Any] | None:
    """A column for each series that set out to get a score, and a line for each workload."""
    scored = study.scored
    rungs = [{row["workload"]: row for _, row in best.iterrows()} for best in scored.values()]
    lines = [("score", [_score_cell(best) for best in scored.values()])]
    lines += [(name, [_rung_cell(own.get(name)) for own in rungs]) for name in score.workloads()]
    return {"version": score.VERSION, "platforms": list(scored), "lines": lines} if scored else None


def _score_cell(best: pd.DataFrame) -> tuple[str, str]:
    if not score.is_complete(best):
        return "none", "it lacks some workloads"
    value, low, high = score.mean_rate(best)
    return si(value, "FLOP/s"), f"{si(low)} to {si(high)}" if low and high else ""


def _rung_cell(rung: pd.Series | None) -> tuple[str, str]:
    if rung is None:
        return "", "not finished here"
    setup = [f"batch {rung['batch_size']}", rung["dtype"], short_cause(rung)]
    return si(rung["rate"], "FLOP/s"), ", ".join(
        each for each in setup if isinstance(each, str) and each
    )
