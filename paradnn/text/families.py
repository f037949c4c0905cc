"""Sentences about two families side by side."""

from collections.abc import Iterator

from paradnn.comparison.families import Trend
from paradnn.spec.axes import COMMON_AXES
from paradnn.spec.columns import FIELD_SUFFIX


def trend_sentences(trend: Trend, baseline: str, other: str) -> Iterator[str]:
    axis = trend.axis.removesuffix(FIELD_SUFFIX)
    for crossing in trend.crossings:
        first, later = (baseline, other) if crossing.other_wins_after else (other, baseline)
        before, after = f"{axis} {crossing.before:,}", f"{crossing.after:,}"
        if crossing.is_clear:
            yield f"At {before} {first} is faster, and at {after} {later} is."
        else:
            yield f"The two cross between {before} and {after}, but not beyond the noise."
    if not trend.crossings:
        low, high = trend.pairs[trend.axis].iloc[[0, -1]].tolist()
        yield f"From {axis} {low:,} to {high:,}, the two do not cross beyond the noise."
    yield fixed_sentence(trend)


def fixed_sentence(trend: Trend) -> str:
    fixed = ", ".join(
        f"{name.removesuffix(FIELD_SUFFIX)} {value}"
        for name, value in trend.fixed.items()
        if name == "mode" or name not in COMMON_AXES or value != COMMON_AXES[name].default
    )
    return f"That is with {fixed}."
