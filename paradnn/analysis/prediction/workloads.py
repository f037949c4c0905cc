"""Variants as rows with their costs, and as numbers for a regression."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from paradnn.analysis.axes import axes_of, is_numeric, levels, numbers, varying_axes
from paradnn.analysis.frames import tabulate
from paradnn.costs.closed_forms import closed_form
from paradnn.costs.totals import Costs
from paradnn.spec.axes import PLATFORM_AXES
from paradnn.spec.variant import Variant

COSTS = ("params", "flops", "bytes", "products", "activations")


def _features(costs: Costs) -> dict[str, int | None]:
    return {name: getattr(costs, name) for name in COSTS}


def workload_table(variants: Iterable[Variant], costs: Iterable[Costs]) -> pd.DataFrame:
    rows = (
        {"variant_id": variant.id, "family": variant.family, **variant.axes, **_features(found)}
        for variant, found in zip(variants, costs, strict=True)
    )
    return tabulate(
        rows, {"variant_id": "object", "family": "object"}, dict.fromkeys(COSTS, "float64")
    )


def with_costs(table: pd.DataFrame) -> pd.DataFrame:
    """Costs as floats, with the gaps that a closed form can fill filled."""
    table = table.assign(**{name: numbers(table[name]) for name in COSTS})
    gaps = table[table[list(COSTS)].isna().any(axis=1)]
    for family, rows in gaps.groupby("family"):
        axes = rows[axes_of(rows)].astype(object).to_dict("records")
        found = [
            _features(
                closed_form(Variant.of(family, **each | {"dtype": each.get("dtype", "auto")}))
            )
            for each in axes
        ]
        table = table.fillna(pd.DataFrame(found, index=rows.index, dtype=float))
    return table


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
    def of(cls, table: pd.DataFrame, axes: list[str] | None = None) -> "Encoding":
        named = [
            a for a in axes_of(table) if a not in PLATFORM_AXES and (axes is None or a in axes)
        ]
        seen = {axis: levels(table[axis]) for axis in named}
        costs = log_costs(table)[:, :2]
        return cls(
            varying={axis: seen[axis] for axis in varying_axes(table) if axis in seen},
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
