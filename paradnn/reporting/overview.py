"""The tables that set all platforms side by side: the matrix of pairs, and the scores."""

from typing import Any

from paradnn.analysis import score
from paradnn.analysis.export import plain_rows
from paradnn.analysis.pairs import Pair, dtypes_of
from paradnn.analysis.wording import times
from paradnn.reporting.study import Study
from paradnn.units import si


def matrix(study: Study) -> list[dict[str, Any]]:
    """A row for each series, with its speed as a multiple of each column's."""
    if not study.pairs:
        return []
    pairs = {frozenset((pair.faster, pair.slower)): pair for pair in study.pairs}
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


def _cell(row: str, column: str, pair: Pair | None) -> dict[str, str]:
    if pair is None:
        return {"kind": "none", "ratio": "", "count": "" if row == column else "none shared"}
    is_faster = row == pair.faster
    ratio = times(pair.speedup if is_faster else 1 / pair.speedup)
    if pair.is_tie:
        return {"kind": "tie", "ratio": f"tie ({ratio})", "count": f"on {pair.count:,}"}
    kind = "faster" if is_faster else "slower"
    return {"kind": kind, "ratio": ratio, "count": f"on {pair.count:,}"}


def score_table(study: Study) -> dict[str, Any] | None:
    """A column for each platform that has a workload, the highest score first."""
    best = study.best_rungs
    if best.empty:
        return None
    scored = plain_rows(score.scores(best, best["platform"].unique().tolist()))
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
    setup = filter(None, [f"batch {rung['batch_size']}", rung["dtype"], rung["bound"]])
    return si(rung["rate"], "FLOP/s"), ", ".join(setup)
