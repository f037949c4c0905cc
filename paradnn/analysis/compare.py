"""Everything that `compare` says about two sides."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pandas as pd

from paradnn.analysis.axes import as_text, axes_of, finished, levels
from paradnn.analysis.gate import regressions
from paradnn.analysis.names import internal_column
from paradnn.analysis.scaling import is_virtual
from paradnn.analysis.sensitivity import sensitivity
from paradnn.analysis.sides import Side
from paradnn.analysis.speedup import SIDES, Comparison, pair, summarise
from paradnn.analysis.tokens import token_speedups
from paradnn.analysis.validity import ASSUMED_NOISE_FLOOR, measured_noise_floor
from paradnn.errors import InputError, suggest
from paradnn.spec.columns import FIELD_SUFFIX
from paradnn.store.platforms import Platform
from paradnn.store.records import describe_differences
from paradnn.units import counted

SECONDS_PER_HOUR = 3600
_MEANS = ("median", "geomean", "geomean_low", "geomean_high", "geomean_per_chip")


def compare_sides(
    baseline: Side,
    other: Side,
    prices: Mapping[str, float],
    notices: list[str],
    ignore: Sequence[str] = (),
) -> tuple[pd.DataFrame, dict[str, Any]]:
    """The variants that finished on both sides, and a summary that is fit for JSON."""
    sides = dict(zip(SIDES, (baseline, other), strict=True))
    ignored = _ignored(ignore, sides)
    labels, tried = (baseline.label, other.label), (baseline.tried, other.tried)
    comparison = pair(baseline.table, other.table, labels, tried, list(ignored))
    pairs = comparison.pairs.reset_index(drop=True)
    pairs = pairs.drop(
        columns=[f"{s}_{name}" for s in SIDES for name in ("status", "detail", "imported")]
    )
    # Speedups in different precisions are different facts. The headline is the commonest one's.
    precisions = _by_precision(pairs)
    headline = next(iter(precisions), None)
    summary = summarise(pairs)
    summary["pooled_geomean"] = summary["geomean"]
    if headline:
        summary |= {
            name: value for name, value in summarise(precisions[headline]).items() if name in _MEANS
        }
    price = {name: prices.get(name, prices.get(s.name)) for name, s in sides.items()}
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
        *_platform_notes(baseline.platform, other.platform),
        *_flagged(pairs),
    ]
    if is_virtual(baseline.table).any() or is_virtual(other.table).any():
        warnings.append(
            "Virtual CPU devices share the same cores: their speedups are no scaling results."
        )
    if pairs.empty:
        warnings.append(
            "No variant finished on both sides. Run the same sweep with the same --seed on both, "
            "pick one dtype and device count for each side with --where, "
            "pair variants that differ in an axis with --ignore, or fill the gaps with --predict."
        )
    return pairs, summary | {
        "lowest": _extreme(pairs, highest=False),
        "highest": _extreme(pairs, highest=True),
        **{name: _side(side, price[name]) for name, side in sides.items()},
        **{f"only_{side}": _tally(comparison.only_on(side)) for side in SIDES},
        "neither": int((statuses != "ok").all(axis=1).sum()),
        "precision": headline,
        "precisions": {
            name: summarise(rows) | {"families": _families(rows)}
            for name, rows in precisions.items()
        },
        # Each family's figures are those of the first precision that has it.
        "families": {
            family: _family(
                next(
                    r[r["family"] == family]
                    for r in precisions.values()
                    if family in set(r["family"])
                )
            )
            for family in pairs["family"].unique()
        },
        "tokens": [
            f"{family}: {line}"
            for family, rows in precisions.get(headline or "", pairs).groupby("family", sort=False)
            for line in token_speedups(rows, labels)
        ],
        "ignored": {axis.removesuffix(FIELD_SUFFIX): values for axis, values in ignored.items()},
        "regressions": [found._asdict() for found in regressions(comparison)],
        "warnings": list(dict.fromkeys(warnings)),
    }


def _ignored(axes: Sequence[str], sides: Mapping[str, Side]) -> dict[str, dict[str, list[Any]]]:
    """Each ignored axis with its values on each side."""
    both = pd.concat([side.table.iloc[:0] for side in sides.values()])
    known = dict.fromkeys(axis for side in sides.values() for axis in axes_of(side.table))
    found = {}
    for given in axes:
        if (axis := internal_column(given, both)) not in known:
            raise InputError(f"--ignore: unknown axis {given!r}. {suggest(given, known)}")
        found[axis] = {
            name: levels(side.table[axis]) if axis in side.table else []
            for name, side in sides.items()
        }
    return found


def _by_precision(pairs: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """The pairs by their two dtypes, the largest group first."""
    here, there = (as_text(pairs[f"{side}_dtype"], "unknown") for side in SIDES)
    names = there.where(here == there, there + " over " + here)
    return dict(sorted(pairs.groupby(names, sort=False), key=lambda group: -len(group[1])))


def _families(pairs: pd.DataFrame) -> dict[str, dict[str, Any]]:
    return {name: summarise(rows) for name, rows in pairs.groupby("family", sort=False)}


def _platform_notes(baseline: Platform | None, other: Platform | None) -> Iterator[str]:
    if baseline and other:
        yield from stack_differences(baseline, other)
    else:
        yield "A table does not say which software made it, so that may differ between the sides."
    for platform in filter(None, (baseline, other)):
        yield from noise_notes(platform)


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
        "hardware": next(iter(table["hardware"].dropna()), None),
        **{n: table[n].dropna().unique().tolist() for n in ("dtype", "devices", "chips")},
        "finished": len(done),
        "failed": len(table) - len(done),
        "noise_floor": _plain(table["noise_floor"].max()),
        "best_flops_per_second": _plain(done["flops_per_second"].max()),
        "best_utilization": _plain(done["utilization"].max()),
        "price_per_hour": price,
    }


def setup_differences(comparison: Comparison) -> Iterator[str]:
    """The precisions and chips and formulations in which the pairs differ, and unequal models."""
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
    yield from model_differences(comparison)


def model_differences(comparison: Comparison) -> Iterator[str]:
    """Where the two sides did not run the same program."""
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
    yield from _formulation_differences(comparison)


def _formulation_differences(comparison: Comparison) -> Iterator[str]:
    """An imported row does not say how its step was computed."""
    pairs = comparison.pairs
    pairs = pairs[~(pairs["baseline_imported"].astype(bool) | pairs["other_imported"].astype(bool))]
    texts = [as_text(pairs[f"{side}_formulations"]) for side in SIDES]
    here, there = (
        [set(names.split(";")) - {""} for names in side[texts[0] != texts[1]]] for side in texts
    )
    if unlike := [(a, b) for a, b in zip(here, there, strict=True) if a != b]:
        only = (
            (comparison.baseline, {name for a, b in unlike for name in a - b}),
            (comparison.other, {name for a, b in unlike for name in b - a}),
        )
        parts = [f"only {side} used {', '.join(sorted(names))}" for side, names in only if names]
        yield (
            f"In {counted(len(unlike), 'pair')} the formulations differ: {'; '.join(parts)}. "
            "With --no-formulations, both sides run the same program."
        )


def import_note(platform: Platform) -> str:
    if platform.header.caveat:
        return f"The imported results of {platform.name}: {platform.header.caveat}."
    return (
        f"The imported results of {platform.name} do not say which software and timing method "
        "made them, so either may differ between the sides."
    )


def stack_differences(baseline: Platform, other: Platform) -> Iterator[str]:
    """Differences in software and in timing method, which a speedup mixes with the hardware's."""
    if imported := [side for side in (baseline, other) if side.header.imported_from]:
        yield from dict.fromkeys(map(import_note, imported))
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
    elif measured_noise_floor(platform) is None:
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
