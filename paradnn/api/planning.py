"""`plan`."""

import os
from typing import Any

import pandas as pd

from paradnn.analysis.table import tabulate
from paradnn.spec.closed_forms import closed_form
from paradnn.spec.order import sampled
from paradnn.spec.sweep import read_sweep
from paradnn.spec.variant import Variant


def plan(
    sweep: str | os.PathLike[str], *, costs: bool = False, sample: int | None = None, seed: int = 0
) -> pd.DataFrame:
    """The variants of a sweep, without running any.

    `sample` and `seed` give those that `run` would measure first, in its order. `costs` adds
    `params`, and `flops` and `bytes` per step.
    """
    grids = read_sweep(sweep)
    variants = grids if sample is None else sampled(grids, sample, seed)

    def row(variant: Variant) -> dict[str, Any]:
        named = {"variant_id": variant.id, "family": variant.family, **variant.axes}
        return named | vars(closed_form(variant)) if costs else named

    leading = {"variant_id": "object", "family": "object"}
    trailing = dict.fromkeys(("params", "flops", "bytes") if costs else (), "Int64")
    return tabulate(map(row, variants), leading, trailing)
