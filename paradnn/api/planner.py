"""One question about plans: where they are estimated, what they cost, and the notes about them."""

from collections.abc import Sequence

import pandas as pd

from paradnn.api.candidates import Candidates, announce_notes
from paradnn.errors import RunError
from paradnn.estimation.notes import CorrectedBy, Invalid, Limits, Note, NothingFits, TunedStack
from paradnn.estimation.plans.correction import site_of
from paradnn.estimation.plans.figures import MEMORY_PARTS, Site
from paradnn.estimation.plans.goals import Goal, Serving, Training
from paradnn.estimation.plans.remedy import smallest_changes
from paradnn.estimation.plans.steps import Memory, passes_by
from paradnn.estimation.predict import cached
from paradnn.estimation.recorded import CostsOf, passes_of
from paradnn.hardware.arithmetic import auto_dtype_on
from paradnn.spec.validity import why_invalid
from paradnn.spec.variant import Variant
from paradnn.units import SECONDS_PER_HOUR


class Planner:
    def __init__(self, candidates: Candidates, goal: Goal, costs_of: CostsOf) -> None:
        self._candidates, self.goal, costs_of = candidates, goal, cached(costs_of)
        self.passes_of = passes_by(costs_of)
        self.notes: list[Note] = [TunedStack(is_serving=isinstance(goal, Serving))]
        if isinstance(goal, Serving):
            self.notes.append(Limits(goal.max_ttft, goal.max_tpot))
        self.sites = self._sites(costs_of)

    def _sites(self, costs_of: CostsOf) -> list[Site]:
        """A chip that a platform has takes that one's place, unless the platform has a price."""
        candidates, passes = self._candidates, passes_of(self._candidates.results.platforms)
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

    def valid(self, plans: Sequence[Variant], site: Site) -> list[Variant]:
        reasons = [why_invalid(plan, plan.device_count) for plan in plans]
        if invalid := [reason for reason in reasons if reason]:
            self.notes.append(Invalid(site.name, len(invalid), invalid[0]))
        return [plan for plan, reason in zip(plans, reasons, strict=True) if not reason]

    def joined(self, tables: Sequence[pd.DataFrame]) -> pd.DataFrame:
        """As one table with their prices. If none of the plans fits, a note says what would."""
        if not any(table["tokens_per_second"].notna().any() for table in tables):
            announce_notes(self.notes)
            raise RunError("No plan could be estimated, for the reasons above.")
        table = pd.concat(tables, ignore_index=True)
        per_second = self._candidates.dollars_per_hour(table) / SECONDS_PER_HOUR
        table["dollars_per_million_tokens"] = per_second / table["tokens_per_second"] * 1e6
        if isinstance(self.goal, Training):
            table["dollars"] = table["dollars_per_million_tokens"] * (self.goal.tokens / 1e6)
        if not table["fits"].any():
            nearest = (table["memory_bytes"] / table["device_memory_bytes"]).idxmin()
            self.notes.append(self._nothing_fits(table.loc[nearest]))
        return table

    def _nothing_fits(self, row: pd.Series) -> NothingFits:
        plan, capacity = row["plan"], row["device_memory_bytes"]
        remedies = smallest_changes(self.goal, plan, capacity, row["auto_dtype"], self.passes_of)
        axes = {axis: plan[axis] for axis in self.goal.searched if axis in plan.axes}
        parts = Memory(*row[MEMORY_PARTS])._asdict()
        return NothingFits(row["platform"], axes, parts, capacity, tuple(remedies))
