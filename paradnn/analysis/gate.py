"""What fails `compare --gate`: anything that the other side does worse, beyond the noise."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtri

from paradnn.analysis.axes import axes_of, numbers
from paradnn.analysis.speedup import Comparison
from paradnn.analysis.validity import LEAST_NOISE_FLOOR
from paradnn.analysis.wording import CAUSES, times
from paradnn.spec.variant import Variant
from paradnn.stats import CONFIDENCE
from paradnn.units import si

# The compiler's account of memory has no noise, but moves a little between its versions.
MEMORY_GROWTH = 1.1
_NEW_WARNINGS = {"non_finite": "its outputs are not finite", "failed_round": "a round failed"}


class Regression(NamedTuple):
    variant_id: str | None
    variant: str
    reason: str


def regressions(comparison: Comparison) -> Iterator[Regression]:
    rows, pairs = comparison.rows, comparison.pairs
    assert comparison.noise is not None
    noise = comparison.noise.clip(lower=np.log1p(LEAST_NOISE_FLOOR))
    # With a 95% bound for each of many variants, some would always pass theirs by chance.
    # Bonferroni's correction keeps the 95% for all of them together.
    tail = (1 - CONFIDENCE) / 2
    bounds = noise * ndtri(tail / max(len(pairs), 1)) / ndtri(tail)
    axes = axes_of(rows)
    for index, row in rows[rows["baseline_status"] == "ok"].iterrows():
        for reason in _reasons(row, bounds[index]):
            own = row[axes].dropna().to_dict() | {"dtype": row["baseline_dtype"]}
            variant = Variant.of(row["family"], **{n: v for n, v in own.items() if pd.notna(v)})
            yield Regression(row["variant_id"], str(variant), reason)
    if pairs.empty:
        yield Regression(None, "all", "no variant finished on both sides")
    # A slowdown that is too small for any one variant shows in their mean.
    for dtype, group in pairs.groupby(pairs["other_dtype"].fillna("unknown dtype")):
        slowdown = -np.log(numbers(group["speedup"])).mean()
        if len(group) > 1 and slowdown > noise[group.index].median():
            yield Regression(
                None, f"all in {dtype}", f"{times(np.exp(slowdown))} as slow on average"
            )


def _reasons(row: Any, bound: float) -> Iterator[str]:
    if row["other_status"] != "ok":
        yield CAUSES[row["other_status"]]
        return
    for warning, reason in _NEW_WARNINGS.items():
        if warning in row["other_warnings"] and warning not in row["baseline_warnings"]:
            yield reason
    if -np.log(row["speedup"]) > bound:
        yield f"{times(1 / row['speedup'])} as slow"
    before, after = row["baseline_memory_bytes"], row["other_memory_bytes"]
    if pd.notna(before) and pd.notna(after) and after > MEMORY_GROWTH * before:
        yield f"its memory grew from {si(before, 'B')} to {si(after, 'B')}"
