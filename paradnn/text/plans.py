"""Plans as `predict` and `recommend` print them, and the commands that would measure one."""

import shlex
from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd

from paradnn.comparison.plan_ranking import HeldBack
from paradnn.estimation.plans.goals import Goal, Training
from paradnn.spec.one_model import axis_flag
from paradnn.spec.open_models import open_model_name
from paradnn.spec.sweep import Grid
from paradnn.spec.variant import Variant
from paradnn.table.encoding import plain_rows
from paradnn.text.wording import percent, table_of
from paradnn.units import SECONDS_PER_HOUR, counted, dollars, duration, long_duration, si

Row = dict[str, Any]

# Of a recommendation's platforms. The others are in its CSV.
MOST_SHOWN = 8
_LAYOUTS = {"data": "data", "fsdp": "FSDP", "expert": "experts"}
_BOUNDS = {
    "compute": "arithmetic",
    "memory": "reading and writing its memory",
    "communication": "sending data between its chips",
    "overhead": "starting kernels and on the host",
    "prompts": "reading prompts",
}
_HELD_BACK = {
    HeldBack.MEMORY: "a larger batch would not fit",
    HeldBack.LIMIT: "more requests in flight would break a limit",
}


def model_of_plan(grid: Grid, plan: Variant, goal: Goal) -> str:
    """Its name if it has one, without the axes that are the plan's own."""
    is_training = isinstance(goal, Training)
    is_llm = plan.built_in and plan.family == "llm"
    if is_llm and (name := open_model_name(plan.axes, grid.model)):
        uses = ("length", "optimizer", "lora_rank") if is_training else ()
        return ", ".join([name, *(f"{axis} {plan[axis]}" for axis in uses if plan[axis])])
    own = [*goal.searched, "mode", "dtype", *([] if is_training else ["length"])]
    return str(plan.having(**{axis: None for axis in own if axis in plan.axes}))


def measuring_command(grid: Grid, steps: Sequence[Variant]) -> str:
    """It times our own steps of the plan, which then correct its estimate."""

    def command(step: Variant) -> str:
        changed = (n for n, value in step.axes.items() if grid.values[n] not in ([value], [None]))
        assumed = ["mode", "batch_size", "length", *["optimizer"] * (step["mode"] == "train")]
        names = {*assumed, *grid.stated, *changed}
        axes = (axis_flag(step, name) for name in step.axes if name in names)
        flags = (word for axis in axes for word in ("--axis", axis))
        return shlex.join(
            ["paradnn", "run", "--model", grid.model, *flags, "--out", "results/plan"]
        )

    return " && ".join(dict.fromkeys(map(command, steps)))


def plan_table(rows: Sequence[Row], labels: Sequence[Row]) -> str:
    """`labels` has the first cells of each row."""
    return table_of([label | plan_cells(row) for row, label in zip(rows, labels, strict=True)])


def plan_cells(row: Row) -> Row:
    is_serving = "time_per_output_token" in row

    def shown(name: str, words: Any) -> str | None:
        return None if row[name] is None else words(row[name])

    def interval(name: str, words: Any) -> str | None:
        return row[name] and f"{words(row[f'{name}_low'])} to {words(row[f'{name}_high'])}"

    def hours(amount: float) -> str:
        return long_duration(amount * SECONDS_PER_HOUR)

    cells = {"chips": f"{row['chips']:,g}", "layout": _layout(row), "precision": _precision(row)}
    if is_serving:
        cells["requests"] = row["batch_size"]
        cells["first token"] = shown("time_to_first_token", duration)
        cells["per token"] = shown("time_per_output_token", duration)
        cells["tokens/s/chip"] = shown("tokens_per_second_per_chip", _whole)
        cells["$/M tokens"] = shown("dollars_per_million_tokens", dollars)
        cells["90% interval"] = interval("dollars_per_million_tokens", dollars)
        if row["tokens_per_second"] and not cells["90% interval"]:
            cells["90% interval"] = f"{interval('tokens_per_second_per_chip', _whole)} tokens/s"
    else:
        passes = row["accumulation"]
        cells["batch"] = f"{row['batch_size']:,}" + f" in {passes} parts" * (passes > 1)
        cells["remat"] = "yes" if row["remat"] else None
        cells["tokens/s/chip"] = shown("tokens_per_second_per_chip", _whole)
        cells |= {"time": shown("hours", hours), "cost": shown("dollars", dollars)}
        is_priced = row["dollars"] is not None
        cells["90% interval"] = interval(*("dollars", dollars) if is_priced else ("hours", hours))
    return cells | {"memory": si(row["memory_bytes"], "B"), "": _caveat(row)}


def _whole(number: float) -> str:
    return f"{float(f'{number:.3g}'):,g}" if number < 1e6 else si(number)


def _layout(row: Row) -> str | None:
    each = row["devices"] if row["parallelism"] == "tensor" else row["tensor_devices"]
    groups = row["devices"] // each
    parts = [f"{_LAYOUTS.get(row['parallelism'], row['parallelism'])} {groups:,}"] * (groups > 1)
    return " × ".join(parts + [f"tensor {each}"] * (each > 1)) or None


def _precision(row: Row) -> str:
    weights = row["dtype"] if row["quantization"] == "none" else row["quantization"]
    has_cache = "time_per_output_token" in row and row.get("cache_dtype") not in (None, "auto")
    cache = f", {row['cache_dtype']} cache" if has_cache else ""
    return f"{weights}{' (emulated)' * row['emulated']}{cache}"


def _caveat(row: Row) -> str | None:
    if row.get("detail") or not row["fits"]:
        return row.get("detail") or "does not fit"
    if not row.get("meets_limits", True):
        return "breaks a limit"
    if row["basis"] != "predicted":
        return None
    return f"{'extrapolated from' if row['extrapolated'] else 'corrected by'} its records"


def plans_summary(table: pd.DataFrame) -> str:
    """Of `recommend`."""
    by_model = table.groupby("model", sort=False)
    return "\n\n".join("\n".join(_ranking_lines(name, plain_rows(own))) for name, own in by_model)


def _ranking_lines(model: str, rows: list[Row]) -> Iterator[str]:
    shown, ranked = rows[:MOST_SHOWN], [row for row in rows if row["rank"]]
    yield f"{model}, by {rows[0]['ranked_by']}:"
    yield plan_table(shown, [{"platform": row["platform"], "rank": row["rank"]} for row in shown])
    if others := len(rows) - len(shown):
        yield f"{counted(others, 'more platform')} follow. `--format csv` has them all."
    if ranked:
        yield " ".join(_about_the_winner(*ranked[:2]))
        yield f"To measure this plan's steps, run:\n  {ranked[0]['command']}"


def _about_the_winner(winner: Row, runner_up: Row | None = None) -> Iterator[str]:
    held_back = f", and {_HELD_BACK[reason]}" if (reason := winner["held_back_by"]) else ""
    share, bound = percent(winner["bound_share"]), _BOUNDS[winner["bound"]]
    yield f"{winner['platform']} spends {share} of its time on {bound}{held_back}."
    if runner_up:
        is_tied = runner_up["platform"] in winner["tied_with"].split("; ")
        how_far = "within" if is_tied else "behind by more than"
        yield f"The runner-up, {runner_up['platform']}, is {how_far} the margin of error."
