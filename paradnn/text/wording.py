"""Ratios, bounds and failures in words, for the report and the terminal alike."""

import math
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import datetime

CAUSES = {
    "oom": "out of memory",
    "timeout": "timed out",
    "crashed": "crashed",
    "invalid": "invalid",
    "error": "failed with an error",
    "missing": "not tried",
    "other_setup": "tried in another dtype or device count",
}
BOUND_NAMES = {
    "compute": "compute-bound",
    "memory": "memory-bound",
    "overhead": "overhead-bound",
    "unexplained": "unexplained",
}


def times(ratio: float) -> str:
    return f"{ratio:,.0f}×" if ratio >= 100 else f"{ratio:#.3g}×"


def faster_or_slower(ratio: float) -> str:
    """With a ratio of at least 1, and its direction."""
    return f"{times(ratio)} faster" if ratio >= 1 else f"{times(1 / ratio)} slower"


def noise_in_words(floor: float) -> str:
    """A noise floor. As a percentage, a large one would suggest times below zero."""
    return f"±{floor:.0%}" if floor < 1 else f"a factor of {1 + floor:.1f}"


def peak_name(source: object) -> str:
    """From the column `peak_source`."""
    return "measured ceiling" if str(source) == "measured" else "peak"


def day(moment: str) -> str:
    """`31 Dec 2026`, from a header's time."""
    with suppress(ValueError):
        return f"{datetime.fromisoformat(moment):%d %b %Y}".lstrip("0")
    return moment


def listing(names: Iterable[object]) -> str:
    """`a, b and c`"""
    *first, last = list(map(str, names)) or [""]
    return f"{', '.join(first)} and {last}" if first else last


def aligned(columns: Sequence[Sequence[object]], left: int = 1) -> str:
    """Columns, each starting with its heading, as lines. The first `left` are set to the left."""
    padded = []
    for number, column in enumerate(columns):
        cells = ["" if cell is None else str(cell) for cell in column]
        width = max(map(len, cells))
        padded.append([cell.ljust(width) if number < left else cell.rjust(width) for cell in cells])
    return "\n".join("  ".join(line).rstrip() for line in zip(*padded, strict=True))


def table_of(rows: Sequence[Mapping[str, object]]) -> str:
    """Rows of cells by their heading, without the columns that are empty."""
    columns = [[name, *(row[name] for row in rows)] for name in rows[0]]
    return aligned([each for each in columns if any(c not in (None, "") for c in each[1:])])


def percent(share: float) -> str:
    """With enough digits that a small share never reads as 0%."""
    if share >= 0.095 or share <= 0:
        return f"{share:.0%}"
    return f"{share:.{max(-math.floor(math.log10(share)) - 2, 1)}%}"


def causes(statuses: Mapping[str, int]) -> str:
    """`3 out of memory, 1 timed out`"""
    return ", ".join(f"{count:,} {CAUSES[status]}" for status, count in statuses.items())


def against(first: str, second: str) -> str:
    """The precisions of a ratio's two sides."""
    return f"both in {first}" if first == second else f"{first} against {second}"
