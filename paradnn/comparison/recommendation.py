"""Ranking platforms for a model, from its predictions at several batch sizes."""

from enum import StrEnum
from typing import Any

import numpy as np
import pandas as pd

from paradnn.estimation.plans.search import LONGEST_HOURS
from paradnn.estimation.records.conformal import FEWEST_RECORDS, conformal_bound
from paradnn.estimation.workloads import IS_ASKED, setup_labels
from paradnn.table.axes import finished, numbers, usable_predictions

GOALS = {
    "throughput": "examples_per_second",
    "cost": "examples_per_dollar",
    "energy": "examples_per_joule",
}
EFFICIENT_SHARE = 0.9
_ABOUT_THE_STEP = (
    *("tokens_per_second", "basis", "bound", "chips", "memory_bytes"),
    *("step_seconds", "step_seconds_low", "step_seconds_high", "stack", "emulated"),
)
_OF_THE_BEST = ("dtype", "devices", "batch_size", "extrapolated", *_ABOUT_THE_STEP)
COLUMNS = [
    *("model", "rank", "platform", "dtype", "devices", "batch_size"),
    *(f"{rate}{end}" for rate in GOALS.values() for end in ("", "_low", "_high")),
    *("efficient_batch", "largest_batch", "larger_may_fit", "extrapolated", "tied_with", "detail"),
    *_ABOUT_THE_STEP,
]


class Unranked(StrEnum):
    """The values of `detail`: why a platform has no rank."""

    TOO_FEW_RECORDS = "too few measurements"
    NO_ESTIMATE = "cannot be estimated"
    TOO_LARGE = "does not fit"
    BREAKS_LIMIT = "breaks a limit"
    TOO_LONG = f"takes over {LONGEST_HOURS // 24} days"
    INVALID = "invalid on its devices"
    NO_PRICE = "no price was given"
    NO_POWER = "its power was not measured"


def rank_platforms(predicted: pd.DataFrame, measured: pd.DataFrame, goal: str) -> pd.DataFrame:
    """`predicted` also has `model`, a name without the batch size, and marks the batch sizes
    that the ranking may use (`IS_ASKED`) and those whose speed can be trusted (`in_range`)."""
    tables, rate = [], GOALS[goal]
    low, high = f"{rate}_low", f"{rate}_high"
    for model, rows in predicted.groupby("model", sort=False):
        entries = [
            _entry(mine, measured[measured["platform"] == platform], goal)
            | {"model": model, "platform": platform}
            for platform, mine in rows.groupby("platform", sort=False)
        ]
        table = pd.DataFrame(entries, columns=COLUMNS).astype(
            dict.fromkeys((rate, low, high), float)
        )
        table = table.sort_values(rate, ascending=False, ignore_index=True)
        ranked = table[table[rate].notna()]
        table["rank"] = pd.Series(ranked.index + 1, index=ranked.index, dtype="Int64")
        table["tied_with"] = overlapping(table["platform"], table[low], table[high])
        tables.append(table)
    counts = ("devices", "batch_size", "efficient_batch", "largest_batch", "memory_bytes")
    return pd.concat(tables, ignore_index=True).astype(dict.fromkeys(counts, "Int64"))


def overlapping(names: pd.Series, low: pd.Series, high: pd.Series) -> list[str]:
    """For each interval, the names of the others that overlap it."""
    return [
        "; ".join(names[(low <= high[n]) & (high >= low[n]) & (names.index != n)])
        for n in names.index
    ]


def _entry(rows: pd.DataFrame, records: pd.DataFrame, goal: str) -> dict[str, Any]:
    if rows["step_seconds"].isna().all():
        return {"detail": Unranked.TOO_FEW_RECORDS if len(records) else Unranked.NO_ESTIMATE}
    fitting = usable_predictions(rows)
    asked = fitting[fitting[IS_ASKED]]
    if asked.empty:
        valid = rows.loc[rows[IS_ASKED], "step_seconds"].notna().any()
        detail = Unranked.TOO_LARGE if valid else Unranked.INVALID
        return _batch_sizes(rows, fitting) | {"detail": detail}
    by_cost = goal == "cost" and asked["examples_per_dollar"].notna().any()
    best = asked.loc[asked["examples_per_dollar" if by_cost else "examples_per_second"].idxmax()]
    setups = setup_labels(rows)
    is_alike = setups == setups[best.name]
    entry = _batch_sizes(rows[is_alike], fitting[is_alike[fitting.index]])
    entry |= {name: best[name] for name in _OF_THE_BEST}
    rate = best["examples_per_second"]
    margin = np.log(best["step_seconds_high"] / best["step_seconds"])
    rates = {"throughput": (rate, margin)}
    if best["examples_per_dollar"] > 0:
        rates["cost"] = best["examples_per_dollar"], margin
    if power := _power(records, best["flops"] / best["step_seconds"]):
        rates["energy"] = rate / power[0], np.hypot(margin, power[1])
    for name, (value, margin) in rates.items():
        for end, sign in (("", 0), ("_low", -1), ("_high", 1)):
            entry[GOALS[name] + end] = value * np.exp(sign * margin)
    if goal not in rates:
        entry["detail"] = Unranked.NO_PRICE if goal == "cost" else Unranked.NO_POWER
    return entry


def _batch_sizes(rows: pd.DataFrame, fitting: pd.DataFrame) -> dict[str, Any]:
    """Memory is linear in the batch, so it is followed beyond the measured range. Speed is not."""
    timed, sure = fitting[fitting[IS_ASKED] | fitting["in_range"]], fitting[fitting["fits"].notna()]
    rates, entry = timed["examples_per_second"], {}
    if len(timed):
        efficient = timed[rates >= EFFICIENT_SHARE * rates.max()]
        entry["efficient_batch"] = efficient["batch_size"].min()
    if len(sure):
        entry["largest_batch"] = largest = sure["batch_size"].max()
        entry["larger_may_fit"] = bool(rows.loc[rows["batch_size"] > largest, "fits"].isna().all())
    return entry


def _power(records: pd.DataFrame, rate: float) -> tuple[float, float] | None:
    """Watts at a FLOP rate, by a power law within the measured range, and their 90% log error."""
    known = finished(records)
    known = known[(known["mean_watts"] > 0) & (known["flops_per_second"] > 0)]
    if len(known) < FEWEST_RECORDS or not rate > 0:
        return None
    x, y = np.log(numbers(known["flops_per_second"])), np.log(numbers(known["mean_watts"]))
    design = np.column_stack([np.ones(len(x)), x])
    line = np.linalg.lstsq(design, y, rcond=None)[0]
    watts = np.exp(np.clip(line @ (1, np.log(rate)), y.min(), y.max()))
    return float(watts), conformal_bound(np.abs(y - design @ line))
