"""How much faster some chips are estimated to be than a measured platform, on its own work."""

from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from paradnn.comparison import score
from paradnn.comparison.verdict import Basis
from paradnn.costs.closed_forms import closed_form
from paradnn.costs.totals import Costs
from paradnn.estimation.predict import predict_variants
from paradnn.estimation.question import Question
from paradnn.estimation.recorded import CostsOf, costs_from, recorded_passes, variants_of
from paradnn.hardware.catalogue import Chip
from paradnn.spec.variant import Variant
from paradnn.store.platforms import Platform
from paradnn.table.axes import finished, geometric_mean, numbers, usable_predictions

MOST_VARIANTS = 60


@dataclass(frozen=True)
class EstimatedSpeed:
    """One chip's speed as a multiple of the platform's. Its 90% interval is `factor` either way."""

    chip: str
    ratio: float
    factor: float
    basis: Basis
    count: int
    dtype: str


def estimate_speeds(
    platform: Platform, table: pd.DataFrame, chips: Sequence[Chip]
) -> list[EstimatedSpeed]:
    """The fastest chip first. On `core` each chip gets its best batch size, as in a score."""
    best, done = score.best_rungs(table), finished(table)
    done = done[numbers(done["flops"]) > 0]
    if done.empty or not chips:
        return []
    if score.is_attempted(platform, best):
        basis, rates = Basis.WORKLOADS, best.set_index("workload")["rate"]
        work = {rung.id: name for name in rates.index for rung in score.workloads()[name]}
        variants = [rung for name in rates.index for rung in score.workloads()[name]]
        costs: CostsOf = _closed_forms
    else:
        done = done.sort_values("step_seconds").drop_duplicates("variant_id")
        done = done.sort_values("variant_id").head(MOST_VARIANTS)
        rates = pd.Series(numbers(done["flops"] / done["step_seconds"]), done["variant_id"])
        basis, work = Basis.VARIANTS, {each: each for each in rates.index}
        variants = [each.having(dtype="auto", devices="all") for each in variants_of(done)]
        costs = costs_from(done, recorded_passes([platform]))
    guesses, _ = predict_variants(done.iloc[:0], {}, Question(variants), costs, chips)
    guesses = usable_predictions(guesses)
    guesses = guesses.assign(
        work=guesses["variant_id"].map(work), rate=guesses["flops"] / guesses["step_seconds"]
    )
    fastest = guesses.sort_values("rate").drop_duplicates(["platform", "work"], keep="last")
    speeds = [
        EstimatedSpeed(
            chip,
            geometric_mean(rows["rate"] / rows["work"].map(rates)),
            geometric_mean(rows["step_seconds_high"] / rows["step_seconds"]),
            basis,
            len(rows),
            rows["dtype"].iloc[0],
        )
        for chip, rows in fastest.groupby("platform")
    ]
    return sorted(speeds, key=lambda each: -each.ratio)


def _closed_forms(variants: Sequence[Variant]) -> list[Costs]:
    return list(map(closed_form, variants))
