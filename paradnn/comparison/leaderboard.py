"""The ranking as a table: each series against the fastest one that it can be compared with."""

from collections.abc import Sequence
from dataclasses import dataclass

from paradnn.comparison.verdict import Speedup, Verdict


@dataclass(frozen=True)
class Entry:
    """One without a chain of verdicts to the leader has no `rank`, and no `speed`."""

    series: str
    rank: int | None
    # As a share of the leader's.
    speed: float | None
    # Over the highest series above it that it has a verdict against.
    speedup: Speedup | None


def leaderboard(ranked: Sequence[str], pairs: Sequence[Speedup]) -> list[Entry]:
    """`pairs` are the conclusive ones. A series that ties with the one above shares its rank."""
    speedups = {(s.other, s.baseline): s for pair in pairs for s in (pair, pair.reversed())}
    entries: list[Entry] = []
    for place, name in enumerate(ranked, 1):
        above = next((each for each in entries if (name, each.series) in speedups), None)
        speedup = speedups[name, above.series] if above else None
        if not entries and pairs:
            entries.append(Entry(name, 1, 1.0, None))
        elif above and speedup and above.speed:
            with_last = speedups.get((name, entries[-1].series))
            is_tie = with_last is not None and with_last.verdict == Verdict.TIE
            rank = (is_tie and entries[-1].rank) or place
            entries.append(Entry(name, rank, above.speed * speedup.ratio, speedup))
        else:
            entries.append(Entry(name, None, None, speedup))
    return entries
