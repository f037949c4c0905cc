"""The variants and costs behind a table's rows, found without any plug-in's code."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace

import pandas as pd

from paradnn.costs.closed_forms import forward_pass
from paradnn.costs.operations import Array, ForwardPass
from paradnn.costs.step import Execution
from paradnn.costs.totals import Costs, total_costs
from paradnn.number_formats import number_format
from paradnn.spec.families import FAMILIES
from paradnn.spec.variant import Variant
from paradnn.store.platforms import Platform
from paradnn.table.axes import axes_of, finished
from paradnn.table.encoding import plain_rows

CostsOf = Callable[[Sequence[Variant]], list[Costs]]
# The forward passes that records of traced families hold, by `variant_id` and then by dtype.
Passes = Mapping[str, Mapping[str, ForwardPass]]
NO_PASSES: Passes = {}
COSTS = ["params", "flops", "bytes", "products", "activations"]


def recorded_passes(platforms: Iterable[Platform]) -> Passes:
    passes: dict[str, dict[str, ForwardPass]] = {}
    for platform in platforms:
        for (variant_id, dtype, _), record in platform.records.items():
            if record.forward_pass and dtype:
                passes.setdefault(variant_id, {})[dtype] = record.forward_pass
    return passes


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


def recorded_costs(
    table: pd.DataFrame, variants: Sequence[Variant], passes: Passes = NO_PASSES
) -> list[Costs]:
    """From the closed form or the recorded pass. An import or an older record has only totals."""
    found = []
    for variant, totals in zip(variants, plain_rows(table[COSTS]), strict=True):
        known = variant.having(dtype=variant["dtype"] or "auto")
        forward = forward_pass(known) or _recorded_pass(known, passes.get(variant.id, {}))
        found.append(
            total_costs(known, forward, Execution(), False) if forward else Costs(**totals)
        )
    return found


def _recorded_pass(variant: Variant, by_dtype: Mapping[str, ForwardPass]) -> ForwardPass | None:
    """In another dtype than was recorded, the arrays of the recorded one take its width."""
    if variant["dtype"] in by_dtype or not by_dtype:
        return by_dtype.get(variant["dtype"])
    dtype, forward = next(iter(by_dtype.items()))
    widths = {number_format(dtype).bits: number_format(variant["dtype"]).bits}

    def resized(arrays: tuple[Array, ...]) -> tuple[Array, ...]:
        return tuple(each._replace(bits=widths.get(each.bits, each.bits)) for each in arrays)

    operations = [
        each._replace(operands=resized(each.operands), results=resized(each.results))
        for each in forward.operations
    ]
    held = (each._replace(bits=widths.get(each.bits, each.bits)) for each in forward.held)
    # Training holds its weights in float32, whatever its dtype.
    return forward._replace(
        operations=operations, held=forward.held if variant["mode"] == "train" else tuple(held)
    )


def costs_from(table: pd.DataFrame, passes: Passes) -> CostsOf:
    """For the variants that `table` has a row for."""
    by_id = table.set_index("variant_id")
    return lambda variants: recorded_costs(by_id.loc[[v.id for v in variants]], variants, passes)


def like_records(
    variants: Sequence[Variant], costs: Sequence[Costs], records: pd.DataFrame, passes: Passes
) -> list[Costs]:
    """If a traced family has records with only their totals, all its variants are judged so."""
    done = finished(records)
    lacking = set(done.loc[~done["variant_id"].isin(list(passes)), "family"])
    return [
        replace(each, forward=None) if v.family in lacking and not v.has_closed_form else each
        for v, each in zip(variants, costs, strict=True)
    ]
