"""`paradnn.load`."""

import pandas as pd

from paradnn import resources
from paradnn.api.common import Runs, open_runs
from paradnn.table.names import public_table
from paradnn.table.rows import to_table


def load(*runs: Runs) -> pd.DataFrame:
    """One row per variant and platform, in SI base units. See docs/reference/results.md."""
    return public_table(to_table(open_runs(runs).platforms))


def reference_runs() -> list[str]:
    """The names of the shipped runs, each of which can stand wherever a run is taken."""
    return list(resources.reference_runs())
