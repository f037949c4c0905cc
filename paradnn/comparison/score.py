"""The score: the geometric mean of the best rate on each workload of `core`."""

import math
from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from paradnn.resources import shipped_sweeps
from paradnn.spec.ladder import End, climb
from paradnn.spec.sweep import read_sweep
from paradnn.spec.validity import why_invalid
from paradnn.spec.variant import Variant
from paradnn.store.platforms import Platform
from paradnn.table.axes import geometric_mean, numbers, without_skipped
from paradnn.table.noise import log_noise

SUITE = "core"
# Scores are always worked out anew from the records, so two of them never differ in version.
VERSION = 1
UNFINISHED = "unfinished"
BEST_COLUMNS = [
    *("platform", "workload", "family", "mode", "batch_size", "dtype", "devices", "chips"),
    *("rate", "rate_low", "rate_high", "utilization", "bound", "ended_by", "noise_floor"),
    *("warnings", "step_seconds"),
    *("slowest_kind", "slowest_kind_share", "cause_source", "unexplained_share"),
    *("variant_id", "peak_source", "imported"),
]
_ALSO_READ = ["status", "flops", "step_seconds_low", "step_seconds_high"]


class Interval(NamedTuple):
    """A figure with its 95% interval, which an imported run may lack."""

    value: float
    low: float | None
    high: float | None


@cache
def workloads() -> dict[str, list[Variant]]:
    """The rungs of each workload, by its name."""
    return {str(grid.ladder): list(grid) for grid in read_sweep(shipped_sweeps()[SUITE]).grids}


@cache
def rung_ids() -> frozenset[str]:
    return frozenset(rung.id for rungs in workloads().values() for rung in rungs)


def best_rungs(table: pd.DataFrame) -> pd.DataFrame:
    """One row for each platform and each workload that it finished a rung of."""
    table = without_skipped(table[table["variant_id"].isin(rung_ids())])
    rows = (
        {"platform": platform, **best}
        for platform, records in table.groupby("platform", sort=False)
        for best in _best_of_each(records)
    )
    return pd.DataFrame(rows, columns=BEST_COLUMNS)


def _best_of_each(table: pd.DataFrame) -> Iterator[dict[str, Any]]:
    # There are a few dozen rows, which plain Python searches far faster than pandas.
    records = table.reindex(columns=[*BEST_COLUMNS, *_ALSO_READ]).to_dict("records")
    for name, rungs in workloads().items():
        ids = {rung.id for rung in rungs}
        tried = [row for row in records if row["variant_id"] in ids]
        if not (done := [row for row in tried if row["status"] == "ok"]):
            continue
        # Masked FLOPs count too, unlike in `flops_per_second`, so that all do the same work.
        best = max(done, key=lambda row: row["flops"] / row["step_seconds"])
        yield {column: best[column] for column in BEST_COLUMNS[2:]} | {
            "workload": name,
            "rate": best["flops"] / best["step_seconds"],
            "rate_low": best["flops"] / best["step_seconds_high"],
            "rate_high": best["flops"] / best["step_seconds_low"],
            "ended_by": _ended_by(rungs, tried, best),
        }


def _ended_by(rungs: list[Variant], tried: list[dict[str, Any]], best: dict[str, Any]) -> str:
    """Why the climb in the best rung's dtype and device count went no further."""

    def setup(row: dict[str, Any]) -> tuple[str, int]:
        return str(row["dtype"]), 1 if pd.isna(row["devices"]) else int(row["devices"])

    _, devices = setup(best)
    outcomes = {
        row["variant_id"]: row["step_seconds"] if row["status"] == "ok" else row["status"]
        for row in tried
        if setup(row) == setup(best)
    }
    usable = [rung for rung in rungs if not why_invalid(rung.having(devices=devices), devices)]
    end = climb(usable, lambda rung: outcomes.get(rung.id))
    return end.value if isinstance(end, End) else UNFINISHED


def climbed(best: pd.DataFrame) -> pd.DataFrame:
    """The workloads whose climb came to a proper end."""
    return best[~best["ended_by"].isin([UNFINISHED, End.FAILURE.value])]


def is_complete(best: pd.DataFrame) -> bool:
    """Whether one platform has every workload, and so a score."""
    return len(best) == len(workloads())


def mean_rate(best: pd.DataFrame) -> Interval:
    """Of some workloads of one platform. Imported rates without intervals give none."""
    mean = geometric_mean(numbers(best["rate"]))
    if best["rate_low"].isna().any():
        return Interval(mean, None, None)
    return Interval(mean, mean / math.exp(margin(best)), mean * math.exp(margin(best)))


def margin(best: pd.DataFrame) -> float:
    """Half the width of their mean rate's 95% interval, in logs.

    Their own errors are independent, and shrink in the mean. The noise floor is the machine's
    drift, which they share, so it counts in full.
    """
    own = np.nan_to_num(np.log(numbers(best["rate_high"]) / numbers(best["rate_low"])) / 2)
    return math.hypot(np.linalg.norm(own) / len(own), log_noise(numbers(best["noise_floor"])).max())


def is_attempted(platform: Platform, best: pd.DataFrame) -> bool:
    """Whether a platform set out to get a score, and has not just met some rungs by chance."""
    has_run_suite = any(header.sweep == SUITE for header in platform.headers)
    return is_complete(best) or (has_run_suite and len(best) > 0)


def groups() -> dict[str, list[str]]:
    """The workloads behind each sub-score: those of a family, and then those of a mode."""
    found: dict[str, list[str]] = {}
    for name, (first, *_) in workloads().items():
        found.setdefault(first.family, []).append(name)
    for name, (first, *_) in workloads().items():
        found.setdefault(first["mode"], []).append(name)
    return found


def score_columns(own: pd.DataFrame) -> dict[str, float | bool | None]:
    """One platform's score and sub-scores, from its best rungs."""
    score, low, high = mean_rate(own) if is_complete(own) else (None, None, None)
    columns = {"score": score, "complete": is_complete(own), "score_low": low, "score_high": high}
    columns |= {"version": VERSION, "finished_workloads": len(own)}
    for group, names in groups().items():
        members = own[own["workload"].isin(names)]
        columns[f"score_{group}"] = mean_rate(members).value if len(members) == len(names) else None
    return columns
