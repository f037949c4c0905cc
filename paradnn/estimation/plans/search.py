"""The plans for one model on some chips and platforms."""

import math
from collections.abc import Collection, Iterator, Sequence

import numpy as np
import pandas as pd

from paradnn.costs.totals import total_costs
from paradnn.estimation.plans.choices import choices, device_counts
from paradnn.estimation.plans.figures import Plans, Site
from paradnn.estimation.plans.goals import Goal, Training
from paradnn.estimation.plans.steps import TUNED, PassesOf
from paradnn.hardware.catalogue import TERA, Chip
from paradnn.number_formats import DTYPES, number_format
from paradnn.spec.variant import Variant
from paradnn.units import SECONDS_PER_HOUR

# Most hosts have so many.
USUAL_CHIPS = 8
# Training gets more chips for as long as it would take longer than this.
LONGEST_HOURS = 90 * 24


def on_all_devices(
    plans: Sequence[Variant], sites: Sequence[Site]
) -> Iterator[tuple[list[Variant], list[Site]]]:
    """The plans with a number for `devices = "all"`, and the sites on which it is that number."""
    by_count: dict[int, list[Site]] = {}
    has_all = any(plan["devices"] == "all" for plan in plans)
    for site in sites:
        count = max(site.device_counts, default=site.chip.devices_per_chip)
        by_count.setdefault(count if has_all else 1, []).append(site)
    for count, own in by_count.items():
        yield [plan.resolved("auto", count) for plan in plans], own


def estimate_plans(
    goal: Goal, plans: Sequence[Variant], sites: Sequence[Site], passes_of: PassesOf
) -> list[pd.DataFrame]:
    """A table for each site, with a row for each of some valid plans."""
    by_width: dict[int, Plans] = {}
    tables = []
    for site in sites:
        if (bits := number_format(site.auto_dtype).bits) not in by_width:
            by_width[bits] = Plans(goal, plans, passes_of, site.auto_dtype)
        tables.append(by_width[bits].on(site))
    return tables


def search(
    goal: Goal,
    asked: Variant,
    open_axes: Collection[str],
    sites: Sequence[Site],
    passes_of: PassesOf,
) -> list[pd.DataFrame]:
    """Some tables of plans like `asked`.

    A chip is tried in every number up to `USUAL_CHIPS`. Beyond that, it is tried up to twice the
    fewest on which some plan does the job. A platform is tried as it was measured.
    """
    is_open = "devices" in open_axes
    counts = device_counts(goal) if is_open else [asked.device_count]
    own_counts = {count for site in sites for count in site.device_counts} if is_open else set()
    least = _least_devices(goal, asked, sites, passes_of) if is_open else {}
    fewest: dict[str, int] = {}
    found: dict[str, list[pd.DataFrame]] = {}

    def is_tried(site: Site, count: int) -> bool:
        if not is_open or site.device_counts:
            return not is_open or count in site.device_counts
        most = max(USUAL_CHIPS * site.chip.devices_per_chip, 2 * fewest.get(site.name, count))
        return count in counts and min(least[site.name], counts[-1]) <= count <= most

    def try_on(count: int, tried: list[Site]) -> None:
        plans = choices(goal, asked.having(devices=count), open_axes) if tried else []
        tables = estimate_plans(goal, plans, tried, passes_of) if plans else []
        for site, table in zip(tried, tables, strict=False):
            if "quantization" in open_axes:
                # A format that the chip lacks is taken only if the user asks for it.
                is_wide = np.array([plan["quantization"] == "none" for plan in plans])
                table = table[~table["emulated"] | is_wide]
            table = table[table["tokens_per_second"].notna()]
            if does_the_job(table).any():
                fewest.setdefault(site.name, count)
            found.setdefault(site.name, []).append(table)

    for count in sorted({*counts, *own_counts}):
        try_on(count, [site for site in sites if is_tried(site, count)])
    # A model may not divide among as many chips as it needs. Then it gets the most that it can.
    for count in reversed(counts):
        try_on(count, [site for site in sites if site.name not in found and not site.device_counts])
    return [table for tables in found.values() for table in tables]


def _least_devices(
    goal: Goal, asked: Variant, sites: Sequence[Site], passes_of: PassesOf
) -> dict[str, float]:
    """Fewer could not hold the weights in 4 bits, or train in time at their peak."""
    step = goal.steps(asked.having(batch_size=asked.passes))[0].resolved("float32", 1)
    (forward,) = passes_of([step])
    size = flops = 0.0
    if forward:
        size, costs = forward.params / 2, total_costs(step, forward, TUNED, with_work=False)
        if isinstance(goal, Training):
            unmasked = (costs.flops or 0) - (costs.masked_flops or 0)
            flops = unmasked / step["batch_size"] / step["length"] * goal.tokens

    def least(chip: Chip) -> float:
        rate = max(chip.tflops.get(name, 0) for name in DTYPES) * TERA / chip.devices_per_chip
        in_time = flops / (rate or math.inf) / (LONGEST_HOURS * SECONDS_PER_HOUR)
        return max(size / (chip.step_bytes or math.inf), in_time, chip.devices_per_chip)

    return {site.name: least(site.chip) for site in sites}


def does_the_job(plans: pd.DataFrame) -> pd.Series:
    is_usable = plans["fits"] & plans["meets_limits"]
    return is_usable & (plans["hours"] <= LONGEST_HOURS) if "hours" in plans else is_usable
