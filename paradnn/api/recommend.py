"""`paradnn.recommend`."""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import pandas as pd

from paradnn.api.candidates import Candidates
from paradnn.api.common import Runs, announce, flattened, listed
from paradnn.api.goals import assumed_axes, goal_of
from paradnn.api.plans import recommend_plans
from paradnn.api.predict import require_predictions
from paradnn.comparison.recommendation import GOALS, rank_platforms
from paradnn.errors import InputError, suggest
from paradnn.estimation.question import Question
from paradnn.spec.sweep import SweepLike, distinct
from paradnn.spec.variant import Variant
from paradnn.text.caveats import import_note, stack_differences
from paradnn.workers.cpu_tasks import open_sweep

MOST_MODELS = 50
LARGEST_BATCH = 2**20


def recommend(
    *runs: Runs,
    sweep: SweepLike | None = None,
    model: Any = None,
    axes: Mapping[str, Any] | None = None,
    by: str | None = None,
    prices: Mapping[str, float] | None = None,
    on: str | Iterable[str] = (),
    prompt: int | str | None = None,
    answer: int | str | None = None,
    max_ttft: str | float | None = None,
    max_tpot: str | float | None = None,
    tokens: float | str | None = None,
) -> pd.DataFrame:
    """Rank the runs' platforms and the chips of `on` for each model of a sweep.

    `by` is throughput, cost or energy. A platform is ranked at the best of the sweep's batch sizes
    and dtypes that fits. `efficient_batch` also tries the powers of two in the measured range, and
    `largest_batch` those up to 2**20. `larger_may_fit` says that no larger one is known to be too
    large. `tied_with` names the platforms whose 90% intervals overlap its own.

    `model` and `axes` are as for `plan`. A model without runs or chips is ranked on all chips.

    The last five arguments are as for `predict`. With them, each row is a platform's best plan
    among the values of the axes that the sweep leaves open. Plans are ranked by cost if there are
    `prices`, and anything else by throughput, unless `by` says otherwise.
    """
    goal = goal_of(prompt, answer, max_ttft, max_tpot, tokens)
    by = ("cost" if goal and prices else "throughput") if by is None else by
    if goal and by.lower() == "energy":
        raise InputError(
            "--by energy: a plan's power is not estimated. Rank by cost or throughput."
        )
    if by.lower() not in GOALS:
        raise InputError(f"--by: unknown goal {by!r}. {suggest(by, GOALS)}")
    paths = flattened(runs)
    chips = listed(on) or ([] if paths or model is None else ["all"])
    candidates = Candidates.open(paths, chips, prices)
    grids = open_sweep(sweep, model=model, axes=axes, assumed=assumed_axes(goal, is_searched=True))
    if by.lower() == "cost" and not candidates.prices:
        raise InputError("--by cost needs prices. Give each as --price PLATFORM=DOLLARS, per hour.")
    if goal:
        return recommend_plans(candidates, grids, goal, by_cost=by.lower() == "cost")
    asked = list(grids)
    variants = _at_every_batch(asked)
    predicted, notes = candidates.predict(Question(asked, variants, tries_whole_chips=True))
    require_predictions(predicted)
    names = {v.id: str(v.having(batch_size=None, dtype="auto", devices=1)) for v in variants}
    batches = candidates.table["batch_size"].tolist() or [1]
    is_in_range = predicted["batch_size"].between(min(batches), max(batches))
    predicted["model"] = predicted["variant_id"].map(names)
    predicted["in_range"] = is_in_range | (predicted["basis"] == "estimated")

    warnings = list(dict.fromkeys(_software_notes(candidates)))
    for warning in warnings:
        announce(warning)
    ranked = rank_platforms(predicted, candidates.table, by.lower())
    ranked.attrs["notes"] = [*notes, *warnings]
    return ranked


def _software_notes(candidates: Candidates) -> Iterator[str]:
    platforms = candidates.results.platforms
    for pair in itertools.combinations(platforms, 2):
        yield from stack_differences(*pair)
    if candidates.chips:
        yield from (import_note(each) for each in platforms if each.header.imported_from)


def _at_every_batch(asked: list[Variant]) -> list[Variant]:
    models = list(distinct(variant.having(batch_size=None) for variant in asked))
    if len(models) > MOST_MODELS:
        raise InputError(
            f"The sweep has {len(models):,} models, and a recommendation is for up to "
            f"{MOST_MODELS}. Narrow it, or see them all with `paradnn predict`."
        )
    sizes = [2**n for n in range(LARGEST_BATCH.bit_length())]
    variants = [*asked, *(model.having(batch_size=size) for model in models for size in sizes)]
    return list(distinct(variants))
