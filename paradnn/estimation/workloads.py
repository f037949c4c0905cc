"""Variants as rows with their costs, and as numbers for a regression."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from paradnn.arrays import Flags, Floats
from paradnn.costs.totals import Costs
from paradnn.estimation.datasheet.estimate import chip_of_platform, estimate_parts
from paradnn.estimation.datasheet.step_parts import PARTS
from paradnn.estimation.memory import estimate_memory
from paradnn.estimation.recorded import (
    COSTS,
    NO_PASSES,
    Passes,
    like_records,
    recorded_costs,
    variants_of,
)
from paradnn.hardware.catalogue import Chip
from paradnn.spec.axes import PLATFORM_AXES
from paradnn.spec.variant import Variant
from paradnn.table.axes import as_text, axes_of, is_numeric, levels, numbers, varying_axes
from paradnn.table.frames import tabulate

# A table of workloads has the `COSTS`, and the columns below. No axis has a space in its name.
# The seconds that the estimate gives each part of the step.
PART_COLUMNS = [f"{name} seconds" for name in PARTS]
INPUT_ELEMENTS = "input elements"
# One device's memory: what it holds between steps, and what a step needs besides.
MEMORY_COLUMNS = ["held bytes", "working bytes"]
# Whether the user asked about the variant, which may be only an extra batch size otherwise.
IS_ASKED = "is asked"


def workload_table(variants: Sequence[Variant], costs: Sequence[Costs], chip: Chip) -> pd.DataFrame:
    """With the parts of each one's estimate on `chip`."""
    leading = {"variant_id": "object", "family": "object"}
    table = tabulate((variant.row() for variant in variants), leading, {})
    return table.assign(**_cost_columns(variants, costs, chip))


def with_costs(table: pd.DataFrame, passes: Passes = NO_PASSES) -> pd.DataFrame:
    """One platform's records as a table of workloads."""
    variants = variants_of(table)
    costs = like_records(variants, recorded_costs(table, variants, passes), table, passes)
    columns = _cost_columns(variants, costs, chip_of_platform(table))
    for name in COSTS:
        columns[name] = np.where(table[name].isna(), columns[name], numbers(table[name]))
    return table.assign(**columns)


def _cost_columns(
    variants: Sequence[Variant], costs: Sequence[Costs], chip: Chip
) -> dict[str, Floats]:
    columns = {name: np.array([getattr(each, name) for each in costs], float) for name in COSTS}
    columns |= zip(PART_COLUMNS, estimate_parts(chip, variants, costs).T, strict=True)
    columns |= memory_columns(variants, costs, chip)
    return columns | {INPUT_ELEMENTS: np.array(list(map(_input_elements, costs)), float)}


def memory_columns(
    variants: Sequence[Variant], costs: Sequence[Costs], chip: Chip
) -> dict[str, Floats]:
    needs = [
        estimate_memory(chip, v, each.forward) for v, each in zip(variants, costs, strict=True)
    ]
    return dict(zip(MEMORY_COLUMNS, np.array(needs).reshape(-1, 2).T, strict=True))


def _input_elements(costs: Costs) -> int | None:
    if not (costs.forward and costs.forward.operations):
        return None
    operands = costs.forward.operations[0].operands
    return sum(array.elements for array in operands if not (array.has_gradient or array.is_weight))


def setup_labels(table: pd.DataFrame) -> pd.Series:
    """Each row's dtype and device count, as one text."""
    return as_text(table["dtype"]) + " " + as_text(table["devices"].astype("Int64"))


def log_estimates(table: pd.DataFrame) -> Floats:
    return np.log(numbers(table[PART_COLUMNS].sum(axis="columns")) + 1e-12)


def log_costs(table: pd.DataFrame) -> Floats:
    """One column for each cost. An unknown cost is left to the other features, as a constant."""
    return np.asarray(
        np.log1p(np.nan_to_num(np.column_stack([numbers(table[name]) for name in COSTS])))
    )


class Encoding:
    """The measured values of each axis. Those that vary are features. Any can show a novelty."""

    def __init__(self, table: pd.DataFrame) -> None:
        named = [axis for axis in axes_of(table) if axis not in PLATFORM_AXES]
        self.seen = {axis: levels(table[axis]) for axis in named}
        self.varying = {axis: self.seen[axis] for axis in varying_axes(table)}
        self.numeric = {axis for axis in named if is_numeric(table[axis])}
        costs = log_costs(table)[:, :2]
        self.smallest, self.largest = costs.min(axis=0), costs.max(axis=0)

    def features(self, table: pd.DataFrame) -> list[Floats]:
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

    def beyond(self, table: pd.DataFrame) -> Flags:
        """Which rows lie outside what was measured, on any axis or in size."""
        costs = log_costs(table)[:, :2]
        outside = ((costs < self.smallest - 1e-9) | (costs > self.largest + 1e-9)).any(axis=1)
        for axis, values in self.seen.items():
            if axis in self.numeric and axis in table:
                outside |= (numbers(table[axis]) < values[0]) | (numbers(table[axis]) > values[-1])
            elif axis in table:
                outside |= ~table[axis].isin(values).to_numpy()
        return np.asarray(outside)
