"""The summary that `compare` returns, as plain values that are fit for JSON."""

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import pandas as pd

from paradnn.comparison.families import RATIOS, strongest_trend, with_ratios
from paradnn.comparison.gate import check_gate
from paradnn.comparison.pairing import WITHIN_NOISE, Comparison
from paradnn.comparison.sensitivity import sensitivity
from paradnn.comparison.sides import SIDES, Side, paired_axes
from paradnn.comparison.verdict import Verdict, judge
from paradnn.spec.axes import Value
from paradnn.spec.columns import FIELD_SUFFIX, public_names
from paradnn.table.axes import axes_of, failed, finished, geometric_mean, levels
from paradnn.table.encoding import plain_rows, plain_values
from paradnn.text.caveats import comparison_caveats
from paradnn.text.comparisons import describe_regression
from paradnn.text.estimates import note_sentences
from paradnn.text.families import trend_sentences
from paradnn.text.speedups import speedup_sentence
from paradnn.text.tokens import token_speedups

if TYPE_CHECKING:
    from paradnn.comparison.filled import FilledSpeedup

_MEANS = ("median", "geomean", "geomean_low", "geomean_high", "geomean_per_chip")


def summarise(
    comparison: Comparison,
    sides: Mapping[str, Side],
    ignore: Sequence[str],
    prices: Mapping[str, float | None],
    notices: list[str],
) -> dict[str, Any]:
    """docs/reference/commands.md has its keys. `sides` and `prices` are by side."""
    baseline, other = sides.values()
    pairs, overall = comparison.pairs, judge(baseline, other, ignore)
    gate = check_gate(comparison, overall, other)
    groups = {_precision_name(*dtypes): rows for dtypes, rows in comparison.by_precision().items()}
    # Speedups in different precisions are different facts. The headline is the commonest one's.
    precision, headline = next(iter(groups.items()), (None, pairs))
    summary = _figures(comparison, pairs)
    summary["pooled_geomean"] = summary["geomean"]
    summary |= {name: _figures(comparison, headline)[name] for name in _MEANS}
    here, there = prices.values()
    per_dollar = summary["geomean"] * here / there if here and there and len(pairs) else None
    # Each family's figures are those of the first precision that has it.
    families = {
        f: rows for group in reversed(groups.values()) for f, rows in group.groupby("family")
    }
    statuses = comparison.rows[[f"{side}_status" for side in SIDES]]
    return summary | {
        "verdict": str(overall.verdict if overall else Verdict.INCONCLUSIVE),
        "speedup": overall and overall.ratio,
        "basis": overall and str(overall.basis),
        "finding": overall and speedup_sentence(overall),
        "geomean_per_dollar": per_dollar,
        "lowest": _extreme(pairs.nsmallest(1, "speedup")),
        "highest": _extreme(pairs.nlargest(1, "speedup")),
        **{name: _side(side, prices[name]) for name, side in sides.items()},
        **{f"only_{side}": _tally(comparison.only_on(side)) for side in SIDES},
        "neither": int((statuses != "ok").all(axis=1).sum()),
        "precision": precision,
        "precisions": {name: _precision(comparison, rows) for name, rows in groups.items()},
        "families": {
            name: _family(comparison, families[name]) for name in pairs["family"].unique()
        },
        "tokens": [
            f"{family}: {line}"
            for family, rows in headline.groupby("family", sort=False)
            for line in token_speedups(rows, (baseline.name, other.name))
        ],
        "ignored": {axis.removesuffix(FIELD_SUFFIX): _values(axis, sides) for axis in ignore},
        **(_two_families(headline, sides, ignore) if "family" in ignore else {}),
        "gate": str(gate.outcome),
        "regressions": list(map(describe_regression, gate.regressions)),
        "warnings": list(
            dict.fromkeys([*notices, *comparison_caveats(comparison, baseline, other)])
        ),
    }


def _two_families(
    pairs: pd.DataFrame, sides: Mapping[str, Side], ignore: Sequence[str]
) -> dict[str, Any]:
    ratios = with_ratios(pairs)[list(RATIOS)]
    found: dict[str, Any] = {
        name: geometric_mean(own) if len(own := ratios[name].dropna()) else None for name in RATIOS
    }
    found["trend"] = []
    if len(pairs) and (trend := strongest_trend(pairs, paired_axes([*sides.values()], ignore))):
        baseline, other = (trend.pairs[f"{side}_family"].iloc[0] for side in SIDES)
        names = (baseline, other) if baseline != other else ("the baseline", "the other")
        found["trend"] = [
            f"The speedup moves most with {trend.axis.removesuffix(FIELD_SUFFIX)}.",
            *trend_sentences(trend, *names),
        ]
    return found


def summarise_filled(filled: "FilledSpeedup") -> dict[str, Any]:
    rows, factor = filled.variants, math.exp(filled.margin)
    figures = {
        "geomean": filled.geomean,
        "geomean_low": filled.geomean / factor,
        "geomean_high": filled.geomean * factor,
        "prediction_error": math.expm1(filled.prediction_margin),
    }
    return {
        "matched": len(rows),
        **{f"predicted_on_{side}": int((rows["predicted"] == side).sum()) for side in SIDES},
        **(figures if len(rows) else dict.fromkeys(figures)),
        "notes": note_sentences(filled.notes),
        "variants": plain_rows(rows),
    }


def _precision_name(baseline: str, other: str) -> str:
    return other if other == baseline else f"{other} over {baseline}"


def _figures(comparison: Comparison, pairs: pd.DataFrame) -> dict[str, Any]:
    """The statistics of some pairs. What cannot be known is None."""
    figures: dict[str, Any] = {"matched": len(pairs)} | dict.fromkeys(
        ["min", "median", "geomean", "max", *_MEANS]
    )
    if len(pairs):
        speedup = comparison.speedup_of(pairs)
        figures |= {name: float(pairs["speedup"].agg(name)) for name in ("min", "median", "max")}
        figures |= {"geomean": speedup.ratio, "verdict": str(speedup.verdict)}
        figures["geomean_low"], figures["geomean_high"] = speedup.interval or (None, None)
        if pairs["speedup_per_chip"].notna().all():
            figures["geomean_per_chip"] = geometric_mean(pairs["speedup_per_chip"])
    words = ("faster", "slower", WITHIN_NOISE)
    return figures | {
        word.replace(" ", "_"): int((pairs["verdict"] == word).sum()) for word in words
    }


def _precision(comparison: Comparison, pairs: pd.DataFrame) -> dict[str, Any]:
    families = pairs.groupby("family", sort=False)
    return _figures(comparison, pairs) | {
        "families": {name: _figures(comparison, rows) for name, rows in families}
    }


def _family(comparison: Comparison, pairs: pd.DataFrame) -> dict[str, Any]:
    weights = sensitivity(pairs, "speedup")
    return _figures(comparison, pairs) | {
        "sensitivity": public_names(
            dict(zip(weights["term"], weights["weight"].tolist(), strict=True))
        )
    }


def _values(axis: str, sides: Mapping[str, Side]) -> dict[str, list[Value]]:
    return {n: levels(side.table[axis]) if axis in side.table else [] for n, side in sides.items()}


def _tally(statuses: pd.Series) -> dict[str, Any]:
    return {"count": len(statuses), "why": {s: int(n) for s, n in statuses.value_counts().items()}}


def _extreme(row: pd.DataFrame) -> dict[str, Any] | None:
    rows = plain_rows(row[["family", *axes_of(row), "speedup"]])
    return public_names(rows[0]) if rows else None


def _side(side: Side, price: float | None) -> dict[str, Any]:
    table, done = side.table, finished(side.table)
    floor, rate, utilization = plain_values(
        table[["noise_floor", "flops_per_second", "utilization"]].astype(float).max()
    )
    return {
        "name": side.name,
        "hardware": next(iter(table["hardware"].dropna()), None),
        **{n: table[n].dropna().unique().tolist() for n in ("dtype", "devices", "chips")},
        "finished": len(done),
        "failed": len(failed(table)),
        "noise_floor": floor,
        "best_flops_per_second": rate,
        "best_utilization": utilization,
        "price_per_hour": price,
    }
