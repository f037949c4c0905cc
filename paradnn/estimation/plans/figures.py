"""The figures of some plans on any chip."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from paradnn.arrays import Flags, Floats
from paradnn.estimation.datasheet.constants import Constants, Fitted, shipped
from paradnn.estimation.datasheet.estimate import hosts_of, margin_of
from paradnn.estimation.datasheet.step_parts import step_parts
from paradnn.estimation.memory import chance_to_fit
from paradnn.estimation.plans.goals import Figures, Goal
from paradnn.estimation.plans.steps import Memory, PassesOf, TunedSteps, variant_key
from paradnn.hardware.arithmetic import arithmetic_on
from paradnn.hardware.catalogue import Chip
from paradnn.number_formats import matmul_format
from paradnn.spec.variant import Variant

MEMORY_PARTS = [f"{name}_bytes" for name in Memory._fields]


class Correction(NamedTuple):
    """For each step: the time that records give it over its estimate, and that factor's margin.

    Both are NaN where the records say nothing.
    """

    factor: Floats
    margin: Floats
    is_extrapolated: Flags


class Site(NamedTuple):
    """A chip of the catalogue, or a platform that has records."""

    name: str
    chip: Chip
    auto_dtype: str
    # The numbers of devices that a platform has run on.
    device_counts: tuple[int, ...] = ()
    correct: Callable[[Sequence[Variant]], Correction] | None = None


class Plans:
    """Valid plans for one goal, on chips whose `auto` has the width of `auto_dtype`."""

    def __init__(
        self, goal: Goal, plans: Sequence[Variant], passes_of: PassesOf, auto_dtype: str
    ) -> None:
        self._goal, self._plans = goal, plans
        by_role = [list(each) for each in zip(*map(goal.steps, plans), strict=True)]
        places: dict[tuple[object, ...], tuple[int, Variant]] = {}

        def place(step: Variant) -> int:
            return places.setdefault(variant_key(step), (len(places), step))[0]

        self._places = [np.array(list(map(place, steps))) for steps in by_role]
        self._steps = [step for _, step in places.values()]
        self._tuned = TunedSteps(self._steps, passes_of, auto_dtype)
        self._sizes = goal.sizes(plans, by_role)
        self.memory = goal.memory(plans, [self._tuned.memory[each] for each in self._places])
        self._devices = np.array([plan.device_count for plan in plans])
        self._step_devices = np.array([step.device_count for step in self._steps])
        formats = [(plan["dtype"], plan["quantization"]) for plan in plans]
        self._formats = {each: np.array([own == each for own in formats]) for each in set(formats)}

    def kernel_sums(self, chip: Chip, fitted: Fitted) -> Floats:
        return self._tuned.sums(chip, fitted)

    def figures(
        self, chip: Chip, sums: Floats, stack: Constants, factors: Floats | None = None
    ) -> tuple[Figures, Figures]:
        """As the goal gives them. `factors` scale each step."""
        parts = step_parts(sums, hosts_of(chip, self._step_devices), stack)
        parts[parts.sum(axis=1) == 0] = np.nan
        parts *= 1 if factors is None else factors[:, None]
        return self._goal.figures(self._sizes, [parts[each] for each in self._places], stack)

    def on(self, site: Site) -> pd.DataFrame:
        """A row for each `plan`. `margin` is half the width of its times' 90% interval, in logs."""
        chip, software = site.chip, self._goal.software
        margin, is_emulated = np.zeros(len(self._plans)), np.zeros(len(self._plans), bool)
        for (dtype, quantization), own in self._formats.items():
            dtype = site.auto_dtype if dtype == "auto" else dtype
            used = arithmetic_on(chip, dtype, matmul_format(quantization))
            is_emulated[own] = used.emulated
            devices = self._step_devices[self._places[0][own]]
            margin[own] = margin_of(chip, dtype, quantization, devices, software)
        factors, is_corrected, is_extrapolated = None, *np.zeros((2, len(self._plans)), bool)
        if site.correct:
            found = site.correct(self._steps)
            factors, main = np.nan_to_num(found.factor, nan=1), self._places[0]
            is_corrected = ~np.isnan(found.factor[main])
            is_extrapolated = is_corrected & found.is_extrapolated[main]
            margin = np.fmax(margin, found.margin[main])
        sums, stack = self.kernel_sums(chip, shipped()), shipped().stack(chip, software)
        figures, causes = self.figures(chip, sums, stack, factors)
        seconds, needs = np.array(list(causes.values())), self.memory.sum(axis=1)
        # Half a chip is paid for in full.
        chips = np.ceil(self._devices / chip.devices_per_chip)
        return pd.DataFrame(
            {
                "platform": site.name,
                "plan": self._plans,
                "auto_dtype": site.auto_dtype,
                "devices": self._devices,
                "chips": chips,
                **figures,
                "tokens_per_second_per_chip": figures["tokens_per_second"] / chips,
                "meets_limits": figures.get("limit_share", 0) <= 1,
                "margin": margin,
                "basis": np.where(is_corrected, "predicted", "estimated"),
                "extrapolated": is_extrapolated,
                "bound": np.array(list(causes))[seconds.argmax(axis=0)],
                "bound_share": seconds.max(axis=0) / seconds.sum(axis=0),
                "emulated": is_emulated,
                "fits": needs <= chip.step_bytes,
                "fit_probability": chance_to_fit(needs, chip.step_bytes or np.nan),
                "memory_bytes": needs,
                **dict(zip(MEMORY_PARTS, self.memory.T, strict=True)),
                "device_memory_bytes": chip.step_bytes,
            }
        )
