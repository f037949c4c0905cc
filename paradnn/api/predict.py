"""`paradnn.predict`."""

from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd

from paradnn.api.candidates import Candidates
from paradnn.api.common import Runs
from paradnn.api.goals import assumed_axes, goal_of
from paradnn.api.plans import predict_plans
from paradnn.errors import RunError
from paradnn.estimation.question import Question
from paradnn.spec.axes import COMMON_AXES
from paradnn.spec.columns import LEADING
from paradnn.spec.sweep import SweepLike
from paradnn.table.names import public_table
from paradnn.workers.cpu_tasks import open_sweep

_SHOWN = [
    *("step_seconds", "step_seconds_low", "step_seconds_high", "examples_per_second"),
    *("fits", "fit_probability", "extrapolated", "cv_error", "tokens_per_second"),
    *("params", "flops", "basis", "bound", "memory_bytes", "chips", "examples_per_dollar"),
    *("stack", "emulated"),
]


def require_predictions(predicted: pd.DataFrame) -> None:
    if predicted["step_seconds"].isna().all():
        raise RunError("None of these variants could be predicted, for the reasons above.")


def predict(
    *runs: Runs,
    sweep: SweepLike | None = None,
    model: Any = None,
    axes: Mapping[str, Any] | None = None,
    on: str | Iterable[str] = (),
    prices: Mapping[str, float] | None = None,
    prompt: int | str | None = None,
    answer: int | str | None = None,
    max_ttft: str | float | None = None,
    max_tpot: str | float | None = None,
    tokens: float | str | None = None,
) -> pd.DataFrame:
    """Each variant's step time with a 90% interval, on the runs' platforms and the chips of `on`.

    `basis` says whether a row is `measured`, `predicted` from its platform's records, or
    `estimated` without any. `cv_error` is the model's median error on records it did not see.
    Rows are empty where there is too little data, and `attrs["notes"]` says why. `prices` are
    dollars per hour, of a platform or of one chip. `model` and `axes` are as for `plan`.

    With `prompt` and `answer`, in tokens, each variant is a server with `batch_size` requests in
    flight. `max_ttft` and `max_tpot` limit its times to the first token and per token. With
    `tokens`, each variant trains on that many. Such rows are for a tuned `stack`.
    """
    goal = goal_of(prompt, answer, max_ttft, max_tpot, tokens)
    candidates = Candidates.open(runs, on, prices)
    grids = open_sweep(sweep, model=model, axes=axes, assumed=assumed_axes(goal))
    if goal:
        return predict_plans(candidates, grids, goal)
    variants = list(grids)
    predicted, notes = candidates.predict(Question(variants))
    require_predictions(predicted)
    own = dict.fromkeys(axis for variant in variants for axis in variant.own_axes)
    table = public_table(predicted[[*LEADING, *own, *COMMON_AXES, *_SHOWN, "own_axes"]])
    table.attrs["notes"] = notes
    return table
