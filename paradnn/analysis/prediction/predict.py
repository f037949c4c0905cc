"""Predictions for a sweep's variants on each platform of a table."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from paradnn.analysis.axes import finished, numbers
from paradnn.analysis.prediction.memory import fit_probability
from paradnn.analysis.prediction.step_time import FEWEST_RECORDS, StepTimeModel, conformal_bound
from paradnn.analysis.prediction.workloads import with_costs, workload_table
from paradnn.costs.totals import Costs
from paradnn.spec.axes import COMMON_AXES, PLATFORM_AXES
from paradnn.spec.sweep import distinct
from paradnn.spec.validity import why_invalid
from paradnn.spec.variant import Variant
from paradnn.units import counted

CostsOf = Callable[[Sequence[Variant]], list[Costs]]
# The three step times, and what comes with them.
_OUTCOME = ("step_seconds", "step_seconds_low", "step_seconds_high", "cv_error")


def predict_variants(
    table: pd.DataFrame, variants: Sequence[Variant], costs_of: CostsOf, notes: list[str]
) -> pd.DataFrame:
    """One row per platform and variant. `notes` gains each model's error, and each refusal."""
    parts = []
    for platform, records in with_costs(table).groupby("platform", sort=False):
        placed = _place(platform, records, variants, notes)
        costs = costs_of([v.having(dtype=v["dtype"] or "auto") for v in placed])
        wanted = workload_table(placed, costs)
        found = []
        for (family, *setup), rows in wanted.groupby(
            ["family", *PLATFORM_AXES], sort=False, dropna=False
        ):
            alike = records[(_label(records["dtype"]) == _label(pd.Series(setup[:1]))[0])]
            alike = alike[_label(alike["devices"]) == _label(pd.Series(setup[1:]))[0]]
            outcome, note = _predict(alike, family, rows)
            notes.append(f"{platform}, {family}: {note}")
            found.append(outcome)
        valid = [not v["devices"] or not why_invalid(v, v["devices"]) for v in placed]
        outcomes = pd.concat(found)
        outcomes.loc[wanted.index[np.logical_not(valid)], [*_OUTCOME, "fit_probability"]] = np.nan
        if invalid := valid.count(False):
            notes.append(f"{platform}: {counted(invalid, 'variant')} would be invalid there.")
        tokens = pd.Series([each.tokens for each in costs], index=wanted.index, dtype=float)
        outcomes["tokens_per_second"] = tokens / outcomes["step_seconds"]
        parts.append(wanted.join(outcomes).assign(platform=platform))
    predicted = pd.concat(parts, ignore_index=True)
    predicted["examples_per_second"] = numbers(predicted["batch_size"]) / predicted["step_seconds"]
    predicted["fits"] = (
        (predicted["fit_probability"] >= 0.5)
        .astype("boolean")
        .where(predicted["fit_probability"].notna())
    )
    return predicted[["platform", *predicted.columns.drop("platform")]]


def _label(column: pd.Series) -> pd.Series:
    return column.astype(object).map(
        lambda v: "" if pd.isna(v) else v if isinstance(v, str) else str(int(v))
    )


def _place(
    platform: str, records: pd.DataFrame, variants: Sequence[Variant], notes: list[str]
) -> list[Variant]:
    """`variants` with a dtype and a device count that the platform has run their family in."""
    ran = finished(records) if len(finished(records)) else records

    @cache
    def resolved(family: str, axis: str, value: Any) -> Any:
        own = ran[ran["family"] == family]
        held = (own if len(own) else ran)[axis].value_counts().index.tolist() or [None]
        if value == "all":
            return max(held)
        if value == "auto":
            return held[0]
        if len(held) > 1 or value in held:
            return value
        note = f"{platform} has no records with {axis}={value}: predicting for "
        if (note := f"{note}{held[0] or 'its own'}.") not in notes:
            notes.append(note)
        return held[0]

    return list(
        distinct(
            v.having(**{axis: resolved(v.family, axis, v[axis]) for axis in PLATFORM_AXES})
            for v in variants
        )
    )


def _predict(records: pd.DataFrame, family: str, rows: pd.DataFrame) -> tuple[pd.DataFrame, str]:
    outcome = pd.DataFrame(np.nan, index=rows.index, columns=[*_OUTCOME, "fit_probability"])
    outcome["extrapolated"] = True
    # Overflowed values may run at another speed.
    done = finished(records)
    done = done[~done["warnings"].str.contains("non_finite").astype(bool)]
    own = done[done["family"] == family]
    if len(own) >= FEWEST_RECORDS:
        model = StepTimeModel(own)
        centre, reach = model.predict(rows)
        error = model.error
        outcome["extrapolated"] = model.encoding.beyond(rows)
        records = records[records["family"] == family]
        note = f"cross-validated median error {error:.1%}, from {counted(len(own), 'record')}."
    else:
        across = (
            _across_families(done[done["flops"].notna()], family)
            if rows["flops"].notna().all()
            else None
        )
        if across is None:
            return outcome, (
                f"declined, with {counted(len(own), 'measurement')} of this dtype and device "
                "count. It takes "
                f"{FEWEST_RECORDS}, or as many of each of two other families. "
                "Measure more with `paradnn run`."
            )
        model, errors = across
        centre, reach = model.predict(rows)
        reach, error = (
            np.maximum(reach, conformal_bound(np.abs(errors))),
            float(np.median(np.abs(np.expm1(errors)))),
        )
        note = (
            "predicted from other families, "
            f"with a median error of {error:.0%} when one of those is held out."
        )
    if beyond := int(outcome["extrapolated"].sum()):
        note += f" {beyond:,} of {counted(len(rows), 'variant')} lie outside what was measured."
    known = rows["params"].notna()
    for column, values in zip(
        _OUTCOME,
        (np.exp(centre), np.exp(centre - reach), np.exp(centre + reach), error),
        strict=True,
    ):
        outcome[column] = pd.Series(values, index=rows.index).where(known)
    if known.any():
        outcome.loc[known, "fit_probability"] = fit_probability(records, rows[known])
    return outcome, note


def _across_families(done: pd.DataFrame, family: str) -> tuple[StepTimeModel, Any] | None:
    """A model on the costs alone, and its log errors on each family when it has not seen
    that one.
    """
    sizes = done.loc[done["family"] != family, "family"].value_counts()
    others = sizes.index[sizes >= FEWEST_RECORDS]
    if len(others) < 2:
        return None
    axes, errors = list(COMMON_AXES), []
    for other in others:
        held_out = done["family"] == other
        centre, _ = StepTimeModel(done[~held_out], axes).posterior(done[held_out])
        errors.append(centre - np.log(numbers(done.loc[held_out, "step_seconds"])))
    return StepTimeModel(done, axes), np.concatenate(errors)
