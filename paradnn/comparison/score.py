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
from paradnn.table.axes import finished, geometric_mean, numbers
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
]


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
    table = table[table["variant_id"].isin(rung_ids())]
    rows = (
        {"platform": platform, **best}
        for platform, records in table.groupby("platform", sort=False)
        for best in _best_of_each(records)
    )
    return pd.DataFrame(rows, columns=BEST_COLUMNS)


def _best_of_each(records: pd.DataFrame) -> Iterator[dict[str, Any]]:
    finished_ids = set(finished(records)["variant_id"])
    for name, rungs in workloads().items():
        ids = [rung.id for rung in rungs]
        if finished_ids.isdisjoint(ids):
            continue
        tried = records[records["variant_id"].isin(ids)]
        done = finished(tried)
        # Masked FLOPs count too, unlike in `flops_per_second`, so that all do the same work.
        best = done.iloc[np.argmax(numbers(done["flops"]) / numbers(done["step_seconds"]))]
        yield {column: best.get(column) for column in BEST_COLUMNS[2:]} | {
            "workload": name,
            "rate": best["flops"] / best["step_seconds"],
            "rate_low": best["flops"] / best["step_seconds_high"],
            "rate_high": best["flops"] / best["step_seconds_low"],
            "ended_by": _ended_by(rungs, tried, best),
        }


def _ended_by(rungs: list[Variant], tried: pd.DataFrame, best: pd.Series) -> str:
    """Why the climb in the best rung's dtype and device count went no further."""
    devices = 1 if pd.isna(best["devices"]) else int(best["devices"])
    setups = tried["dtype"].map(str) + tried["devices"].fillna(1).astype(int).map(str)
    outcomes = {
        row.variant_id: row.step_seconds if row.status == "ok" else row.status
        for row in tried[setups == f"{best['dtype']}{devices}"].itertuples()
        # A budget, and not the device, kept such a rung from being tried.
        if not (row.inferred and row.status == "timeout")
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
