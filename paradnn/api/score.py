"""`paradnn.score`."""

import pandas as pd

from paradnn.analysis.compare import stack_differences
from paradnn.analysis.export import plain_rows
from paradnn.analysis.placement import place
from paradnn.analysis.score import best_rungs, scores
from paradnn.analysis.table import to_table
from paradnn.api.common import Runs, open_runs


def score(*runs: Runs) -> pd.DataFrame:
    """Each platform's score on the `core` suite, in FLOP/s, with its interval and sub-scores.

    A platform that lacks a workload has none, and `speedup` compares it on those that it has.
    `attrs["workloads"]` lists each workload's best rung. `attrs["notes"]` says how the platforms'
    software differs, or how a single platform stands among the reference runs.
    """
    platforms = open_runs(runs).platforms
    table = to_table(platforms)
    best = best_rungs(table)
    scored = scores(best, [platform.name for platform in platforms])
    by_name = {platform.name: platform for platform in platforms}
    notes = [
        note
        for row in scored.dropna(subset="baseline").itertuples()
        for note in stack_differences(by_name[row.baseline], by_name[row.platform])
    ]
    if len(platforms) == 1 and len(best):
        notes = place(platforms[0], table).sentences()
    scored.attrs |= {"workloads": plain_rows(best), "notes": list(dict.fromkeys(notes))}
    return scored
