"""The tables of `predict` and `recommend` with `--prompt` or `--tokens`."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from paradnn.api.candidates import Candidates, announce_notes
from paradnn.api.common import announce
from paradnn.comparison.plan_ranking import RankedBy, rank_plans
from paradnn.comparison.recommendation import Unranked
from paradnn.errors import InputError, RunError
from paradnn.estimation.notes import (
    BreaksLimit,
    CorrectedBy,
    Invalid,
    Limits,
    Note,
    NothingFits,
    NoUnits,
    Replaced,
    TunedStack,
)
from paradnn.estimation.plans.choices import open_axes_of
from paradnn.estimation.plans.correction import site_of
from paradnn.estimation.plans.figures import MEMORY_PARTS, Site
from paradnn.estimation.plans.goals import Goal, Serving, Training
from paradnn.estimation.plans.remedy import smallest_changes
from paradnn.estimation.plans.search import estimate_plans, on_all_devices, search
from paradnn.estimation.plans.steps import Memory, passes_by
from paradnn.estimation.predict import cached
from paradnn.estimation.recorded import CostsOf, recorded_passes
from paradnn.hardware.arithmetic import arithmetic_on, auto_dtype_on
from paradnn.number_formats import matmul_format
from paradnn.spec.sweep import Grid, Sweep
from paradnn.spec.validity import why_invalid
from paradnn.spec.variant import Key, Variant
from paradnn.table.frames import tabulate
from paradnn.table.names import public_table
from paradnn.text.plans import measuring_command, model_of_plan
from paradnn.units import SECONDS_PER_HOUR
from paradnn.workers.counting import counting

MOST_MODELS = 10
# The figures that have an interval.
_RATES = ["tokens_per_second", "tokens_per_second_per_chip", "dollars_per_million_tokens"]
_FIGURES = {
    Serving: ["time_to_first_token", "time_per_output_token", *_RATES],
    Training: ["step_seconds", "hours", "dollars", *_RATES],
}
_ABOUT_A_PLAN = [
    *("basis", "extrapolated", "bound", "bound_share", "emulated"),
    *("chips", "fits", "fit_probability"),
]
_BYTES = ["memory_bytes", *MEMORY_PARTS, "device_memory_bytes"]
_ABOUT_A_RANK = ["ranked_by", "held_back_by", "tied_with", "detail"]


def predict_plans(candidates: Candidates, sweep: Sweep, goal: Goal) -> pd.DataFrame:
    """A row for each valid variant on each platform and chip."""
    asked = _asked(sweep, goal)
    with counting(announce) as costs_of:
        planner = _Planner(candidates, sweep, goal, costs_of)
        table = planner.estimated([plan for _, plan in asked])
    grids = {plan.id: grid for grid, plan in asked}
    table["grid"] = [grids[plan.id] for plan in table["plan"]]
    rows = (plan.row() for plan in _resolved(table))
    axes = tabulate(rows, {"variant_id": "object", "family": "object"}, {})
    parts = table["platform"], axes, _figures(table, goal)
    shown = public_table(pd.concat(parts, axis="columns"))
    shown.attrs["notes"] = announce_notes(planner.notes)
    return shown


def recommend_plans(
    candidates: Candidates, sweep: Sweep, goal: Goal, by_cost: bool
) -> pd.DataFrame:
    """For each model, the best plan of each platform and chip."""
    models: dict[str, list[tuple[Grid, Variant]]] = {}
    for grid, plan in _asked(sweep, goal):
        models.setdefault(model_of_plan(grid, plan, goal), []).append((grid, plan))
    if len(models) > MOST_MODELS:
        raise InputError(
            f"The sweep has {len(models):,} models, and plans are searched for up to "
            f"{MOST_MODELS}. Narrow it, or see them all with `paradnn predict`."
        )
    with counting(announce) as costs_of:
        planner = _Planner(candidates, sweep, goal, costs_of)
        found = {name: planner.ranked(asked, by_cost) for name, asked in models.items()}
    shown = pd.concat(found, names=["model", None]).reset_index("model").reset_index(drop=True)
    shown.attrs["notes"] = announce_notes(planner.notes)
    return shown


class _Planner:
    """One question about plans: where they are estimated, what they cost, and the notes."""

    def __init__(self, candidates: Candidates, sweep: Sweep, goal: Goal, costs_of: CostsOf) -> None:
        self._candidates, self._goal, costs_of = candidates, goal, cached(costs_of)
        self._passes_of = passes_by(costs_of)
        self.notes: list[Note] = [TunedStack(is_serving=isinstance(goal, Serving))]
        if isinstance(goal, Serving):
            self.notes.append(Limits(goal.max_ttft, goal.max_tpot))
        self._sites = self._find_sites(costs_of)
        self.notes += _replaced(sweep, goal)

    def _find_sites(self, costs_of: CostsOf) -> list[Site]:
        """A chip that a platform has takes that one's place, unless the platform has a price."""
        candidates, passes = self._candidates, recorded_passes(self._candidates.results.platforms)
        by_platform = candidates.table.groupby("platform", sort=False)
        sites = [site_of(records, passes, costs_of, self.notes) for _, records in by_platform]
        for chip in candidates.chips:
            own = next((site for site in sites if site.correct and site.chip == chip), None)
            if own:
                self.notes.append(CorrectedBy(chip.name, own.name))
                if own.name == chip.name or own.name not in candidates.prices:
                    sites.remove(own)
            is_taken = any(site.name == chip.name for site in sites)
            name = f"{chip.name} (estimated)" if is_taken else chip.name
            sites.append(
                Site(name, chip, auto_dtype_on(chip), correct=own.correct if own else None)
            )
        return sites

    def estimated(self, asked: Sequence[Variant]) -> pd.DataFrame:
        """Each valid plan on each site."""
        self.notes += self._unknown_rates(asked)
        tables = []
        for plans, sites in on_all_devices(asked, self._sites):
            reasons = [why_invalid(plan, plan.device_count) for plan in plans]
            if invalid := [reason for reason in reasons if reason]:
                self.notes.append(Invalid(sites[0].name, len(invalid), invalid[0]))
            if valid := [plan for plan, reason in zip(plans, reasons, strict=True) if not reason]:
                tables += estimate_plans(self._goal, valid, sites, self._passes_of)
        return self._joined(tables)

    def ranked(self, asked: list[tuple[Grid, Variant]], by_cost: bool) -> pd.DataFrame:
        """Of one model, the best plan of each site."""
        self.notes += self._unknown_rates([plan for _, plan in asked])
        goal, table = self._goal, self._joined(list(self._searched(asked)))
        is_per_chip = any(
            "devices" in open_axes_of(goal, plan, grid.stated) for grid, plan in asked
        )
        by = RankedBy.COST if by_cost else RankedBy.PER_CHIP if is_per_chip else RankedBy.THROUGHPUT
        best = rank_plans(table, by, chips_are_searched=is_per_chip)
        breaks_limit = best["detail"] == Unranked.BREAKS_LIMIT
        if breaks_limit.any() and not (best["fits"] & best["meets_limits"]).any():
            row = best.loc[best.loc[breaks_limit, "limit_share"].idxmin()]
            waits = row["time_to_first_token"], row["time_per_output_token"]
            self.notes.append(BreaksLimit(row["platform"], *waits))
        best.loc[breaks_limit | ~best["fits"], _FIGURES[type(goal)]] = np.nan
        plans = _resolved(best)
        axes = {axis: [plan.axes.get(axis) for plan in plans] for axis in ("dtype", *goal.searched)}
        parts = best[["rank", "platform"]].assign(**axes), _figures(best, goal), best[_ABOUT_A_RANK]
        return pd.concat(parts, axis="columns")

    def _unknown_rates(self, plans: Sequence[Variant]) -> Iterator[NoUnits]:
        """No chip is left out in silence."""
        formats = dict.fromkeys((plan["dtype"], plan["quantization"]) for plan in plans)
        for site, (dtype, quantization) in itertools.product(self._sites, formats):
            dtype = site.auto_dtype if dtype == "auto" else dtype
            used = arithmetic_on(site.chip, dtype, matmul_format(quantization))
            if used.name not in site.chip.tflops:
                yield NoUnits(site.name, used.name, None)

    def _searched(self, asked: list[tuple[Grid, Variant]]) -> Iterator[pd.DataFrame]:
        for grid, plan in asked:
            open_axes = open_axes_of(self._goal, plan, grid.stated)
            for (own,), sites in on_all_devices([plan], self._sites):
                tables = search(self._goal, own, open_axes, sites, self._passes_of)
                if not tables and (reason := why_invalid(own, own.device_count)):
                    self.notes.append(Invalid(sites[0].name, 1, reason))
                yield from (table.assign(grid=[grid] * len(table)) for table in tables)

    def _joined(self, tables: Sequence[pd.DataFrame]) -> pd.DataFrame:
        """As one table with their prices. If none of the plans fits, a note says what would."""
        if not any(table["tokens_per_second"].notna().any() for table in tables):
            announce_notes(self.notes)
            raise RunError("No plan could be estimated, for the reasons above.")
        table = pd.concat(tables, ignore_index=True)
        per_second = self._candidates.dollars_per_hour(table) / SECONDS_PER_HOUR
        table["dollars_per_million_tokens"] = per_second / table["tokens_per_second"] * 1e6
        if isinstance(self._goal, Training):
            table["dollars"] = table["dollars_per_million_tokens"] * (self._goal.tokens / 1e6)
        if not table["fits"].any():
            nearest = (table["memory_bytes"] / table["device_memory_bytes"]).idxmin()
            self.notes.append(self._nothing_fits(table.loc[nearest]))
        return table

    def _nothing_fits(self, row: pd.Series) -> NothingFits:
        plan, capacity = row["plan"], row["device_memory_bytes"]
        remedies = smallest_changes(self._goal, plan, capacity, row["auto_dtype"], self._passes_of)
        axes = {axis: plan[axis] for axis in self._goal.searched if axis in plan.axes}
        parts = Memory(*row[MEMORY_PARTS])._asdict()
        return NothingFits(row["platform"], axes, parts, capacity, tuple(remedies))


def _asked(sweep: Sweep, goal: Goal) -> list[tuple[Grid, Variant]]:
    """Each distinct plan, with the grid that it is from."""
    found: dict[Key, tuple[Grid, Variant]] = {}
    for grid in sweep.grids:
        if "length" not in grid.values:
            raise InputError(
                f"{grid.family} has no axis length, so it has no tokens to plan for. "
                "Leave out --prompt and --tokens to predict its steps."
            )
        if isinstance(goal, Serving) and grid.plugin and not grid.plugin.framework.is_flax:
            raise InputError(
                f"{grid.family} cannot decode, so it cannot be served here. Give the axes of the "
                "nearest llm, or a Flax family with a cache."
            )
        for plan in map(goal.plan, grid):
            _check_positions(plan, goal)
            found.setdefault(plan.key, (grid, plan))
    return list(found.values())


def _check_positions(plan: Variant, goal: Goal) -> None:
    """A plan has the length of half an answer, but the model must reach the end of one."""
    positions = plan.axes.get("positions", 0) if plan.built_in else 0
    if isinstance(goal, Serving) and 0 < positions < goal.prompt + goal.answer:
        raise InputError(
            f"--prompt and --answer add up to {goal.prompt + goal.answer:,} tokens, but the model "
            f"has only {positions:,} positions. Shorten one of them."
        )


def _replaced(sweep: Sweep, goal: Goal) -> Iterator[Note]:
    for grid in sweep.grids:
        plan, stated = goal.plan(next(iter(grid))), sorted(grid.stated & {"mode", "length"})
        axes = stated if isinstance(goal, Serving) else {*stated} - {"length"}
        if changed := tuple(axis for axis in axes if grid.values[axis] != [plan[axis]]):
            yield Replaced(changed)


def _resolved(table: pd.DataFrame) -> list[Variant]:
    pairs = zip(table["plan"], table["auto_dtype"], strict=True)
    return [plan.resolved(dtype, plan.device_count) for plan, dtype in pairs]


def _figures(table: pd.DataFrame, goal: Goal) -> pd.DataFrame:
    """The columns that both verbs give."""
    columns: dict[str, object] = {}
    spread = np.exp(table["margin"])
    for name in _FIGURES[type(goal)]:
        values = table[name]
        columns |= {name: values, f"{name}_low": values / spread, f"{name}_high": values * spread}
    if isinstance(goal, Serving):
        columns |= {name: table[name] for name in ("prompt_share", "meets_limits")}
    columns |= {"stack": "tuned"} | {name: table[name] for name in _ABOUT_A_PLAN}
    columns |= {name: table[name].clip(upper=2**62).round().astype("Int64") for name in _BYTES}
    commands = map(measuring_command, table["grid"], map(goal.steps, table["plan"]))
    return pd.DataFrame(columns).assign(command=list(commands))
