"""`import_results`, which the command line calls `import`."""

import os
from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from paradnn.api.common import announce, check_name
from paradnn.hardware.catalogue import UserPeaks
from paradnn.store.files import make_folder, write_closed
from paradnn.store.importing.convert import convert
from paradnn.store.importing.entry import ImportOptions
from paradnn.store.platforms import group_by_platform
from paradnn.table.encoding import to_csv
from paradnn.table.names import public_table
from paradnn.table.rows import to_table
from paradnn.textfile import encodable, read_text


def import_results(
    file: str | os.PathLike[str] | pd.DataFrame,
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
    map: Mapping[str, str] | None = None,
    skip_bad: bool = False,
    credit: str | None = None,
    caveat: str | None = None,
) -> pd.DataFrame:
    """Add an original ParaDnn file, a CSV table or a DataFrame to the run folder `out`.

    Returns its rows. The other arguments are explained in docs/reference/commands.md.
    """
    check_name(name)
    if isinstance(file, pd.DataFrame):
        # As in a CSV file, its first row is then line 2.
        levels = [name for name in file.index.names if name is not None and name not in file]
        table = file.reset_index(levels) if levels else file
        text, path, decimal = encodable(to_csv(table)), Path("DataFrame"), decimal or "point"
    else:
        text, path = read_text(Path(file)), Path(encodable(os.fspath(file)))
    options = ImportOptions(
        name=name,
        hardware=hardware and encodable(hardware),
        chips=chips,
        axes={**(axes or {}), **({"dtype": dtype} if dtype else {})},
        peaks=UserPeaks.checked(peak_tflops, peak_gbs),
        decimal=decimal,
        maps=map or {},
        skip_bad=skip_bad,
        credit=credit and encodable(credit),
        caveat=caveat and encodable(caveat).rstrip(". "),
    )
    files = convert(text, path, options, announce)
    make_folder(Path(out))
    for found in files:
        write_closed(Path(out), found.header, found.records)
    return public_table(to_table(group_by_platform(files)))
