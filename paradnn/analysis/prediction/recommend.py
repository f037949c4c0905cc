"""Ranking platforms for a model, from its predictions at several batch sizes."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from paradnn.analysis.axes import finished, numbers
from paradnn.analysis.compare import SECONDS_PER_HOUR
from paradnn.analysis.prediction.step_time import FEWEST_RECORDS, conformal_bound

GOALS = {
    "throughput": "examples_per_second",
    "cost": "examples_per_dollar",
    "energy": "examples_per_joule",
}
EFFICIENT_SHARE = 0.9
COLUMNS = [
    *("model", "rank", "platform", "dtype", "devices", "batch_size"),
    *("examples_per_second", "examples_per_dollar", "examples_per_joule", "low", "high"),
    *("efficient_batch", "largest_batch", "extrapolated", "tied_with", "detail"),
]


def rank_platforms(
    predicted: pd.DataFrame, measured: pd.DataFrame, goal: str, prices: Mapping[str, float]
) -> pd.DataFrame:
    """`predicted` also has `model`, a name without the batch size, and `asked`, which marks the
    batch sizes that the ranking may use. `low` and `high` are the 90% interval of the goal."""
    tables = []
    for model, rows in predicted.groupby("model", sort=False):
        entries = [
            _entry(mine, measured[measured["platform"] == platform], goal, prices.get(platform))
            | {"model": model, "platform": platform}
            for platform, mine in rows.groupby("platform", sort=False)
        ]
        table = pd.DataFrame(entries, columns=COLUMNS).astype(
            {GOALS[goal]: float, "low": float, "high": float}
        )
        table = table.sort_values(GOALS[goal], ascending=False, ignore_index=True)
        ranked = table[table[GOALS[goal]].notna()]
        table["rank"] = pd.Series(ranked.index + 1, index=ranked.index, dtype="Int64")
        table["tied_with"] = [
            "; ".join(
                ranked.loc[
                    (ranked["low"] <= row.high)
                    & (ranked["high"] >= row.low)
                    & (ranked.index != row.Index),
                    "platform",
                ]
            )
            for row in table.itertuples()
        ]
        tables.append(table)
    counts = ("devices", "batch_size", "efficient_batch", "largest_batch")
    return pd.concat(tables, ignore_index=True).astype(dict.fromkeys(counts, "Int64"))


def _entry(
    rows: pd.DataFrame, records: pd.DataFrame, goal: str, price: float | None
) -> dict[str, Any]:
    if rows["step_seconds"].isna().all():
        return {"detail": "too few measurements"}
    fitting = rows[rows["fits"].fillna(True).astype(bool) & rows["step_seconds"].notna()]
    entry: dict[str, Any] = {}
    if len(fitting):
        rates = fitting["examples_per_second"]
        entry["efficient_batch"] = fitting.loc[
            rates >= EFFICIENT_SHARE * rates.max(), "batch_size"
        ].min()
        entry["largest_batch"] = fitting.loc[fitting["fits"].notna(), "batch_size"].max()
    asked = fitting[fitting["asked"]]
    if asked.empty:
        return entry | {"detail": "does not fit"}
    best = asked.loc[asked["examples_per_second"].idxmax()]
    rate, reach = (
        best["examples_per_second"],
        np.log(best["step_seconds_high"] / best["step_seconds"]),
    )
    entry |= {
        name: best[name]
        for name in ("dtype", "devices", "batch_size", "extrapolated", "examples_per_second")
    }
    if price:
        entry["examples_per_dollar"] = rate * SECONDS_PER_HOUR / price
    if power := _power(records, best["flops"] / best["step_seconds"]):
        entry["examples_per_joule"] = rate / power[0]
        reach = np.hypot(reach, power[1]) if goal == "energy" else reach
    if (value := entry.get(GOALS[goal])) is None:
        return entry | {
            "detail": "no price was given" if goal == "cost" else "its power was not measured"
        }
    return entry | {"low": value * np.exp(-reach), "high": value * np.exp(reach)}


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
