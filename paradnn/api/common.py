"""What the verbs share."""

import os
import sys
from collections.abc import Iterable

from paradnn.store.platforms import Results, read_runs
from paradnn.store.source import RunPath

# A run folder, the name of a reference run, or a list of them.
Runs = RunPath | Iterable[RunPath]


def announce(message: str) -> None:
    print(message, file=sys.stderr)


def flattened(runs: Iterable[Runs]) -> list[RunPath]:
    return [p for run in runs for p in ([run] if isinstance(run, str | os.PathLike) else run)]


def open_runs(runs: Iterable[Runs]) -> Results:
    """Read the runs, and tell the user what was skipped or kept apart."""
    results = read_runs(flattened(runs))
    for notice in results.notices:
        announce(notice)
    return results
