"""Sentences about two families side by side."""

from collections.abc import Iterator

from paradnn.comparison.families import Trend
from paradnn.spec.axes import COMMON_AXES
from paradnn.spec.columns import FIELD_SUFFIX


def crossing_sentences(trend: Trend, baseline: str, other: str) -> Iterator[str]:
    axis = trend.axis.removesuffix(FIELD_SUFFIX)
    for crossing in trend.crossings:
        first, later = (baseline, other) if crossing.other_wins_after else (other, baseline)
        yield (
            f"{first} is faster at {axis} {crossing.before:,}, and {later} at {crossing.after:,}."
        )
    if not trend.crossings:
        low, high = trend.pairs[trend.axis].iloc[[0, -1]].tolist()
        yield f"From {axis} {low:,} to {high:,}, the two do not cross beyond the noise."


def held_fixed(trend: Trend) -> str:
    """`layers 4, width 256`, without the common axes that are at their defaults."""
    return ", ".join(
        f"{axis.removesuffix(FIELD_SUFFIX)} {value}"
        for axis, value in trend.fixed.items()
        if axis == "mode" or axis not in COMMON_AXES or value != COMMON_AXES[axis].default
    )
