"""What bounds each variant: arithmetic, memory traffic, or neither."""

import numpy as np
import pandas as pd

BOUNDS = ("compute", "memory", "overhead")
# A variant that reaches less than this share of its roof is held back by something else.
OVERHEAD_BELOW = 0.25


def classify(table: pd.DataFrame) -> pd.Series:
    """Each row's bound, against the measured ceilings or else the peaks. None where unknown."""

    def least_seconds(work: str) -> np.ndarray:
        rate = table[f"ceiling_{work}_per_second"].fillna(table[f"peak_{work}_per_second"])
        return np.asarray(table[work].to_numpy(dtype=float, na_value=np.nan) / rate.to_numpy())

    compute, memory = least_seconds("flops"), least_seconds("bytes")
    share = np.maximum(compute, memory) / table["step_seconds"].to_numpy()
    bound = np.select(
        [share < OVERHEAD_BELOW, compute >= memory], ["overhead", "compute"], "memory"
    )
    return pd.Series(bound, index=table.index, dtype=object).where(~np.isnan(share), None)
