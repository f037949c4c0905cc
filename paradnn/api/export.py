"""`paradnn.export`."""

import os
from pathlib import Path

import pandas as pd

from paradnn.analysis.export import choose_format, encode_table
from paradnn.api.common import Runs
from paradnn.api.load import load
from paradnn.store.files import write_whole


def export(*runs: Runs, out: str | os.PathLike[str], format: str | None = None) -> pd.DataFrame:
    """Write the table of `load` to `out` as `csv`, `json` or `parquet`, and return it.

    Without `format`, the file's extension decides.
    """
    chosen = choose_format(format, Path(out))
    table = load(*runs)
    write_whole(Path(out), encode_table(table, chosen))
    return table
