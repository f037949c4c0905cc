"""`paradnn.export`."""

import os
from pathlib import Path

import pandas as pd

from paradnn.analysis.export import choose_format, encode_table
from paradnn.api.common import Runs, announce, flattened
from paradnn.api.load import load
from paradnn.store.files import write_whole
from paradnn.store.platforms import read_runs


def export(*runs: Runs, out: str | os.PathLike[str], format: str | None = None) -> pd.DataFrame:
    """Write the table of `load` to `out` as `csv`, `json` or `parquet`, and return it.

    Without `format`, the file's extension decides.
    """
    chosen = choose_format(format, Path(out))
    table = exported_table(*runs)
    write_whole(Path(out), encode_table(table, chosen))
    return table


def exported_table(*runs: Runs) -> pd.DataFrame:
    """The table of `load`, with a notice if it is empty because the runs hold only colocations."""
    paths = flattened(runs)
    table = load(paths)
    if table.empty and read_runs(paths).colocations:
        announce(
            "The table is empty: export writes solo records, and these runs hold only colocations. "
            "For their table, repeat the `paradnn colocate` command with --format csv."
        )
    return table
