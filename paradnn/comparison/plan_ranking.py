"""The best plan of each platform for a model, and their order."""

from enum import StrEnum

import numpy as np
import pandas as pd

from paradnn.comparison.recommendation import Unranked, overlapping
from paradnn.estimation.plans.search import does_the_job


class HeldBack(StrEnum):
    """The values of `held_back_by`: why a plan has no larger batch."""

    MEMORY = "memory"
    LIMIT = "a limit"


class RankedBy(StrEnum):
    """The values of `ranked_by`."""

    COST = "cost"
    THROUGHPUT = "throughput"
    # Where the number of chips is searched, more of them would always win.
    PER_CHIP = "throughput per chip"

    def rates(self, plans: pd.DataFrame) -> pd.Series:
        """Higher is better."""
        if self == RankedBy.COST:
            return 1 / plans["dollars_per_million_tokens"]
        return plans["tokens_per_second" + "_per_chip" * (self == RankedBy.PER_CHIP)]


def rank_plans(plans: pd.DataFrame, by: RankedBy, chips_are_searched: bool) -> pd.DataFrame:
    """One row for each platform of one model's plans. `detail` says why one has no `rank`.

    The row of such a platform is that of its nearest plan.
    """
    best = pd.DataFrame([_best(own, by) for _, own in plans.groupby("platform", sort=False)])
    in_time = does_the_job(best)
    if chips_are_searched and in_time.any():
        best.loc[best["detail"].isna() & ~in_time, "detail"] = Unranked.TOO_LONG.value
    best["rate"] = by.rates(best).where(best["detail"].isna())
    best = best.sort_values("rate", ascending=False, kind="stable", ignore_index=True)
    best["rank"] = pd.Series(best.index + 1, dtype="Int64").where(best["rate"].notna())
    spread = np.exp(best["margin"])
    best["tied_with"] = overlapping(best["platform"], best["rate"] / spread, best["rate"] * spread)
    return best.drop(columns="rate").assign(ranked_by=by.value)


def _best(plans: pd.DataFrame, by: RankedBy) -> dict[str, object]:
    fitting = plans[plans["fits"]]
    if fitting.empty:
        return _row(plans, plans["memory_bytes"].idxmin(), Unranked.TOO_LARGE)
    usable = fitting[fitting["meets_limits"]]
    if usable.empty:
        return _row(plans, fitting["limit_share"].idxmin(), Unranked.BREAKS_LIMIT)
    # If every run would take too long, those on the most devices come nearest.
    in_time = does_the_job(usable)
    usable = usable[in_time if in_time.any() else usable["devices"] == usable["devices"].max()]
    lacks_price = by.rates(usable).isna().all()
    # Of plans that are as good, the plainest comes first.
    place = np.log((RankedBy.PER_CHIP if lacks_price else by).rates(usable)).round(6).idxmax()
    return _row(plans, place, Unranked.NO_PRICE if lacks_price else None)


def _row(plans: pd.DataFrame, place: int, detail: Unranked | None) -> dict[str, object]:
    row = plans.loc[place]
    plan, alike = row["plan"], plans[plans["devices"] == row["devices"]]
    is_larger = [
        other["batch_size"] > plan["batch_size"]
        and other.having(batch_size=plan["batch_size"]) == plan
        for other in alike["plan"]
    ]
    larger, held_back = alike[is_larger], None
    if len(larger) and not (larger["fits"] & larger["meets_limits"]).any():
        held_back = (HeldBack.LIMIT if larger["fits"].any() else HeldBack.MEMORY).value
    return {**row.to_dict(), "detail": detail and detail.value, "held_back_by": held_back}
