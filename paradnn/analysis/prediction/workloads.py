"""Variants as rows with their costs, and as numbers for a regression."""

from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from paradnn.analysis.axes import as_text, axes_of, is_numeric, levels, numbers, varying_axes
from paradnn.analysis.estimates.estimate import PART_COLUMNS, chip_of_platform, estimate_parts
from paradnn.analysis.export import plain_rows
from paradnn.analysis.frames import tabulate
from paradnn.costs.closed_forms import closed_form
from paradnn.costs.totals import Costs
from paradnn.hardware.catalogue import Chip
from paradnn.spec.axes import PLATFORM_AXES
from paradnn.spec.families import FAMILIES
from paradnn.spec.variant import Variant

COSTS = ("params", "flops", "bytes", "products", "activations")


def _features(costs: Costs) -> dict[str, int | None]:
    return {name: getattr(costs, name) for name in COSTS}


def workload_table(variants: Sequence[Variant], costs: Sequence[Costs], chip: Chip) -> pd.DataFrame:
    """With the parts of each one's estimate on `chip`."""
    rows = (
        {"variant_id": variant.id, "family": variant.family, **variant.axes, **_features(found)}
        for variant, found in zip(variants, costs, strict=True)
    )
    leading = {"variant_id": "object", "family": "object"}
    table = tabulate(rows, leading, dict.fromkeys(COSTS, "float64"))
    return table.assign(**_estimate_columns(variants, costs, chip))


def _estimate_columns(
    variants: Sequence[Variant], costs: Sequence[Costs], chip: Chip
) -> dict[str, Any]:
    parts = dict(zip(PART_COLUMNS, estimate_parts(chip, variants, costs).T, strict=True))
    return parts | {"_inputs": np.array([_input_elements(each) for each in costs], dtype=float)}


def _input_elements(costs: Costs) -> int | None:
    if not (costs.forward and costs.forward.operations):
        return None
    operands = costs.forward.operations[0].operands
    return sum(array.elements for array in operands if not (array.has_gradient or array.is_weight))


def variants_of(table: pd.DataFrame) -> list[Variant]:
    """The variant of each row."""
    found = {}
    for family, rows in table.reset_index(drop=True).groupby("family", sort=False):
        # An imported file may leave an axis unknown, which is part of the id too.
        is_ours = family in FAMILIES and not FAMILIES[family].yields_name
        unknown = dict.fromkeys(["dtype", *(FAMILIES[family].axes if is_ours else ())])
        for place, axes in zip(rows.index, plain_rows(rows[axes_of(rows)]), strict=True):
            found[place] = Variant.of(family, **unknown | axes)
    return [found[place] for place in range(len(table))]


def recorded_costs(table: pd.DataFrame, variants: Sequence[Variant]) -> list[Costs]:
    """From the closed form, or else the totals that each row holds."""
    forms = (closed_form(v.having(dtype=v["dtype"] or "auto"), with_work=False) for v in variants)
    totals = plain_rows(table[list(COSTS)])
    return [form if form.params else Costs(**own) for form, own in zip(forms, totals, strict=True)]


def costs_from(table: pd.DataFrame) -> Callable[[Sequence[Variant]], list[Costs]]:
    """Gives the costs of variants that `table` has a row for, without any plug-in's code."""
    by_id = table.set_index("variant_id")
    return lambda variants: recorded_costs(by_id.loc[[v.id for v in variants]], variants)


def setup_labels(table: pd.DataFrame) -> pd.Series:
    """Each row's dtype and device count, as one text."""
    return as_text(table["dtype"]) + " " + as_text(table["devices"].astype("Int64"))


def like_records(
    variants: Sequence[Variant], costs: Sequence[Costs], recorded: Container[str] | None = None
) -> list[Costs]:
    """The costs as records would hold them, for the families that are `recorded`, or for all.

    A traced family's records have only its totals, so its variants must be judged by theirs.
    """

    def has_totals_only(variant: Variant) -> bool:
        is_traced = not (variant.built_in and variant.built_in.closed_form)
        return is_traced and (recorded is None or variant.family in recorded)

    pairs = zip(variants, costs, strict=True)
    return [replace(each, forward=None) if has_totals_only(v) else each for v, each in pairs]


def with_costs(table: pd.DataFrame) -> pd.DataFrame:
    """One platform's records with their estimates, and any costs that a closed form adds."""
    variants = variants_of(table)
    costs = recorded_costs(table, variants)
    known = pd.DataFrame(map(_features, costs), index=table.index, columns=COSTS, dtype=float)
    table = table.assign(**{name: numbers(table[name]) for name in COSTS}).fillna(known)
    return table.assign(**_estimate_columns(variants, costs, chip_of_platform(table)))


def log_costs(table: pd.DataFrame) -> Any:
    """One column for each cost. An unknown cost is left to the other features, as a constant."""
    return np.log1p(np.nan_to_num(np.column_stack([numbers(table[name]) for name in COSTS])))


@dataclass(frozen=True)
class Encoding:
    """The measured values of each axis that is a feature, and of each that could show a novelty."""

    varying: dict[str, list[Any]]
    seen: dict[str, list[Any]]
    numeric: frozenset[str]
    cost_range: tuple[Any, Any]

    @classmethod
    def of(cls, table: pd.DataFrame) -> "Encoding":
        named = [axis for axis in axes_of(table) if axis not in PLATFORM_AXES]
        seen = {axis: levels(table[axis]) for axis in named}
        costs = log_costs(table)[:, :2]
        return cls(
            varying={axis: seen[axis] for axis in varying_axes(table)},
            seen=seen,
            numeric=frozenset(axis for axis in named if is_numeric(table[axis])),
            cost_range=(costs.min(axis=0), costs.max(axis=0)),
        )

    def features(self, table: pd.DataFrame) -> list[Any]:
        """The axes as columns of numbers, on a log scale where they are sizes."""
        columns = []
        for axis, values in self.varying.items():
            column = table[axis] if axis in table else pd.Series(values[0], index=table.index)
            if axis in self.numeric:
                found = np.nan_to_num(numbers(column), nan=values[0])
                columns.append(
                    np.log(np.maximum(found, values[0] / 1e3)) if values[0] > 0 else found
                )
            else:
                columns += [numbers(column.isin([value])) for value in values[1:]]
        return columns

    def beyond(self, table: pd.DataFrame) -> Any:
        """Which rows lie outside what was measured, on any axis or in size."""
        costs = log_costs(table)[:, :2]
        outside = ((costs < self.cost_range[0] - 1e-9) | (costs > self.cost_range[1] + 1e-9)).any(
            axis=1
        )
        for axis, values in self.seen.items():
            if axis in self.numeric and axis in table:
                outside |= (numbers(table[axis]) < values[0]) | (numbers(table[axis]) > values[-1])
            elif axis in table:
                outside |= ~table[axis].isin(values).to_numpy()
        return outside
