"""Results in the units of people who train and serve language models."""

from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from paradnn.comparison.sides import SIDES
from paradnn.spec.families import FAMILIES
from paradnn.spec.open_models import SHAPE_AXES, open_model_name
from paradnn.table.axes import describe_row, geometric_mean, varying_axes
from paradnn.text.wording import percent, times
from paradnn.units import counted, duration, si

MODE_NAMES = {"train": "training", "infer": "prefill", "decode": "decoding"}
LATENCIES = {
    "time_to_first_token": "to the first token",
    "time_per_output_token": "per output token",
}


def model_names(table: pd.DataFrame) -> pd.Series:
    """For each row of `llm`, the open model that has its shape, if one has."""
    names = pd.Series(None, index=table.index, dtype=object)
    if FAMILIES["llm"].required <= set(table.columns):
        rows = table[table["family"] == "llm"]
        names[rows.index] = [_open_model(row) for row in rows.to_dict("records")]
    return names


def _open_model(row: Mapping[str, Any]) -> str | None:
    axes = {name: row[name] for name in FAMILIES["llm"].axes if pd.notna(row.get(name))}
    is_llm = row["family"] == "llm" and FAMILIES["llm"].required <= axes.keys()
    return open_model_name(axes) if is_llm else None


def describe_model(row: pd.Series, among: pd.DataFrame, without: tuple[str, ...] = ()) -> str:
    """`llama-3-8b, length 512`: its name if it has one, and what else sets it apart."""
    name = _open_model(row.to_dict())
    axes = [a for a in varying_axes(among) if a not in without and not (name and a in SHAPE_AXES)]
    return ", ".join(filter(None, [name, describe_row(row, axes)]))


def serving_rows(table: pd.DataFrame) -> pd.DataFrame:
    """Those of families that are served token by token, in any mode."""
    served = table.loc[table[list(LATENCIES)].notna().any(axis="columns"), "family"]
    is_served = table["family"].isin(served) | (table["family"] == "llm")
    return table[is_served & table["tokens_per_second"].notna()]


def token_findings(members: pd.DataFrame) -> Iterator[str]:
    """The best throughput and latency in each mode, among one family's variants on one platform."""
    for mode, rows in serving_rows(members).groupby("mode", sort=False):
        best = rows.loc[rows["tokens_per_second"].idxmax()]
        text = f"{MODE_NAMES[mode].capitalize()} reaches {si(best['tokens_per_second'])} tokens/s"
        text += _where(best, rows)
        if mode == "decode" and pd.notna(best["bandwidth_utilization"]):
            text += f", at {percent(best['bandwidth_utilization'])} of the bandwidth"
        for column, words in LATENCIES.items():
            if rows[column].notna().any():
                quickest = rows.loc[rows[column].idxmin()]
                text += f", with {duration(best[column])} {words}"
                if quickest.name != best.name:
                    least = f"{duration(quickest[column])}{_where(quickest, rows)}"
                    text += f". The shortest such time is {least}"
        yield f"{text}."


def token_speedups(pairs: pd.DataFrame, names: tuple[str, str]) -> Iterator[str]:
    """For each mode of one served family, both sides' figures on their most productive pair."""
    latencies = [f"{side}_{column}" for side in SIDES for column in LATENCIES]
    if pairs[latencies].isna().all(axis=None) or "mode" not in pairs:
        return
    rates = [f"{side}_tokens_per_second" for side in SIDES]
    for mode, rows in pairs.dropna(subset=rates).groupby("mode", sort=False):
        best = rows.loc[rows[rates].prod(axis="columns").idxmax()]
        figures = []
        for side, name in zip(SIDES, names, strict=True):
            waits = ((best[f"{side}_{column}"], words) for column, words in LATENCIES.items())
            wait = "".join(f" and {duration(s)} {words}" for s, words in waits if pd.notna(s))
            figures.append(f"{si(best[f'{side}_tokens_per_second'])} tokens/s{wait} on {name}")
        yield (
            f"In {MODE_NAMES[mode]} the speedup is {times(geometric_mean(rows['speedup']))}, on "
            f"{counted(len(rows), 'variant')}. The best variant that both finished"
            f"{_where(best, rows)} has {figures[1]}, against {figures[0]}."
        )


def _where(row: pd.Series, among: pd.DataFrame) -> str:
    return f" ({described})" if (described := describe_model(row, among)) else ""
