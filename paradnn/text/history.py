"""One machine's runs over time, in words."""

from collections.abc import Iterator

from paradnn.comparison.history import History, Point
from paradnn.comparison.verdict import Verdict
from paradnn.text.wording import day, faster_or_slower

MOST_STEPS = 2


def history_sentences(history: History, most_steps: int = MOST_STEPS) -> Iterator[str]:
    """The whole span first, and then its latest steps."""
    points, overall = history.points, history.overall
    span = f"Over {len(points)} runs since {day(points[0].created)}, {history.name}"
    if overall is None or not overall.is_conclusive:
        yield f"{span} shows no sure change: its first and last runs are inconclusive."
    elif overall.verdict == Verdict.TIE:
        yield f"{span} ended as fast as it began, within the noise."
    else:
        yield f"{span} became {faster_or_slower(overall.ratio)}."
    for point in [each for each in points if each.is_step][-most_steps:]:
        assert point.speedup
        cause = f"That came with {changes_of(point)}." if point.changes else "No software changed."
        step = faster_or_slower(point.speedup.ratio)
        yield f"The run of {day(point.created)} was {step} than the one before. {cause}"


def changes_of(point: Point) -> str:
    """`jax 0.12.1 in place of 0.10.2`"""
    return ", ".join(
        f"{name} {'unset' if new is None else new}" + ("" if old is None else f" in place of {old}")
        for name, (old, new) in point.changes.items()
    )
