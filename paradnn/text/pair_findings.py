"""What the variants of two series say, in plain sentences."""

from collections import Counter
from collections.abc import Iterator

import numpy as np
import pandas as pd

from paradnn.comparison.lead_map import contested, crossover
from paradnn.comparison.pairing import WITHIN_NOISE, Comparison
from paradnn.comparison.sensitivity import sensitivity
from paradnn.comparison.sides import SIDES
from paradnn.comparison.study import Study
from paradnn.comparison.verdict import Basis, Speedup, Verdict, direction, noise_between
from paradnn.table.axes import geometric_mean
from paradnn.table.warnings import was_waiting
from paradnn.text.causes import usual_bound
from paradnn.text.caveats import model_differences, stack_differences
from paradnn.text.speedups import evidence_sentence, lead_sentence, speedup_sentence
from paradnn.text.tokens import describe_model, token_speedups
from paradnn.text.weights import effects, notable
from paradnn.text.wording import causes, faster_or_slower, listing, peak_name, percent, times
from paradnn.units import counted


def main_findings(study: Study, pair: Speedup) -> Iterator[str]:
    """For a report's first screen, the one that matters most first."""
    comparison = study.comparisons[pair]
    yield from _while_busy(study, pair)
    yield from _per_dollar(study, pair)
    if pair.basis == Basis.WORKLOADS:
        yield _by_workload(study, pair)
    else:
        families = comparison.pairs["family"].value_counts().index
        yield " ".join([_tally(comparison), *_lost_families(comparison)])
        if where := " ".join(_where(study, pair, families[0])):
            yield f"{families[0]}: {where}" if len(families) > 1 else where
    yield from _by_peaks(study, pair)


def pair_findings(study: Study, pair: Speedup) -> Iterator[str]:
    comparison = study.comparisons[pair]
    names, rows = (comparison.baseline, comparison.other), comparison.pairs
    yield speedup_sentence(pair)
    if pair.basis == Basis.VARIANTS and pair.is_conclusive:
        per_chip = geometric_mean(rows["speedup_per_chip"])
        if per_chip > 0 and not np.isclose(per_chip, pair.ratio):
            yield f"Chip for chip, {pair.other} is {faster_or_slower(per_chip)}."
        yield " ".join([_tally(comparison), *_worst_loss(comparison)])
    yield from _while_busy(study, pair)
    yield from _per_dollar(study, pair)
    for family, members in rows.groupby("family", sort=False):
        if len(members) < len(rows) and (own := comparison.speedup_of(members)).is_conclusive:
            yield f"{family}: {lead_sentence(own)} {evidence_sentence(own)}"
        yield from (f"{family}: {line}" for line in token_speedups(members, names))
        if pair.is_conclusive and (where := " ".join(_where(study, pair, family))):
            yield f"{family}: {where}"
    yield from _by_peaks(study, pair)
    yield from _by_bounds(study, pair)
    for side, name, opposite in zip(SIDES, names, reversed(names), strict=True):
        if len(alone := comparison.only_on(side)):
            yield (
                f"The speedup leaves out {counted(len(alone), 'variant')} that {name} finished "
                f"and {opposite} did not: {causes(alone.value_counts().to_dict())}."
            )
    first, second = (study.platform_of(name) for name in (pair.other, pair.baseline))
    if first is not second:
        yield from stack_differences(first, second)
    yield from model_differences(comparison)


def _tally(comparison: Comparison) -> str:
    counts = Counter(comparison.pairs["verdict"])
    text = (
        f"{comparison.other} wins {counts['faster']:,} of the "
        f"{counted(counts.total(), 'variant')}, and {comparison.baseline} wins "
        f"{counts['slower'] or 'none'}."
    )
    if close := counts[WITHIN_NOISE]:
        text += f" The other {'one is' if close == 1 else f'{close:,} are'} within the noise."
    return text


def _worst_loss(comparison: Comparison) -> Iterator[str]:
    rows = comparison.pairs
    if len(lost := rows[rows["verdict"] == "slower"]):
        worst = lost.loc[lost["speedup"].idxmin()]
        model = describe_model(worst, rows[rows["family"] == worst["family"]])
        yield (
            f"The largest lead of {comparison.baseline} is {times(1 / worst['speedup'])}, on "
            f"{' with '.join(filter(None, [worst['family'], model]))}."
        )


def _lost_families(comparison: Comparison) -> Iterator[str]:
    for family, rows in comparison.pairs.groupby("family", sort=False):
        if (own := comparison.speedup_of(rows)).verdict == Verdict.SLOWER:
            yield f"On {family}, {lead_sentence(own)}"


def _by_workload(study: Study, pair: Speedup) -> str:
    faster, slower = (
        study.sides[name].best_rungs.set_index("workload")["rate"]
        for name in (pair.other, pair.baseline)
    )
    ratios = (faster / slower).dropna()
    best, worst = (
        f"on {name}, where it was {faster_or_slower(ratios[name])}"
        + _if_unsure(study, pair, ratios[name])
        for name in (ratios.idxmax(), ratios.idxmin())
    )
    return f"{pair.other} compares best {best}. It compares worst {worst}."


def _both_sides(study: Study, pair: Speedup) -> list[pd.DataFrame]:
    """The faster one's rows of the shared variants, and then the slower one's."""
    ids = study.comparisons[pair].pairs["variant_id"]
    return [study.rows_of(name, ids) for name in (pair.other, pair.baseline)]


def _while_busy(study: Study, pair: Speedup) -> Iterator[str]:
    """If many steps timed something other than the chips, the rest may tell another story."""
    comparison = study.comparisons[pair]
    waiting = pd.concat(rows[was_waiting(rows)] for rows in _both_sides(study, pair))["variant_id"]
    busy = comparison.pairs[~comparison.pairs["variant_id"].isin(waiting)]
    if pair.basis == Basis.VARIANTS and 2 * len(busy) < len(comparison.pairs):
        total = counted(len(comparison.pairs), "variant")
        if busy.empty:
            yield f"None of the {total} kept both busy, so this compares more than the two chips."
            return
        own = comparison.speedup_of(busy).faster_first()
        lead = f"{own.other} was {times(own.ratio)} as fast. That is too few to generalise from."
        lead = lead_sentence(own) if own.is_conclusive else lead
        yield f"Only {len(busy):,} of the {total} kept both busy. On those, {lead}"


def _per_dollar(study: Study, pair: Speedup) -> Iterator[str]:
    if pair.is_conclusive and {pair.other, pair.baseline} <= study.prices.keys():
        names = [pair.other, pair.baseline]
        value = pair.ratio * study.prices[pair.baseline] / study.prices[pair.other]
        cheaper, dearer = names if value >= 1 else reversed(names)
        prices = (f"${study.prices[name]:.4f}".removesuffix("00") for name in (dearer, cheaper))
        yield (
            f"The same work costs {times(max(value, 1 / value))} as much on {dearer} as on "
            f"{cheaper}{_if_unsure(study, pair, value, pair.margin or 0)}. "
            f"Their prices are {listing(prices)} an hour."
        )


def _if_unsure(study: Study, pair: Speedup, ratio: float, margin: float = 0) -> str:
    floors = (study.rows_of(name)["noise_floor"] for name in (pair.other, pair.baseline))
    is_tie = direction(ratio, margin, noise_between(*floors)) == Verdict.TIE
    return ", which is within the margin of error" if is_tie else ""


def _where(study: Study, pair: Speedup, family: str) -> Iterator[str]:
    """Which axes favour which side in one family, and where its map shows the lead to change."""
    pairs = study.comparisons[pair].pairs
    pairs = pairs[pairs["family"] == family]
    weights = sensitivity(pairs, "speedup")
    if len(strong := notable(weights).head(2)):
        yield effects(strong, f"favour {pair.other}", f"favour {pair.baseline}")
    if not {"faster", "slower"} <= set(pairs["verdict"]):
        return
    rows = study.pair_rows(pair)
    if found := crossover(contested(rows[rows["family"] == family]), list(weights["axis"])):
        fixed = listing(
            f"{axis} {value}" for axis, value in found.fixed.items() if value is not None
        )
        scope = f"With {fixed}, " if fixed else ""
        yield (
            f"{scope}{found.first} is faster up to {found.axis} {found.below}, and {found.then} "
            f"from {found.above} on."
        )


def _by_peaks(study: Study, pair: Speedup) -> Iterator[str]:
    """A speedup is the ratio of the peaks times that of their use."""
    sides = _both_sides(study, pair)
    if pair.basis == Basis.WORKLOADS:
        sides = [study.sides[name].best_rungs for name in (pair.other, pair.baseline)]
    kinds = {peak_name(source) for side in sides for source in side["peak_source"].unique()}
    # A measured ceiling is easier to approach than a published peak, so the two do not compare.
    if len(kinds) == 1 and all(len(side) and (side["utilization"] > 0).all() for side in sides):
        shares = [geometric_mean(side["utilization"]) for side in sides]
        rates = (side["rate" if "rate" in side else "flops_per_second"] for side in sides)
        peaks = [geometric_mean(rate) / share for rate, share in zip(rates, shares, strict=True)]
        larger, smaller = (pair.other, pair.baseline)[:: 1 if peaks[0] >= peaks[1] else -1]
        ratio, kind = times(max(peaks) / min(peaks)), kinds.pop()
        opening = f"{larger} has {ratio} the {kind} of {smaller}."
        yield (
            f"{f'Both have the same {kind}.' if ratio == times(1) else opening} "
            f"{pair.other} reaches {percent(shares[0])} of its own, and {pair.baseline} reaches "
            f"{percent(shares[1])}."
        )


def _by_bounds(study: Study, pair: Speedup) -> Iterator[str]:
    rows, (faster, slower) = study.comparisons[pair].pairs, _both_sides(study, pair)
    for name, side, lost in ((pair.baseline, slower, "faster"), (pair.other, faster, "slower")):
        behind = side[side["variant_id"].isin(rows.loc[rows["verdict"] == lost, "variant_id"])]
        if cause := usual_bound(behind):
            yield f"Of the {counted(len(behind), 'variant')} that {name} clearly loses, {cause}."
