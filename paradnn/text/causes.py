"""Why a family's variants run at the speed that they do, and what to try next."""

import shlex
from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from paradnn.table.axes import describe_row, is_numeric, numbers, varying_axes
from paradnn.table.causes import Source
from paradnn.text.wording import BOUND_NAMES, percent
from paradnn.units import counted

# A bound is tied to an axis if that is typically this many times as large or small there.
NOTABLE_RATIO = 2.0
# Below this share of the step, better kernels have more to gain than faster arithmetic.
NEAR_THE_ROOF = 0.5
_SUBJECTS = {
    "matmul": "matmuls",
    "convolution": "convolutions",
    "attention": "attention's matmuls",
    "gather": "gathers",
    "element-wise": "element-wise passes",
    "reduction": "reductions",
    "optimizer": "the optimizer's updates",
    "collective": "collectives",
    "data movement": "copies and gathers",
    "idle": "gaps between operations",
    "other": "unnamed operations",
}
_MEMORY_ADVICE = {
    "optimizer": "A larger batch would spread that, and so would an optimizer with less state.",
    "collective": "A larger batch on each device would spread that.",
    "matmul": "A larger batch reuses each weight more, and wider layers each activation.",
    "gather": "Fewer lookups, narrower rows or a narrower dtype would move less.",
    "data movement": "Fewer lookups, transposes or concatenations would move less.",
    "attention": "A fused attention kernel, or a shorter length, would store fewer scores.",
}
_DECODE_ADVICE = {
    "matmul": "Each step reads the weights: a larger batch shares that, and quantization helps.",
    "attention": "Each token reads its whole cache, which is smaller with fewer kv_heads.",
}
_OTHER_MEMORY_ADVICE = "A narrower dtype, or a device with more bandwidth, would help."


def explain_bounds(rated: pd.DataFrame, sweep: tuple[str, ...]) -> Iterator[str]:
    """One finding for each bound among some finished variants of one family and platform."""
    for bound, rows in sorted(rated.groupby("bound"), key=lambda group: -len(group[1])):
        scope = f" ({counted(len(rows), 'variant')}{_where(rows, rated)})" if len(rated) > 1 else ""
        heading = _bound_name(bound, _witnesses(rows)).capitalize()
        yield f"{heading}{scope}: {_cause(bound, rows, rated, sweep)}"


def usual_bound(rows: pd.DataFrame) -> str | None:
    """What most often holds some variants back, as a clause."""
    bound = next(iter(rows["bound"].mode()), None)
    if bound is None:
        return None
    bounded = rows[rows["bound"] == bound]
    scope = f"{len(bounded):,} of {counted(len(rows), 'variant')}"
    witnesses = _witnesses(bounded)
    if _has_no_cause(bound, witnesses):
        return f"{_model_falls_short(witnesses)} ({scope})"
    return f"it is {_bound_name(bound, witnesses)} ({scope}): {_most_time(witnesses)}"


def short_cause(row: Mapping[str, Any]) -> str:
    """For a table's cell: `convolutions 72%`. One that was not measured says so."""
    if not isinstance(row["cause_source"], str):
        return ""
    unexplained = f"{row['unexplained_share']:.0%} unexplained"
    if not isinstance(row["slowest_kind"], str):
        return f"not profiled, {unexplained}"
    cause = f"{_SUBJECTS[row['slowest_kind']]} {row['slowest_kind_share']:.0%}"
    if row["cause_source"] == Source.MODEL or row["unexplained_share"] > 0.5:
        return f"{cause} (modelled, {unexplained})"
    return cause if row["cause_source"] == Source.PROFILE else f"{cause} (by a similar variant)"


def _witnesses(rows: pd.DataFrame) -> pd.DataFrame:
    """Those with the best evidence, and among them those with the commonest largest kind."""
    by_source = (rows[rows["cause_source"] == source] for source in Source)
    best = next((found for found in by_source if len(found)), rows)
    kind = next(iter(best["slowest_kind"].mode()), None)
    return best if kind is None else best[best["slowest_kind"] == kind]


def _has_no_cause(bound: str, witnesses: pd.DataFrame) -> bool:
    return bound == "unexplained" and bool(witnesses["slowest_kind"].isna().all())


def _bound_name(bound: str, witnesses: pd.DataFrame) -> str:
    is_slow_kernel = bound == "unexplained" and not _has_no_cause(bound, witnesses)
    return "far below both roofs" if is_slow_kernel else BOUND_NAMES[bound]


def _most_time(witnesses: pd.DataFrame) -> str:
    """A clause that names its evidence."""
    source, kind = witnesses.iloc[0][["cause_source", "slowest_kind"]]
    unexplained = f"{witnesses['unexplained_share'].median():.0%} of the step unexplained"
    if pd.isna(kind):
        return f"that is modelled from its totals alone, and leaves {unexplained}"
    cause = f"{_SUBJECTS[kind]} take {witnesses['slowest_kind_share'].median():.0%} of the step"
    if source == Source.PROFILE:
        return f"{cause}, as measured in {counted(len(witnesses), 'profile')}"
    basis = "a similar variant's profile" if source == Source.SIMILAR_PROFILE else "the cost model"
    return f"{cause} by {basis}, which leaves {unexplained}"


def _model_falls_short(rows: pd.DataFrame) -> str:
    if share := rows["unexplained_share"].median():
        return f"it was not profiled, and the model leaves {share:.0%} of the step unexplained"
    return "it was not profiled, and its step is far shorter than the model allows"


def _where(rows: pd.DataFrame, rated: pd.DataFrame) -> str:
    """The sizes that set `rows` apart from the rest."""
    rest, marks = rated.drop(rows.index), []
    for axis in varying_axes(rated) if min(len(rows), len(rest)) >= 3 else ():
        if is_numeric(rated[axis]) and numbers(rated[axis]).min() > 0:
            here, there = (
                side[axis].quantile(0.5, interpolation="nearest") for side in (rows, rest)
            )
            ratio = max(here / there, there / here)
            if ratio >= NOTABLE_RATIO:
                marks.append((ratio, f"{'large' if here > there else 'small'} {axis}"))
    leading = [text for _, text in sorted(marks, reverse=True)[:2]]
    return f", typically with {' and '.join(leading)}" if leading else ""


def _cause(bound: str, rows: pd.DataFrame, rated: pd.DataFrame, sweep: tuple[str, ...]) -> str:
    witnesses = _witnesses(rows)
    slowest = witnesses.loc[witnesses["step_seconds"].idxmax()]
    command = shlex.join(["paradnn", "profile", *sweep, "--variant", slowest["variant_id"][:8]])
    if not _has_no_cause(bound, witnesses):
        return f"{_most_time(witnesses)}. {_advice(bound, witnesses, command)}"
    if not slowest["imported"]:
        return f"{_model_falls_short(rows)}. To see where the slowest one's time goes: {command}"
    example = describe_row(slowest, varying_axes(rated))
    return (
        f"{_model_falls_short(rows)}. The rest may be the host, the input pipeline or slow "
        "kernels, which a profile on that machine would show"
        f"{f' (the slowest has {example})' if example else ''}."
    )


def _advice(bound: str, rows: pd.DataFrame, command: str) -> str:
    kind = str(rows["slowest_kind"].iloc[0])
    if bound == "unexplained":
        return (
            f"Their bytes do not account for that. To measure what would help: {command} --advise"
        )
    if bound == "overhead":
        return (
            "Calling the step and launching its operations is the limit. A larger batch would "
            "spread that, and --loop device saves the calls."
        )
    if bound == "memory" and (rows["mode"] == "decode").all() and kind in _DECODE_ADVICE:
        return _DECODE_ADVICE[kind]
    if bound == "memory":
        return _MEMORY_ADVICE.get(kind, _OTHER_MEMORY_ADVICE)
    share = (rows["compute_seconds"] / rows["step_seconds"]).median()
    at_the_roof = f"Arithmetic at the roof would take {percent(share)} of the step."
    if share >= NEAR_THE_ROOF:
        return (
            f"{at_the_roof} It takes faster arithmetic to gain much: a narrower dtype with units "
            "of its own, or another device."
        )
    if rows["imported"].all():
        return at_the_roof
    return f"{at_the_roof} To measure what would help: {command} --advise"
