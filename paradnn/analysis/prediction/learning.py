"""Which of a platform's records a family's prediction learns from."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from paradnn.analysis.axes import finished, numbers
from paradnn.analysis.estimates import estimate
from paradnn.analysis.prediction.conformal import FEWEST_RECORDS
from paradnn.analysis.prediction.step_time import PooledModel, StepTimeModel
from paradnn.hardware.catalogue import Chip
from paradnn.spec.variant import Variant
from paradnn.units import counted

# Other families cannot show all that sets one apart, so its interval reaches at least this factor.
UNSEEN_FAMILY_FACTOR = 1.6


class Outcome(NamedTuple):
    """Log seconds, half the width of their 90% interval, and the model's median error."""

    centre: Any
    reach: Any
    error: float
    extrapolated: Any


def learn(
    records: pd.DataFrame, rows: pd.DataFrame, chip: Chip, variants: Sequence[Variant]
) -> tuple[Outcome, str]:
    """For `rows` of one family, from `records` of their dtype and device count. With a note."""
    # Overflowed values may run at another speed.
    done = finished(records)
    done = done[~done["warnings"].str.contains("non_finite").astype(bool)]
    own, counted_ones = done[done["family"] == rows["family"].iloc[0]], done[done["flops"].notna()]
    if len(own) >= FEWEST_RECORDS:
        model = StepTimeModel(own)
        outcome = Outcome(*model.predict(rows), model.error, model.encoding.beyond(rows))
        note = (
            f"cross-validated median error {model.error:.1%}, from {counted(len(own), 'record')}."
        )
        is_asked = rows["_asked"].to_numpy()
        if beyond := int((outcome.extrapolated & is_asked).sum()):
            total = counted(int(is_asked.sum()), "variant")
            note += f" {beyond:,} of {total} lie outside what was measured."
        return outcome, note
    is_countable = rows["flops"].notna().any()
    if is_countable and len(counted_ones) >= FEWEST_RECORDS:
        pooled = PooledModel(counted_ones, rows["family"].iloc[0])
        centre, reach = pooled.predict(rows)
        reach = np.maximum(reach, np.log(UNSEEN_FAMILY_FACTOR))
        return Outcome(_where_counted(centre, rows), reach, pooled.error, True), (
            f"the estimate, corrected by {counted(len(counted_ones), 'record')}, {len(own)} of "
            f"this family. The median error on those records' models is {pooled.error:.0%} when "
            "they are held out, and may be far larger on another family."
        )
    if is_countable and chip.kinds and len(counted_ones):
        return _shifted(counted_ones, rows, chip, variants), (
            f"the estimate for {chip.name}, shifted by only {counted(len(counted_ones), 'record')}."
        )
    return Outcome(np.full(len(rows), np.nan), np.nan, np.nan, True), (
        f"declined, with {counted(len(done), 'measurement')} of this dtype and device count. It "
        f"takes {FEWEST_RECORDS} of any families. Measure them with `paradnn run core`, or "
        "estimate a chip of the catalogue with --on."
    )


def _log_estimates(table: pd.DataFrame) -> Any:
    return np.log(table[estimate.PART_COLUMNS].to_numpy().sum(axis=1) + 1e-12)


def _where_counted(centre: Any, rows: pd.DataFrame) -> Any:
    return np.where(rows["flops"].notna(), centre, np.nan)


def _shifted(
    records: pd.DataFrame, rows: pd.DataFrame, chip: Chip, variants: Sequence[Variant]
) -> Outcome:
    """The estimate, moved by the records' mean error. The estimate counts as one more record."""
    misses = np.log(numbers(records["step_seconds"])) - _log_estimates(records)
    shift = misses.sum() / (len(misses) + 1)
    reach = np.maximum(estimate.reach_on(chip, variants), np.abs(misses - shift).max())
    return Outcome(_where_counted(_log_estimates(rows) + shift, rows), reach, np.nan, True)
