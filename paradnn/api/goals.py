"""The flags that ask `predict` and `recommend` for a plan."""

import math
from typing import Any

from paradnn.errors import InputError
from paradnn.estimation.plans.goals import Goal, Serving, Training
from paradnn.spec.axes import LARGEST_VALUE
from paradnn.spec.one_model import BATCH_SIZES
from paradnn.units import parse_count, parse_duration


def goal_of(
    prompt: int | str | None,
    answer: int | str | None,
    max_ttft: str | float | None,
    max_tpot: str | float | None,
    tokens: float | str | None,
) -> Goal | None:
    """None asks for our own steps, and for no plan."""
    limits = {"--max-ttft": max_ttft, "--max-tpot": max_tpot}
    lengths = {"--prompt": prompt, "--answer": answer}
    given = [flag for flag, value in (lengths | limits).items() if value is not None]
    if given and tokens is not None:
        raise InputError(f"--tokens plans training, and {given[0]} serving. Give one of the two.")
    if not given:
        return None if tokens is None else Training(parse_count(tokens, "--tokens"))
    if prompt is None or answer is None:
        raise InputError(
            f"{given[0]} plans serving, which needs both lengths in tokens. "
            "Give them as in --prompt 1024 --answer 256."
        )
    sizes = parse_count(prompt, "--prompt"), parse_count(answer, "--answer")
    if sum(sizes) > LARGEST_VALUE:
        raise InputError(
            f"--prompt and --answer may add up to {LARGEST_VALUE:,}. Use fewer tokens."
        )
    ttft, tpot = (math.inf if t is None else parse_duration(t, flag) for flag, t in limits.items())
    return Serving(*sizes, ttft, tpot)


def assumed_axes(goal: Goal | None, is_searched: bool = False) -> dict[str, Any]:
    """The values of the axes that a sweep need not state for this goal."""
    if goal is None:
        return {}
    batch = {"batch_size": 1} if is_searched else {}
    if isinstance(goal, Serving):
        return {"mode": "decode", "length": 1, "batch_size": BATCH_SIZES} | batch
    return {"mode": "train", "optimizer": "adam"} | batch
