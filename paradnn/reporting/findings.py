"""What the data says, in plain sentences."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import pandas as pd

from paradnn.analysis.axes import finished, is_numeric, levels
from paradnn.analysis.compare import setup_differences
from paradnn.analysis.scaling import is_virtual
from paradnn.analysis.sensitivity import sensitivity
from paradnn.analysis.speedup import SIDES, Comparison, geometric_mean, summarise
from paradnn.analysis.tokens import describe_model, token_findings, token_speedups
from paradnn.analysis.winners import contest, crossover
from paradnn.analysis.wording import causes, times
from paradnn.reporting.causes import explain_bounds
from paradnn.units import counted, si

_T = TypeVar("_T")
# A weight is worth a sentence from this size on, if its interval also excludes zero.
NOTABLE_WEIGHT = 0.25
_LARGE = {
    "batch_size": "large batches",
    "nodes": "wide layers",
    "layers": "deep models",
    "blocks": "deep models",
    "filters": "many filters",
    "embedding_size": "wide layers",
    "width": "wide layers",
    "length": "long sequences",
    "image_size": "large images",
}


@dataclass(frozen=True)
class Topic:
    title: str
    sentences: list[str]


def findings(
    table: pd.DataFrame,
    comparisons: list[Comparison],
    prices: Mapping[str, float],
    sweeps: Mapping[str, str],
) -> list[Topic]:
    """`table` has a `series` column, and `prices` are per hour, by series.

    `sweeps` names each platform's sweep, for the commands that are suggested.
    """
    topics = [Topic("Overall", list(_winners(table)))] if len(comparisons) > 1 else []
    for comparison in comparisons:
        title = f"{comparison.other} against {comparison.baseline}"
        topics.append(Topic(title, list(_compared(comparison, prices))))
    for name, rows in table.groupby("series", sort=False):
        topics.append(Topic(name, list(_alone(rows, sweeps))))
    return [topic for topic in topics if topic.sentences]


def _winners(table: pd.DataFrame) -> Iterator[str]:
    for family, rows in finished(table[~is_virtual(table)]).groupby("family", sort=False):
        seconds = rows.pivot(index="variant_id", columns="series", values="step_seconds").dropna()
        if len(seconds) and seconds.shape[1] > 1 and (found := contest(rows)):
            first, second = found["winner"], found["runner_up"]
            shared = f"on the {counted(len(seconds), 'variant')} that all of them finished"
            yield (
                f"{family}: {first} is the fastest of {seconds.shape[1]}, "
                f"{times(found['lead'])} as fast as {second}, {shared}."
                if found["clear"]
                else f"{family}: {first} and {second} lead, within the noise, {shared}."
            )


def _compared(comparison: Comparison, prices: Mapping[str, float]) -> Iterator[str]:
    names = (comparison.baseline, comparison.other)
    if comparison.pairs.empty:
        yield "No variant finished on both, so there is no speedup to give."
    for family, pairs in comparison.pairs.groupby("family", sort=False):
        yield f"{family}: {_verdict(comparison, pairs, prices)}"
        yield from (f"{family}: {line}" for line in token_speedups(pairs, names))
        if trends := list(_trends(comparison, pairs)):
            yield f"{family}: {' '.join(trends)}"
    if differences := list(setup_differences(comparison)):
        yield " ".join(differences)
    for side, name, opposite in zip(SIDES, names, reversed(names), strict=True):
        if len(alone := comparison.only_on(side)):
            yield (
                f"{counted(len(alone), 'variant')} finished on {name} alone, and no speedup counts "
                f"them. On {opposite}: {causes(alone.value_counts().to_dict())}."
            )


def _in_order(first: _T, second: _T, keep_order: bool) -> tuple[_T, _T]:
    return (first, second) if keep_order else (second, first)


def _verdict(comparison: Comparison, pairs: pd.DataFrame, prices: Mapping[str, float]) -> str:
    summary = summarise(pairs)
    ahead = summary["geomean"] >= 1
    winner, loser = _in_order(comparison.other, comparison.baseline, ahead)
    won, lost = _in_order(summary["faster"], summary["slower"], ahead)

    def seen_by_winner(ratio: float) -> float:
        return ratio if ahead else 1 / ratio

    lead = seen_by_winner(summary["geomean"])
    text = f"{winner} is {times(lead)} as fast as {loser}"
    if len(pairs) == 1:
        text += " on the one variant that both finished"
        text += "." if won else ", which is within the noise."
    else:
        low, high = sorted(seen_by_winner(summary[f"geomean_{end}"]) for end in ("low", "high"))
        text += f" (geometric mean; 95% interval {times(low)} to {times(high)})"
        text += ", which does not separate them." if low <= 1 or not won else "."
        text += (
            f" Of {counted(len(pairs), 'variant')} it is faster on {won:,} and slower on {lost:,}"
        )
        tied = summary["within_noise"]
        text += f"; {tied:,} {'is' if tied == 1 else 'are'} within the noise." if tied else "."
    per_chip = summary["geomean_per_chip"]
    if per_chip and not np.isclose(per_chip, summary["geomean"]):
        text += f" Per chip it is {times(seen_by_winner(per_chip))} as fast."
    if winner in prices and loser in prices:
        value = lead * prices[loser] / prices[winner]
        cheaper, dearer = _in_order(winner, loser, value >= 1)
        text += (
            f" {cheaper} gives {times(max(value, 1 / value))} the examples per dollar of {dearer}."
        )
    return text


def _notable(weights: pd.DataFrame) -> pd.DataFrame:
    certain = weights["low"] * weights["high"] > 0
    return weights[certain & (weights["weight"].abs() >= NOTABLE_WEIGHT)]


def _subject(axis: str, term: str) -> str:
    if term != axis:
        return f"variants with {term}"
    return f"{_LARGE[axis]} ({axis})" if axis in _LARGE else f"large values of {axis}"


def _sentence(clauses: list[str]) -> str:
    text = "; ".join(clauses)
    return f"{text[0].upper()}{text[1:]}."


def _trends(comparison: Comparison, pairs: pd.DataFrame) -> Iterator[str]:
    weights = _notable(sensitivity(pairs, "speedup"))
    if weights.empty:
        return
    yield _sentence(
        [
            f"{_subject(w.axis, w.term)} favour "
            f"{comparison.other if w.weight > 0 else comparison.baseline}"
            for w in weights.itertuples()
        ]
    )
    numeric = [axis for axis in weights["axis"].unique() if is_numeric(pairs[axis])][:2]
    for axis in numeric:
        # Where the lead never changes on average, it may at one end of the other influential axis.
        scopes = [("On average", pairs)] + [
            (f"At {other} {value}", pairs[pairs[other] == value])
            for other in numeric
            if other != axis
            for value in (levels(pairs[other])[-1], levels(pairs[other])[0])
        ]
        for scope, rows in scopes:
            if change := crossover(rows, axis):
                first, then = _in_order(
                    comparison.baseline, comparison.other, change.other_leads_above
                )
                yield (
                    f"{scope} the lead changes with {axis}: {first} is ahead up to {change.below}, "
                    f"and {then} from {change.above}."
                )
                break


def _alone(rows: pd.DataFrame, sweeps: Mapping[str, str]) -> Iterator[str]:
    done = finished(rows)
    failures = rows.loc[rows["status"] != "ok", "status"].value_counts().to_dict()
    text = f"{len(done):,} of {counted(len(rows), 'variant')} finished"
    text += f"; {causes(failures)}." if failures else "."
    if skipped := int((rows["inferred"] & (rows["status"] == "timeout")).sum()):
        text += (
            f" {skipped:,} of the time-outs were never started, being too slow for the budget, "
            "so the figures lean towards small models."
        )
    yield text
    for family, members in rows.groupby("family", sort=False):
        if sentences := [*_best(members), *_energy(members), *_memory(members)]:
            yield f"{family}: {' '.join(sentences)}"
        yield from (f"{family}: {finding}" for finding in token_findings(members))
        sweep = sweeps.get(members["platform"].iloc[0])
        yield from (f"{family}: {cause}" for cause in explain_bounds(finished(members), sweep))


def _best(members: pd.DataFrame) -> Iterator[str]:
    rated = members[members["flops_per_second"] > 0]
    if rated.empty:
        return
    best = rated.loc[rated["flops_per_second"].idxmax()]
    text = f"The best rate is {si(best['flops_per_second'], 'FLOP/s')}"
    if pd.notna(best["utilization"]):
        peak = "measured ceiling" if best["peak_source"] == "measured" else "peak"
        text += f", {best['utilization']:.0%} of the {peak}"
    where = describe_model(best, members)
    yield f"{text} ({where})." if where else f"{text}."
    if len(rated) > 1:
        typical = si(geometric_mean(rated["flops_per_second"]), "FLOP/s")
        yield f"The geometric mean is {typical}."
    weights = _notable(sensitivity(rated, "flops_per_second")).head(2)
    if len(weights):
        yield _sentence(
            [
                f"{_subject(w.axis, w.term)} {'raise' if w.weight > 0 else 'lower'} the rate"
                for w in weights.itertuples()
            ]
        )


def _energy(members: pd.DataFrame) -> Iterator[str]:
    known = members[members["joules_per_example"].notna()]
    if len(known):
        least, most = (
            si(joules, "J") for joules in known["joules_per_example"].agg(["min", "max"])
        )
        span = least if least == most else f"{least} to {most}"
        yield f"An example takes {span}, at a median of {known['mean_watts'].median():.0f} W."


def _memory(members: pd.DataFrame) -> Iterator[str]:
    too_large = members[(members["status"] == "oom") & members["params"].notna()]
    if len(too_large):
        smallest = too_large.sort_values(["params", "batch_size"]).iloc[0]
        text = (
            f"{counted(len(too_large), 'variant')} did not fit, the smallest with "
            f"{si(smallest['params'])} parameters at batch_size {smallest['batch_size']}"
        )
        fitting = finished(members)["params"].dropna()
        yield (
            f"{text}; the largest that ran has {si(fitting.max())}." if len(fitting) else f"{text}."
        )
