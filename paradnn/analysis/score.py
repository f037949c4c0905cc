"""The score: the geometric mean of the best rate on each workload of `core`."""

from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from paradnn.analysis.axes import as_text, finished, numbers
from paradnn.analysis.speedup import geometric_mean
from paradnn.analysis.wording import against
from paradnn.resources import shipped_sweeps
from paradnn.spec.ladder import End, climb
from paradnn.spec.sweep import read_sweep
from paradnn.spec.validity import why_invalid
from paradnn.spec.variant import Variant
from paradnn.store.platforms import Platform
from paradnn.units import si

SUITE = "core"
# Scores are always worked out anew from the records, so two of them never differ in version.
VERSION = 1
UNFINISHED = "unfinished"
_SPEEDUP_COLUMNS = ("speedup", "speedup_low", "speedup_high")
_BEST_COLUMNS = [
    *("platform", "workload", "family", "mode", "batch_size", "dtype", "devices", "chips"),
    *("rate", "rate_low", "rate_high", "utilization", "bound", "ended_by", "noise_floor"),
    "warnings",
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
    return pd.DataFrame(rows, columns=_BEST_COLUMNS)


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
        yield {column: best.get(column) for column in _BEST_COLUMNS[2:]} | {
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


def setups(ours: pd.DataFrame, theirs: pd.DataFrame) -> str:
    """The precisions behind a ratio, and the chip counts if they differ."""
    dtypes = (" or ".join(as_text(side["dtype"], "unknown").unique()) for side in (ours, theirs))
    here, there = (
        " or ".join(f"{n:g}" for n in s["chips"].dropna().unique()) for s in (ours, theirs)
    )
    if here and there and here != there:
        return f"{against(*dtypes)}, {here} {'chip' if here == '1' else 'chips'} against {there}"
    return against(*dtypes)


def mean_rate(best: pd.DataFrame) -> Interval:
    """Of some workloads of one platform.

    Their own errors are independent, and shrink in the mean. The noise floor is the machine's
    drift, which they share, so it counts in full.
    """
    mean = geometric_mean(numbers(best["rate"]))
    own = np.log(numbers(best["rate_high"]) / numbers(best["rate_low"])) / 2
    if np.isnan(own).any():
        return Interval(mean, None, None)
    floor = np.nan_to_num(numbers(best["noise_floor"])).max()
    factor = float(np.exp(np.hypot(np.linalg.norm(own) / len(own), np.log1p(floor))))
    return Interval(mean, mean / factor, mean * factor)


def speedup(baseline: pd.DataFrame, other: pd.DataFrame) -> Interval:
    """The other's mean rate over the baseline's. Both have the same workloads."""
    here, there = mean_rate(baseline), mean_rate(other)
    ratio = there.value / here.value
    reaches = [np.log(side.high / side.value) for side in (here, there) if side.high]
    if not reaches:
        return Interval(ratio, None, None)
    factor = float(np.exp(np.linalg.norm(reaches)))
    return Interval(ratio, ratio / factor, ratio * factor)


def is_attempted(platform: Platform, best: pd.DataFrame) -> bool:
    """Whether a platform set out to get a score, and has not just met some rungs by chance."""
    has_run_suite = any(header.sweep == SUITE for header in platform.headers)
    return len(best) == len(workloads()) or (has_run_suite and len(best) > 0)


def groups() -> dict[str, list[str]]:
    """The workloads behind each sub-score: those of a family, and then those of a mode."""
    found: dict[str, list[str]] = {}
    for name, (first, *_) in workloads().items():
        found.setdefault(first.family, []).append(name)
    for name, (first, *_) in workloads().items():
        found.setdefault(first["mode"], []).append(name)
    return found


def scores(best: pd.DataFrame, platforms: list[str]) -> pd.DataFrame:
    """One row for each of `platforms`. The baseline is the first with the most workloads."""
    by_platform = {name: best[best["platform"] == name] for name in platforms}
    baseline = max(platforms, key=lambda name: len(by_platform[name]))
    rows = []
    for name, own in by_platform.items():
        row = {"platform": name, **_score_columns(own)}
        shared = set(own["workload"]) & set(by_platform[baseline]["workload"])
        if shared and name != baseline:
            base, mine = (s[s["workload"].isin(shared)] for s in (by_platform[baseline], own))
            row |= {"baseline": baseline, "shared_workloads": len(shared)}
            row |= dict(zip(_SPEEDUP_COLUMNS, speedup(base, mine), strict=True))
            row["setups"] = setups(mine, base)
        else:
            row |= dict.fromkeys(("baseline", "shared_workloads", *_SPEEDUP_COLUMNS, "setups"))
        rows.append(row | {"detail": " ".join(_caveats(own)) or None})
    table = pd.DataFrame(rows)
    figures = [column for column in table if column.startswith(("score", "speedup"))]
    return table.astype(dict.fromkeys(figures, float) | {"shared_workloads": "Int64"})


def headline(row: Mapping[str, Any]) -> str:
    """A row of `scores` in words."""
    text = ""
    if row["complete"]:
        text = f"The score is {si(row['score'], 'FLOP/s')}"
        if row["score_low"]:
            text += f" (95% interval {si(row['score_low'])} to {si(row['score_high'])})"
        text += f", on version {VERSION} of {SUITE}."
    return " ".join(filter(None, [text, row["detail"]]))


def _score_columns(own: pd.DataFrame) -> dict[str, Any]:
    is_complete = len(own) == len(workloads())
    score, low, high = mean_rate(own) if is_complete else (None, None, None)
    columns = {"score": score, "complete": is_complete, "score_low": low, "score_high": high}
    columns |= {"version": VERSION, "finished_workloads": len(own)}
    for group, names in groups().items():
        members = own[own["workload"].isin(names)]
        columns[f"score_{group}"] = mean_rate(members).value if len(members) == len(names) else None
    return columns


def _caveats(own: pd.DataFrame) -> Iterator[str]:
    if own.empty:
        yield f"No score: it has no workload of {SUITE}. Measure them with `paradnn run {SUITE}`."
    elif missing := [name for name in workloads() if name not in set(own["workload"])]:
        yield f"No score: it lacks {', '.join(missing)}. It is compared on the rest."
    if rising := own.loc[own["ended_by"] == UNFINISHED, "workload"].tolist():
        yield (
            f"The climb is unfinished on {', '.join(rising)}, so its figures may be too low. "
            f"`paradnn run {SUITE}` resumes it, given more time than any --budget that cut it."
        )
    if failed := own.loc[own["ended_by"] == End.FAILURE.value, "workload"].tolist():
        yield (
            f"The higher rungs failed on {', '.join(failed)}, so its figures may be too low. "
            "The report says why, and --retry all tries them again."
        )
    if any("virtual_devices" in warnings for warnings in own["warnings"]):
        yield "Its devices were virtual and shared one CPU, which slows them."
    if overflowed := [row.workload for row in own.itertuples() if "non_finite" in row.warnings]:
        yield f"The values overflowed on {', '.join(overflowed)}, which can change the speed."
