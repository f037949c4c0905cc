"""`import_results`, which the command line calls `import`."""

import os
from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from paradnn.analysis.names import public_table
from paradnn.analysis.table import to_table
from paradnn.api.common import announce
from paradnn.hardware.catalogue import UserPeaks
from paradnn.store.files import make_folder, write_closed
from paradnn.store.importing.convert import ImportOptions, convert
from paradnn.store.platforms import group_by_platform


def import_results(
    file: str | os.PathLike[str],
    *,
    out: str | os.PathLike[str],
    name: str | None = None,
    hardware: str | None = None,
    chips: int | None = None,
    dtype: str | None = None,
    axes: Mapping[str, str] | None = None,
    peak_tflops: Mapping[str, float] | None = None,
    peak_gbs: float | None = None,
    decimal: str | None = None,
) -> pd.DataFrame:
    """Add an original ParaDnn file or a CSV table to the run folder `out`, and return its rows.

    The other arguments state what the file does not; docs/reports.md explains them.
    """
    stated = {**(axes or {}), **({"dtype": dtype} if dtype else {})}
    peaks = UserPeaks.checked(peak_tflops, peak_gbs)
    files = convert(
        Path(file), ImportOptions(name, hardware, chips, stated, peaks, decimal), announce
    )
    make_folder(Path(out))
    for found in files:
        write_closed(Path(out), found.header, found.records)
    return public_table(to_table(group_by_platform(files)))
