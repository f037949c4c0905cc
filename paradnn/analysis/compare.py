"""Everything that `compare` says about two sides."""

from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from paradnn.analysis.axes import axes_of, finished
from paradnn.analysis.scaling import is_virtual
from paradnn.analysis.sensitivity import sensitivity
from paradnn.analysis.sides import Side
from paradnn.analysis.speedup import SIDES, Comparison, pair, summarise
from paradnn.analysis.validity import ASSUMED_NOISE_FLOOR, FEWEST_REFERENCES
from paradnn.store.platforms import Platform
from paradnn.store.records import describe_differences
from paradnn.units import counted

SECONDS_PER_HOUR = 3600


def compare_sides(
    baseline: Side, other: Side, prices: Mapping[str, float], notices: list[str]
) -> tuple[pd.DataFrame, dict[str, Any]]:
    """The variants that finished on both sides, and a summary that is fit for JSON."""
    sides = dict(zip(SIDES, (baseline, other), strict=True))
    comparison = pair(baseline.table, other.table, (baseline.label, other.label))
    pairs = comparison.pairs.reset_index(drop=True)
    pairs = pairs.drop(columns=[f"{s}_{name}" for s in SIDES for name in ("status", "detail")])
    summary = summarise(pairs)
    price = {name: prices.get(name, prices.get(s.platform.name)) for name, s in sides.items()}
    for name, per_hour in price.items():
        if per_hour:
            rate = pairs[f"{name}_examples_per_second"]
            pairs[f"{name}_examples_per_dollar"] = rate * SECONDS_PER_HOUR / per_hour
    priced = price["baseline"] and price["other"] and len(pairs)
    summary["geomean_per_dollar"] = (
        summary["geomean"] * price["baseline"] / price["other"] if priced else None
    )
    statuses = comparison.rows[[f"{side}_status" for side in SIDES]]
    warnings = [
        *notices,
        *setup_differences(comparison),
        *stack_differences(baseline.platform, other.platform),
        *(note for side in sides.values() for note in noise_notes(side.platform)),
        *_flagged(pairs),
    ]
    if is_virtual(baseline.table).any() or is_virtual(other.table).any():
        warnings.append(
            "Virtual CPU devices share the same cores: their speedups are no scaling results."
        )
    if pairs.empty:
        warnings.append(
            "No variant finished on both sides. Run the same sweep with the same --seed on both, "
            "or pick one dtype and device count for each side with --where."
        )
    return pairs, summary | {
        "lowest": _extreme(pairs, highest=False),
        "highest": _extreme(pairs, highest=True),
        **{name: _side(side, price[name]) for name, side in sides.items()},
        **{f"only_{side}": _tally(comparison.only_on(side)) for side in SIDES},
        "neither": int((statuses != "ok").all(axis=1).sum()),
        "families": {name: _family(rows) for name, rows in pairs.groupby("family", sort=False)},
        "warnings": list(dict.fromkeys(warnings)),
    }


def _plain(value: Any) -> Any:
    return None if pd.isna(value) else value.item() if hasattr(value, "item") else value


def _tally(statuses: pd.Series) -> dict[str, Any]:
    return {"count": len(statuses), "why": {s: int(n) for s, n in statuses.value_counts().items()}}


def _extreme(pairs: pd.DataFrame, highest: bool) -> dict[str, Any] | None:
    if pairs.empty:
        return None
    row = pairs.loc[[pairs["speedup"].idxmax() if highest else pairs["speedup"].idxmin()]]
    return {name: _plain(row[name].iloc[0]) for name in ("family", *axes_of(row), "speedup")}


def _family(pairs: pd.DataFrame) -> dict[str, Any]:
    weights = sensitivity(pairs, "speedup")
    return summarise(pairs) | {
        "sensitivity": dict(zip(weights["term"], map(float, weights["weight"]), strict=True))
    }


def _side(side: Side, price: float | None) -> dict[str, Any]:
    table, done = side.table, finished(side.table)
    return {
        "name": side.label,
        "hardware": side.platform.header.device.kind,
        **{n: table[n].dropna().unique().tolist() for n in ("dtype", "devices", "chips")},
        "finished": len(done),
        "failed": len(table) - len(done),
        "noise_floor": _plain(table["noise_floor"].max()),
        "best_flops_per_second": _plain(done["flops_per_second"].max()),
        "best_utilization": _plain(done["utilization"].max()),
        "price_per_hour": price,
    }


def setup_differences(comparison: Comparison) -> Iterator[str]:
    """The precisions and chip counts in which the paired variants differ, and unequal models."""
    pairs = comparison.pairs
    differs = [
        (pairs[f"baseline_{n}"] != pairs[f"other_{n}"])
        & pairs[[f"baseline_{n}", f"other_{n}"]].notna().all(axis=1)
        for n in ("params", "flops")
    ]
    if unequal := int((differs[0] | differs[1]).sum()):
        yield (
            f"In {counted(unequal, 'pair')} the parameter or FLOP counts differ: "
            "one name stands for two models."
        )
    for column, noun in (("dtype", "precision"), ("chips", "number of chips")):
        here, there = (
            comparison.pairs[f"{side}_{column}"].map(
                lambda v: "unknown" if pd.isna(v) else f"{v:g}" if isinstance(v, float) else v
            )
            for side in SIDES
        )
        unlike = (here != there) | (here == "unknown")
        if unlike.any():
            known = "unknown" not in {*here[unlike], *there[unlike]}
            yield (
                f"The {noun} {'differs' if known else 'may differ'}: "
                f"{' or '.join(here[unlike].unique())} on {comparison.baseline}, "
                f"{' or '.join(there[unlike].unique())} on {comparison.other}."
            )


def stack_differences(baseline: Platform, other: Platform) -> Iterator[str]:
    """Differences in software and in timing method, which a speedup mixes with the hardware's."""
    if imported := [side.name for side in (baseline, other) if side.header.imported_from]:
        for name in dict.fromkeys(imported):
            yield (
                f"The imported results of {name} do not say which software and timing method "
                "made them, so either may differ between the sides."
            )
        return
    here, there = baseline.header, other.header
    differences = here.differences(there)
    if method := differences.pop("timing method", None):
        yield (
            f"{baseline.name} and {other.name} were timed by different methods ({method[0]} and "
            f"{method[1]}). Measure both with one version of paradnn."
        )
    # A GPU's driver or a CPU's allocator setting has no counterpart on the other kind of device.
    same_kind = here.device.backend == there.device.backend
    software = {
        name: values
        for name, values in differences.items()
        if name not in here.hardware_facts() and (same_kind or None not in values)
    }
    if software:
        changes = describe_differences(software)
        yield f"The software of {baseline.name} and {other.name} differs: {changes}."


def noise_notes(platform: Platform) -> Iterator[str]:
    if platform.header.imported_from:
        yield f"{platform.name} has no known noise floor, so verdicts allow none for it."
    elif len(platform.references) < FEWEST_REFERENCES:
        yield (
            f"The run on {platform.name} was too short to measure its noise floor, "
            f"so verdicts assume ±{ASSUMED_NOISE_FLOOR:.0%}."
        )


def _flagged(pairs: pd.DataFrame) -> Iterator[str]:
    names = pairs["baseline_warnings"].astype(object) + ";" + pairs["other_warnings"].astype(object)
    counts = names.map(lambda text: list(set(text.split(";")) - {""})).explode().value_counts()
    if len(counts):
        listed = ", ".join(f"{name} on {counted(n, 'pair')}" for name, n in counts.items())
        yield f"Some paired measurements carry warnings: {listed}."
