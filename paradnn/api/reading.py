"""`load` and `export`."""

import os
from pathlib import Path

import pandas as pd

from paradnn.analysis.export import choose_format, encode_table
from paradnn.analysis.table import to_table
from paradnn.api.common import Runs, open_runs
from paradnn.store.files import write_whole


def load(*runs: Runs) -> pd.DataFrame:
    """One row per variant and platform, in SI base units. docs/results.md lists the columns."""
    return to_table(open_runs(runs).platforms)


def export(*runs: Runs, out: str | os.PathLike[str], format: str | None = None) -> pd.DataFrame:
    """Write the table of `load` to `out` as `csv`, `json` or `parquet`, and return it.

    Without `format`, the file's extension decides.
    """
    chosen = choose_format(format, Path(out))
    table = load(*runs)
    write_whole(Path(out), encode_table(table, chosen))
    return table
