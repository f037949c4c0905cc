"""A platform's roofs, and what bounds each variant: arithmetic, memory traffic, or neither."""

import numpy as np
import pandas as pd

from paradnn.store.platforms import Platform
from paradnn.store.records import Record

BOUNDS = ("compute", "memory", "overhead")
# A variant that reaches less than this share of its roof is held back by something else.
OVERHEAD_BELOW = 0.25


class Roofs:
    """Peaks and ceilings are resolved on reading, so that all rows of a platform share them."""

    def __init__(self, platform: Platform) -> None:
        self._ceilings, self._matmul_rates = platform.header.ceilings, platform.matmul_ceilings()
        self._user_peaks, self._bandwidth = platform.user_peaks(), platform.bandwidth_peak()

    def columns(self, record: Record, units: int) -> dict[str, float | str]:
        """Those that replace or add to what `record` holds, for `units` devices."""
        columns: dict[str, float | str] = {}
        dtype = str(record.axes.get("dtype"))
        arithmetic = record.arithmetic or dtype
        if self._bandwidth:
            columns["peak_bytes_per_second"] = self._bandwidth.value * units
        if self._ceilings:
            columns["ceiling_bytes_per_second"] = self._ceilings.bytes_per_second * units
        if rate := self._matmul_rates.get(arithmetic) or self._matmul_rates.get(dtype):
            ceiling = rate * units
            if record.peak_source == "measured":
                ceiling = max(ceiling, record.peak_flops_per_second or 0)
                columns["peak_flops_per_second"] = ceiling
            columns["ceiling_flops_per_second"] = ceiling
        if peak := self._user_peaks.get(arithmetic):
            columns |= {"peak_flops_per_second": peak * units, "peak_source": "user"}
        return columns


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
