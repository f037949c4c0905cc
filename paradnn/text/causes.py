"""Why a family's variants run at the speed that they do, and what to try next."""

from collections.abc import Iterator

import pandas as pd

from paradnn.comparison.traits import Relation, common_trait
from paradnn.store.platforms import Platform
from paradnn.table.axes import commonest
from paradnn.table.causes import Source
from paradnn.text.commands import profile_command
from paradnn.text.wording import BOUND_NAMES, percent
from paradnn.units import counted

# Below this share of the step, better kernels have more to gain than faster arithmetic.
NEAR_THE_ROOF = 0.5
# A smaller unexplained share of a step is not worth a sentence.
NOTABLE_GAP = 0.1
_CAUSE = ("cause_source", "slowest_kind", "slowest_kind_share", "unexplained_share")
_SUBJECTS = {
    "matmul": "matmuls",
    "convolution": "convolutions",
    "attention": "attention's matmuls",
    "gather": "gathers",
    "element-wise": "element-wise passes",
    "reduction": "reductions",
    "optimizer": "the optimizer's updates",
    "collective": "exchanges between chips",
    "data movement": "copies and gathers",
    "idle": "gaps between operations",
    "other": "unnamed operations",
}
_MEMORY_ADVICE = {
    "optimizer": "A larger batch would help, and so would an optimizer with less state.",
    "collective": "A larger batch on each device would help.",
    "matmul": "A larger batch or wider layers would do more with each byte.",
    "gather": "Fewer lookups, narrower rows or a narrower dtype would move less.",
    "data movement": "Fewer lookups, transposes or concatenations would move less.",
    "attention": "A fused attention kernel, or a shorter length, would store fewer scores.",
}
_DECODE_ADVICE = {
    "matmul": "Each step reads all the weights, so a larger batch or quantization would help.",
    "attention": "Each token reads its whole cache, which is smaller with fewer kv_heads.",
}
_OTHER_MEMORY_ADVICE = "A narrower dtype, or a device with more bandwidth, would help."
_RELATIONS = {
    Relation.EQUAL: "{} {}",
    Relation.AT_LEAST: "{} of {} or more",
    Relation.AT_MOST: "{} of {} or less",
}


def cause_sentence(row: pd.Series, subject: str = "It") -> str:
    """Where the time of one variant's step goes, and how that is known."""
    source, kind, share, unexplained = (row[name] for name in _CAUSE)
    if not isinstance(source, str):
        return ""
    if not isinstance(kind, str):
        if not unexplained:
            return f"{subject} was not profiled, and is far faster than the cost model allows."
        explained = percent(1 - unexplained)
        return f"{subject} was not profiled. The cost model explains {explained} of its step."
    cause = f"{subject} spends {share:.0%} of its step on {_SUBJECTS[kind]}"
    if source == Source.PROFILE:
        return f"{cause}, as a profile measured."
    basis = "a similar variant's profile" if source == Source.SIMILAR_PROFILE else "the cost model"
    if unexplained < NOTABLE_GAP:
        return f"{cause}, going by {basis}."
    return (
        f"{subject} has no profile of its own. By {basis}, {_SUBJECTS[kind]} explain {share:.0%} "
        f"of its step, and {unexplained:.0%} is unexplained."
    )


def short_cause(row: pd.Series) -> str:
    """For a table's cell: `convolutions 72%`. A share that was not measured has a tilde."""
    source, kind, share, _ = (row[name] for name in _CAUSE)
    if not isinstance(kind, str):
        return "not profiled" if isinstance(source, str) else ""
    return f"{_SUBJECTS[kind]} {'' if source == Source.PROFILE else '~'}{share:.0%}"


def usual_bound(rows: pd.DataFrame) -> str | None:
    """What most often holds some variants back: `12 are memory-bound`."""
    bound = commonest(rows["bound"])
    return bound and _how_many_are(bound, rows[rows["bound"] == bound])


def explain_bounds(platform: Platform, rated: pd.DataFrame) -> Iterator[str]:
    """One finding for each bound among some finished variants of one family."""
    for bound, rows in sorted(rated.groupby("bound"), key=lambda group: -len(group[1])):
        witness = _witness(rows)
        opening = f"Of {counted(len(rated), 'variant')}, {_how_many_are(bound, rows)}."
        if len(rows) == len(rated):
            every = "Every variant" if len(rows) > 1 else "The only variant"
            opening = f"{every} is {_bound_name(bound, rows)}."
        cause = cause_sentence(witness, "A typical one" if len(rows) > 1 else "It")
        advice = _advice(platform, bound, witness)
        yield " ".join(filter(None, [opening, _trait_sentence(rated, bound), cause, advice]))


def _how_many_are(bound: str, rows: pd.DataFrame) -> str:
    return f"{len(rows):,} {'is' if len(rows) == 1 else 'are'} {_bound_name(bound, rows)}"


def _bound_name(bound: str, rows: pd.DataFrame) -> str:
    if bound != "unexplained":
        return BOUND_NAMES[bound]
    if ((rows["unexplained_share"] > 0) | rows["slowest_kind"].notna()).all():
        return "far from the limits of both arithmetic and memory"
    return "not explained by the cost model"


def _witness(rows: pd.DataFrame) -> pd.Series:
    """Of those with the best evidence and the commonest slowest kind, the one in the middle."""
    by_source = (rows[rows["cause_source"] == source] for source in Source)
    best = next((found for found in by_source if len(found)), rows)
    if kind := commonest(best["slowest_kind"]):
        best = best[best["slowest_kind"] == kind]
    return best.sort_values(["slowest_kind_share", "unexplained_share"]).iloc[len(best) // 2]


def _trait_sentence(rated: pd.DataFrame, bound: str) -> str:
    in_group = rated["bound"].isin([bound]).to_numpy()
    if not (trait := common_trait(rated, in_group)):
        return ""
    members = "All" if trait.members == in_group.sum() else f"{trait.members:,}"
    return f"{members} of them have {_RELATIONS[trait.relation].format(trait.axis, trait.value)}."


def _advice(platform: Platform, bound: str, row: pd.Series) -> str:
    def suggested(purpose: str, advise: bool) -> str:
        command = profile_command(platform, row["variant_id"], advise)
        return f"To {purpose}, run this on that machine: {command}" if command else ""

    kind = row["slowest_kind"]
    if row["imported"] and bound == "unexplained":
        return "The rest may be the host, the input pipeline or slow kernels."
    if not isinstance(kind, str):
        return suggested("see where the time goes", advise=False)
    if bound == "overhead":
        return "Calling the step and launching its operations is the limit. Try a larger batch."
    if bound == "memory":
        own = (
            _DECODE_ADVICE if row["mode"] == "decode" and kind in _DECODE_ADVICE else _MEMORY_ADVICE
        )
        return own.get(kind, _OTHER_MEMORY_ADVICE)
    if bound == "compute" and row["compute_seconds"] / row["step_seconds"] >= NEAR_THE_ROOF:
        return "Only faster arithmetic would gain much, from a narrower dtype or another device."
    return suggested("measure what would help", advise=True)
