"""`load`, `export` and `pack`."""

import os
from pathlib import Path

import pandas as pd

from paradnn import resources
from paradnn.analysis.export import choose_format, encode_table
from paradnn.analysis.table import to_table
from paradnn.api.common import Runs, open_runs
from paradnn.errors import InputError
from paradnn.store.files import write_whole
from paradnn.store.source import RunPath, locate, pack_run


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


def pack(run: RunPath, *, out: str | os.PathLike[str] | None = None) -> Path:
    """Write a run and its report as one zip, which is accepted wherever a run is."""
    open_runs([run])
    source = locate(run)
    target = Path(f"{source.name.removesuffix('.zip')}.zip" if out is None else out)
    if target.resolve() == source.path.resolve():
        raise InputError(f"{target} is packed already. Name another file with --out.")
    write_whole(target, pack_run(source))
    return target


def reference_runs() -> list[str]:
    """The names of the shipped runs, each of which can stand wherever a run is taken."""
    return list(resources.reference_runs())
