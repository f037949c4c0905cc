"""What the variants of two series say, in plain sentences."""

from collections.abc import Iterator, Mapping

import numpy as np

from paradnn.analysis.axes import is_numeric, levels
from paradnn.analysis.compare import model_differences, stack_differences
from paradnn.analysis.pairs import Pair, all_pairs
from paradnn.analysis.speedup import SIDES, Comparison, geometric_mean, summarise
from paradnn.analysis.tokens import describe_model, token_speedups
from paradnn.analysis.winners import crossover
from paradnn.analysis.wording import causes, percent, times
from paradnn.reporting.causes import usual_bound
from paradnn.reporting.study import Study
from paradnn.reporting.trends import effects, notable_weights
from paradnn.units import counted


def pair_findings(study: Study, pair: Pair) -> Iterator[str]:
    comparison = study.comparisons[pair]
    names = (comparison.baseline, comparison.other)
    yield speedup_sentence(study, pair)
    yield from caveats(study, pair)
    yield from _per_dollar(pair, study.prices)
    own = study.pair_rows(pair)
    for family, rows in comparison.pairs.groupby("family", sort=False):
        if len(rows) < pair.count:
            (within,) = all_pairs(own[own["family"] == family])
            yield f"{family}: {mean_speedup(within)}"
        yield from (f"{family}: {line}" for line in token_speedups(rows, names))
        yield from trend_sentences(comparison, family)
    yield from reasons(study, pair)
    for side, name, opposite in zip(SIDES, names, reversed(names), strict=True):
        if len(alone := comparison.only_on(side)):
            yield (
                f"This pair's speedup leaves out {counted(len(alone), 'variant')} that {name} "
                f"finished and {opposite} did not: {causes(alone.value_counts().to_dict())}."
            )


def mean_speedup(pair: Pair) -> str:
    ratio = f"{times(pair.speedup)} as fast"
    text = f"{pair.faster} is {ratio} as {pair.slower} on {pair.basis}"
    if pair.is_tie:
        text = f"{pair.faster} and {pair.slower} tie on {pair.basis}: the first is {ratio}"
    if pair.count > 1:
        low, high = (times(pair.speedup * np.exp(sign * pair.reach)) for sign in (-1, 1))
        text += f" (geometric mean; 95% interval {low} to {high})"
    return f"{text}, which does not separate them." if pair.is_tie else f"{text}."


def speedup_sentence(study: Study, pair: Pair) -> str:
    rows = study.comparisons[pair].pairs
    text, summary = mean_speedup(pair), summarise(rows)
    per_chip = summary["geomean_per_chip"]
    if per_chip and not np.isclose(per_chip, pair.speedup):
        chips = (f"{rows[f'{side}_chips'].iloc[0]:g}" for side in reversed(SIDES))
        text += (
            f" The chips are {' against '.join(chips)}, which makes it {times(per_chip)} per chip."
        )
    if pair.count > 1:
        text += f" It wins {summary['faster']:,} and loses {summary['slower']:,}"
        if close := summary["within_noise"]:
            text += f", with {close:,} within the noise"
        if summary["slower"]:
            worst = rows.loc[rows["speedup"].idxmin()]
            model = describe_model(worst, rows[rows["family"] == worst["family"]])
            where = ", ".join(filter(None, [worst["family"], model]))
            text += f"; at most, {pair.slower} is {times(1 / worst['speedup'])} as fast ({where})"
        text += "."
    return text


def caveats(study: Study, pair: Pair) -> Iterator[str]:
    """What a speedup holds besides the hardware."""
    first, second = (study.platform_of(name) for name in (pair.faster, pair.slower))
    if first is not second:
        yield from stack_differences(first, second)
    yield from model_differences(study.comparisons[pair])


def _per_dollar(pair: Pair, prices: Mapping[str, float]) -> Iterator[str]:
    if pair.faster in prices and pair.slower in prices:
        value = pair.speedup * prices[pair.slower] / prices[pair.faster]
        cheaper, dearer = (pair.faster, pair.slower) if value >= 1 else (pair.slower, pair.faster)
        yield (
            f"On those variants {cheaper} gives {times(max(value, 1 / value))} the examples per "
            f"dollar of {dearer}."
        )


def trend_sentences(comparison: Comparison, family: str) -> Iterator[str]:
    """Which axes favour which side in one family, and where the lead changes hands."""
    pairs = comparison.pairs[comparison.pairs["family"] == family]
    weights = notable_weights(pairs, "speedup")
    if weights.empty:
        return
    sentences = [effects(weights, f"favour {comparison.other}", f"favour {comparison.baseline}")]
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
                first, then = comparison.baseline, comparison.other
                if not change.other_leads_above:
                    first, then = then, first
                sentences.append(
                    f"{scope} the lead changes with {axis}: {first} is ahead up to {change.below}, "
                    f"and {then} from {change.above}."
                )
                break
    yield f"{family}: {' '.join(sentences)}"


def reasons(study: Study, pair: Pair) -> Iterator[str]:
    """A speedup is the ratio of the peaks times that of their use. Bounds explain the losses."""
    rows = study.comparisons[pair].pairs
    faster, slower = (
        study.rows_of(name, rows["variant_id"]) for name in (pair.faster, pair.slower)
    )
    sentences = []
    if all((side["utilization"] > 0).all() for side in (faster, slower)):
        peaks = [geometric_mean(side["peak_flops_per_second"]) for side in (faster, slower)]
        shares = [percent(geometric_mean(side["utilization"])) for side in (faster, slower)]
        is_measured = any((side["peak_source"] == "measured").any() for side in (faster, slower))
        sentences.append(
            f"{pair.faster} has {times(peaks[0] / peaks[1])} the "
            f"{'peak or measured ceiling' if is_measured else 'peak'} of {pair.slower}, and on "
            f"these variants it typically uses {shares[0]} of its own, against {shares[1]}."
        )
    for name, side, lost in ((pair.slower, slower, "faster"), (pair.faster, faster, "slower")):
        behind = side[side["variant_id"].isin(rows.loc[rows["verdict"] == lost, "variant_id"])]
        if cause := usual_bound(behind):
            sentences.append(f"Where {name} loses, {cause}.")
    if sentences:
        yield f"Why: {' '.join(sentences)}"
