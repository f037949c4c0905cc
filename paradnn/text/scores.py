"""A platform's score, and its place among the reference runs, in words."""

from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from paradnn.comparison import score
from paradnn.comparison.placement import Health, Placement, Standing, place
from paradnn.comparison.score import SUITE
from paradnn.comparison.verdict import Verdict
from paradnn.spec.ladder import End
from paradnn.store.platforms import Platform
from paradnn.table.noise import NOISY_FLOOR, noise_floor
from paradnn.table.warnings import WarningName, is_virtual, warned
from paradnn.text.causes import short_cause
from paradnn.text.caveats import noise_warning
from paradnn.text.speedups import basis_of, why_inconclusive
from paradnn.text.wording import aligned, percent, times
from paradnn.units import counted, si


def score_sentences(best: pd.DataFrame) -> str:
    """From one platform's best rungs."""
    text = ""
    if score.is_complete(best):
        value, low, high = score.mean_rate(best)
        text = f"The score is {si(value, 'FLOP/s')}"
        if low and high:
            text += f" (95% interval {si(low)} to {si(high)})"
        text += f", on version {score.VERSION} of {SUITE}."
    return " ".join(filter(None, [text, *score_caveats(best)]))


def score_summary(row: Mapping[str, Any]) -> str:
    """What `score` prints of one platform: a row of its table, with its `workloads`."""
    best = pd.DataFrame(row["workloads"], columns=score.BEST_COLUMNS)
    lines = [f"{row['platform']}: {score_sentences(best)}"]
    parts = {group: row[f"score_{group}"] for group in score.groups()}
    if known := [f"{group} {si(rate)}" for group, rate in parts.items() if rate]:
        lines.append(f"Sub-scores: {', '.join(known)}")
    cells: list[tuple[object, ...]] = [
        ("workload", "FLOP/s", "utilisation", "batch", "precision", "most time in", "ended by")
    ]
    for rung in row["workloads"]:
        share = percent(rung["utilization"]) if rung["utilization"] else ""
        setup = rung["batch_size"], rung["dtype"], short_cause(rung), rung["ended_by"]
        cells.append((rung["workload"], si(rung["rate"]), share, *setup))
    if row["workloads"]:
        lines.append(aligned(list(zip(*cells, strict=True))))
    return "\n".join(lines)


def score_caveats(best: pd.DataFrame) -> Iterator[str]:
    if best.empty:
        yield f"No score: it has no workload of {SUITE}. Measure them with `paradnn run {SUITE}`."
    elif missing := [name for name in score.workloads() if name not in set(best["workload"])]:
        yield f"No score: it lacks {', '.join(missing)}."
    if rising := best.loc[best["ended_by"] == score.UNFINISHED, "workload"].tolist():
        yield (
            f"The climb is unfinished on {', '.join(rising)}, so its figures may be too low. "
            f"`paradnn run {SUITE}` resumes it, given more time than any --budget that cut it."
        )
    if broken := best.loc[best["ended_by"] == End.FAILURE.value, "workload"].tolist():
        yield (
            f"The higher rungs failed on {', '.join(broken)}, so its figures may be too low. "
            "The report says why, and --retry all tries them again."
        )
    if is_virtual(best).any():
        yield "Its devices were virtual and shared one CPU, which slows them."
    if names := best.loc[warned(best["warnings"], WarningName.NON_FINITE), "workload"].tolist():
        yield f"The values overflowed on {', '.join(names)}, which can change the speed."


def placing_sentences(platform: Platform, table: pd.DataFrame) -> list[str]:
    """Its score if it set out to get one, and then its placement."""
    best = score.best_rungs(table)
    scored = [score_sentences(best)] if score.is_attempted(platform, best) else []
    placement = placement_sentences(place(platform, table))
    return [*scored, *placement, *filter(None, [noise_warning(platform)])]


def placement_sentences(placement: Placement) -> list[str]:
    nothing = (
        "It shares no finished variant with a reference run. "
        f"This command would: paradnn run {SUITE}"
    )
    standings = [standing_sentence(placement.platform, each) for each in placement.standings]
    return [*(standings or [nothing]), *map(health_sentence, placement.health)]


def standing_sentence(platform: Platform, standing: Standing) -> str:
    speedup, notes = standing.speedup, list(_stack_caveats(platform, standing.reference))
    run = standing.reference.newest_run.folder
    if speedup.verdict == Verdict.TIE:
        notes.insert(0, "a tie")
    elif not speedup.is_conclusive:
        notes.insert(0, f"inconclusive, since {why_inconclusive(speedup)}")
    return (
        f"It has {times(speedup.ratio)} the speed of {speedup.baseline} ({run}) on "
        f"{'; '.join([basis_of(speedup), *notes])}."
    )


def _stack_caveats(platform: Platform, reference: Platform) -> Iterator[str]:
    here, there = platform.header, reference.header
    if there.caveat:
        yield there.caveat
    elif here.imported_from or there.imported_from:
        yield "the software and the timing method may differ"
    else:
        if here.timing_method != there.timing_method:
            yield "timed by different methods"
        if (ours := here.software.get("jax")) != (theirs := there.software.get("jax")):
            yield f"jax {ours} against {theirs}"
    if (floor := noise_floor(reference) or 0) > NOISY_FLOOR:
        yield f"that run's noise is ±{floor:.0%}"


def health_sentence(health: Health) -> str:
    parts = [
        f"{times(ratio)} the {name} matmul rate" for name, ratio in health.matmul_rates.items()
    ]
    if steps := health.steps:
        parts.insert(0, f"{times(steps.ratio)} the speed on {counted(steps.count, 'variant')}")
    if health.bandwidth:
        parts.append(f"{times(health.bandwidth)} the bandwidth")
    figures, run = ", ".join(parts), health.reference.newest_run.folder
    if min(health.ratios) < health.least:
        return (
            f"It is slower than the same chip should be: beside {run} it has {figures}. Check for "
            "throttling, a power limit and other programs, and run `paradnn doctor`."
        )
    if health.reference.header.imported_from:
        return (
            f"Beside the same chip in {run} it has {figures}. That shows no fault, but other "
            "software made that run, so it cannot show that there is none."
        )
    return (
        f"It looks healthy: beside the same chip in {run} it has {figures}. "
        f"A fault would show below {times(health.least)}."
    )
