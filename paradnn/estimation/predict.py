"""Step times of variants: measured, predicted from a platform's records, or estimated."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from paradnn.arrays import Floats
from paradnn.costs.seconds import EXPLAINED_WITHIN
from paradnn.costs.totals import Costs
from paradnn.estimation.datasheet import estimate
from paradnn.estimation.memory import chance_to_fit
from paradnn.estimation.notes import (
    Estimated,
    Invalid,
    Learned,
    Note,
    NoUnits,
    OtherSetup,
    RecordsInstead,
)
from paradnn.estimation.question import Question
from paradnn.estimation.recorded import CostsOf, Passes, like_records
from paradnn.estimation.records.conformal import FEWEST_RECORDS
from paradnn.estimation.records.memory import fit_by_records
from paradnn.estimation.workloads import (
    IS_ASKED,
    MEMORY_COLUMNS,
    PART_COLUMNS,
    log_estimates,
    memory_columns,
    setup_labels,
    with_costs,
    workload_table,
)
from paradnn.hardware.arithmetic import arithmetic_on
from paradnn.hardware.catalogue import Chip
from paradnn.hardware.chip_names import chip_called
from paradnn.spec.axes import PLATFORM_AXES, Value
from paradnn.spec.validity import why_invalid
from paradnn.spec.variant import Key, Variant
from paradnn.table.axes import finished, numbers
from paradnn.table.noise import log_noise

if TYPE_CHECKING:
    from paradnn.estimation.records.learning import Outcome

_TIMES = ["step_seconds", "step_seconds_low", "step_seconds_high"]


class Prediction(NamedTuple):
    """A table of workloads, with each one's step time, `basis`, `bound`, memory and `fits`."""

    table: pd.DataFrame
    notes: list[Note]


def predict_variants(
    table: pd.DataFrame,
    passes: Passes,
    question: Question,
    costs_of: CostsOf,
    chips: Sequence[Chip] = (),
) -> Prediction:
    """One row for each variant on each platform of `table`, and on each of `chips`."""
    counted_once, notes = cached(costs_of), list[Note]()
    parts = [
        _on_platform(name, records, passes, question, counted_once, notes)
        for name, records in table.groupby("platform", sort=False)
    ]
    for chip in chips:
        estimated = _on_chip(chip, question, counted_once, notes)
        if len(estimated := _without_measured(estimated, chip, table, parts, notes)):
            parts.append(estimated)
    predicted = pd.concat(parts, ignore_index=True)
    if len(rows := predicted[(predicted["basis"] == "estimated") & predicted[IS_ASKED]]):
        is_link_bound = rows["collectives seconds"] > rows[PART_COLUMNS].sum(axis="columns") / 2
        link_bound = tuple(rows.loc[is_link_bound, "platform"].unique())
        notes.append(Estimated(link_bound, bool((rows["feed"] == "host").any())))
    predicted["examples_per_second"] = numbers(predicted["batch_size"]) / predicted["step_seconds"]
    chance = predicted["fit_probability"]
    predicted["fits"] = (chance >= 0.5).astype("boolean").where(chance.notna())
    predicted["memory_bytes"] = predicted["memory_bytes"].clip(upper=2**62).astype("Int64")
    return Prediction(predicted, notes)


def cached(costs_of: CostsOf) -> CostsOf:
    """Many platforms and chips run a variant in the same dtype."""
    known: dict[Key, Costs] = {}

    def counted_once(variants: Sequence[Variant]) -> list[Costs]:
        if new := [variant for variant in variants if variant.key not in known]:
            countable = [v if v["dtype"] else v.having(dtype="auto") for v in new]
            known.update(zip((variant.key for variant in new), costs_of(countable), strict=True))
        return [known[variant.key] for variant in variants]

    return counted_once


def _times(centre: Floats, margin: Floats) -> dict[str, Floats]:
    return dict(zip(_TIMES, np.exp([centre, centre - margin, centre + margin]), strict=True))


def _fit_columns(rows: pd.DataFrame, capacity: float) -> dict[str, Floats]:
    """`capacity` is the bytes that one device offers a step, or 0 if that is unknown."""
    needs = numbers(rows[MEMORY_COLUMNS].sum(axis="columns", skipna=False))
    return {
        "memory_bytes": needs.round(),
        "fit_probability": chance_to_fit(needs, capacity or np.nan),
    }


def _on_chip(chip: Chip, question: Question, costs_of: CostsOf, notes: list[Note]) -> pd.DataFrame:
    placed, is_asked = question.for_chip(chip).placed(partial(estimate.resolve_on, chip))
    costs = costs_of(placed)
    rows = workload_table(placed, costs, chip).assign(**{IS_ASKED: is_asked})
    parts = rows[PART_COLUMNS].to_numpy()
    notes += _format_notes(chip, placed, costs)
    seconds = np.where(parts.sum(axis=1) > 0, parts.sum(axis=1), np.nan)
    rows = rows.assign(
        **_times(np.log(seconds), estimate.margin_on(chip, placed)),
        **_fit_columns(rows, chip.step_bytes),
        cv_error=np.nan,
        extrapolated=False,
        basis="estimated",
        bound=estimate.bounds_of(parts),
        chips=numbers(rows["devices"]) / chip.devices_per_chip,
    )
    return _completed(rows, chip.name, chip, placed, costs, notes)


def _format_notes(chip: Chip, placed: list[Variant], costs: list[Costs]) -> Iterator[NoUnits]:
    """No format is timed at another's rate in silence."""
    asked = ((v["dtype"], each.precision) for v, each in zip(placed, costs, strict=True))
    for dtype, precision in dict.fromkeys(asked):
        used = arithmetic_on(chip, dtype, precision)
        if used.name not in chip.tflops:
            yield NoUnits(chip.name, used.name, None)
        elif used.emulated:
            yield NoUnits(chip.name, precision or dtype, used.name)


def _without_measured(
    estimated: pd.DataFrame,
    chip: Chip,
    table: pd.DataFrame,
    parts: list[pd.DataFrame],
    notes: list[Note],
) -> pd.DataFrame:
    """Measurements win: a platform with this chip answers in the estimate's place where it can."""

    def keys(rows: pd.DataFrame) -> pd.Series:
        return rows["variant_id"] + setup_labels(rows)

    hardware = table.drop_duplicates("platform").set_index("platform")["hardware"]
    for rows in parts[: len(hardware)]:
        name = rows["platform"].iloc[0]
        if chip == chip_called(hardware[name]):
            is_answered = keys(estimated).isin(keys(rows[rows["step_seconds"].notna()]))
            if is_answered.any():
                notes.append(RecordsInstead(chip.name, name))
            estimated = estimated[~is_answered]
    return (
        estimated.assign(platform=f"{chip.name} (estimated)")
        if chip.name in hardware
        else estimated
    )


def _completed(
    rows: pd.DataFrame,
    name: str,
    chip: Chip,
    placed: list[Variant],
    costs: list[Costs],
    notes: list[Note],
) -> pd.DataFrame:
    # An import may not say how many devices it had.
    found = [why_invalid(v, v["devices"]) if v["devices"] else None for v in placed]
    reasons = pd.Series(found, rows.index, object)
    rows.loc[reasons.notna(), [*_TIMES, "cv_error", "fit_probability", "memory_bytes"]] = np.nan
    if len(asked := reasons[rows[IS_ASKED]].dropna()):
        notes.append(Invalid(name, len(asked), asked.iloc[0]))
    rows.loc[rows["step_seconds"].isna(), ["basis", "bound"]] = None
    tokens = np.array([each.tokens for each in costs], dtype=float)
    # Only the catalogue knows which units a device has.
    is_emulated = [
        bool(chip.kinds) and arithmetic_on(chip, v["dtype"] or "float32", each.precision).emulated
        for v, each in zip(placed, costs, strict=True)
    ]
    rates = tokens / rows["step_seconds"]
    return rows.assign(
        platform=name, tokens_per_second=rates, stack="paradnn", emulated=is_emulated
    )


def _on_platform(
    name: str,
    records: pd.DataFrame,
    passes: Passes,
    question: Question,
    costs_of: CostsOf,
    notes: list[Note],
) -> pd.DataFrame:
    # Imported late, since it loads scikit-learn, which a plain estimate does not need.
    from paradnn.estimation.records.learning import learn

    chip, records = estimate.chip_of_platform(records), with_costs(records, passes)
    placed, is_asked = question.placed(_resolver(name, records, notes))
    costs = costs_of(placed)
    wanted = workload_table(placed, like_records(placed, costs, records, passes), chip)
    wanted = wanted.assign(**memory_columns(placed, costs, chip))
    capacity = records["device_memory_bytes"].dropna()
    capacity = capacity.max() if len(capacity) else chip.step_bytes
    wanted = wanted.assign(**{IS_ASKED: is_asked}, **_fit_columns(wanted, capacity))
    found, recorded_setups = [], setup_labels(records)
    for (family, setup), rows in wanted.groupby(["family", setup_labels(wanted)], sort=False):
        alike = records[recorded_setups == setup]
        outcome = learn(alike, rows, chip, [placed[n] for n in rows.index])
        found.append(_with_measurements(_with_outcome(rows, alike, outcome), alike))
        if np.isfinite(outcome.error) or (found[-1]["basis"] != "measured").any():
            learned = Learned(
                name,
                family,
                outcome.method,
                outcome.records,
                of_this_family=int((finished(alike)["family"] == family).sum()),
                error=outcome.error,
                asked=int(rows[IS_ASKED].sum()),
                extrapolated=int((rows[IS_ASKED] & outcome.extrapolated).sum()),
            )
            notes.append(learned)
    per_device = (records["chips"] / numbers(records["devices"])).max()
    rows = pd.concat(found).sort_index().assign(chips=numbers(wanted["devices"]) * per_device)
    return _completed(rows, name, chip, placed, costs, notes)


def _with_outcome(rows: pd.DataFrame, records: pd.DataFrame, outcome: "Outcome") -> pd.DataFrame:
    is_known = rows["params"].notna().to_numpy()
    centre = np.where(is_known, outcome.centre, np.nan)
    is_explained = np.abs(centre - log_estimates(rows)) <= np.log(EXPLAINED_WITHIN)
    bounds = estimate.bounds_of(rows[PART_COLUMNS].to_numpy())
    rows = rows.assign(
        **_times(centre, outcome.margin),
        cv_error=np.where(np.isnan(centre), np.nan, outcome.error),
        extrapolated=outcome.extrapolated,
        basis="predicted",
        bound=np.where(is_explained, bounds, "unexplained"),
    )
    if is_known.any() and len(records):
        own = records[records["family"] == rows["family"].iloc[0]]
        fit = fit_by_records(
            own if len(finished(own)) >= FEWEST_RECORDS else records, rows[is_known]
        )
        for column, values in zip(("memory_bytes", "fit_probability"), fit, strict=True):
            estimated = rows.loc[is_known, column]
            rows.loc[is_known, column] = np.where(np.isnan(values), estimated, values)
    return rows


def _with_measurements(rows: pd.DataFrame, records: pd.DataFrame) -> pd.DataFrame:
    """A variant that was measured keeps its own time, with the noise floor in its interval."""
    done = finished(records).set_index("variant_id")
    is_measured = rows["variant_id"].isin(done.index)
    if not is_measured.any():
        return rows
    own = done.loc[rows.loc[is_measured, "variant_id"]].set_axis(rows.index[is_measured])
    spread = np.log(own["step_seconds_high"] / own["step_seconds_low"]).fillna(0) / 2
    margin = np.hypot(spread, log_noise(own["noise_floor"]))
    rows = rows.copy()
    for column, sign in zip(_TIMES, (0, -1, 1), strict=True):
        rows.loc[is_measured, column] = own["step_seconds"] * np.exp(sign * margin)
    rows.loc[is_measured, "memory_bytes"] = pd.Series(
        numbers(own["memory_bytes"]), own.index
    ).fillna(rows["memory_bytes"])
    rows.loc[is_measured, "bound"] = own["bound"]
    rows.loc[is_measured, ["basis", "extrapolated"]] = "measured", False
    return rows


def _resolver(
    platform: str, records: pd.DataFrame, notes: list[Note]
) -> Callable[[Variant], Variant]:
    """It gives a variant a dtype and a device count that the platform has run its family in."""
    ran = finished(records) if len(finished(records)) else records

    @cache
    def resolved(family: str, axis: str, value: Value) -> Value | None:
        own = ran[ran["family"] == family]
        held: list[Value] = (own if len(own) else ran)[axis].value_counts().index.tolist()
        if not held:
            if value not in ("all", "auto"):
                notes.append(OtherSetup(platform, axis, value, None))
            return None
        if value == "all":
            return max(held)
        if value == "auto":
            return held[0]
        if len(held) > 1 or value in held:
            return value
        notes.append(OtherSetup(platform, axis, value, held[0]))
        return held[0]

    return lambda v: v.having(**{axis: resolved(v.family, axis, v[axis]) for axis in PLATFORM_AXES})
