"""What jobs that share a device do to each other."""

from collections.abc import Iterable, Iterator
from statistics import harmonic_mean
from typing import Any

import pandas as pd

from paradnn.analysis.axes import describe_row, varying_axes
from paradnn.analysis.frames import tabulate
from paradnn.analysis.wording import CAUSES, times
from paradnn.store.extras import Colocation, SharedJob
from paradnn.units import counted

# The slowdown that "the most copies" keeps each of them within.
TOLERATED_SLOWDOWN = 1.5
# A job is starved if it is this many times slower than even turns would make it.
STARVED = 1.5
# A job's two solo timings should agree this well.
MOST_DRIFT = 0.15
_COLUMNS = [
    *("platform", "variant_id", "model", "beside", "jobs", "status", "slowdown"),
    *("system_throughput", "fairness", "step_seconds", "p99_seconds", "steps", "solo_step_seconds"),
    *("solo_p99_seconds", "solo_drift", "sharing", "pinned", "mps", "mig", "dtype", "detail"),
]


def colocation_table(groups: Iterable[Colocation]) -> pd.DataFrame:
    """One row for each job of each group."""
    groups = sorted(groups, key=lambda group: (group.header.platform, len(group.jobs)))
    names = _model_names([job for group in groups for job in group.jobs])
    table = pd.DataFrame([row for group in groups for row in _rows(group)], columns=_COLUMNS)
    figures = dict.fromkeys(_COLUMNS[6:15], float) | {"steps": "Int64"}
    return table.assign(model=table["variant_id"].map(names)).astype(figures)


def _model_names(jobs: list[SharedJob]) -> dict[str, str]:
    """Its family, and the axes that tell it from the others of that family."""
    variants = {job.record.variant_id: job.record.variant for job in jobs}
    rows = ({"variant_id": n, "family": v.family, **v.axes} for n, v in variants.items())
    table = tabulate(rows, {"variant_id": "object", "family": "object"}, {})
    return {
        row["variant_id"]: f"{family} {describe_row(row, varying_axes(members))}".strip()
        for family, members in table.groupby("family")
        for _, row in members.iterrows()
    }


def _rows(group: Colocation) -> Iterator[dict[str, Any]]:
    shared: dict[str, Any] = {
        "platform": group.header.platform,
        "jobs": len(group.jobs),
        "sharing": "threads" if group.in_threads else "processes",
        **{name: getattr(group, name) for name in ("pinned", "mps", "mig")},
    }
    timings = [_timing(job) for job in group.jobs]
    if all(timings):
        # Each job's share of its solo rate. Fairness is the least of them over the greatest.
        shares = [1 / timing["slowdown"] for timing in timings]
        shared |= {"system_throughput": sum(shares), "fairness": min(shares) / max(shares)}
    for job, timing in zip(group.jobs, timings, strict=True):
        record, others = job.record, [other for other in group.jobs if other is not job]
        was_stopped = record.status == "ok" and not timing
        yield (
            shared
            | timing
            | {
                "variant_id": record.variant_id,
                "beside": ";".join(other.record.variant_id for other in others),
                "status": "stopped" if was_stopped else record.status,
                "detail": "a job beside it failed" if was_stopped else record.detail,
                "dtype": record.axes["dtype"],
            }
        )


def _timing(job: SharedJob) -> dict[str, Any]:
    if job.step_seconds is None:
        return {}
    before, after = job.record.samples
    # The harmonic mean of two times is the time at their mean rate.
    solo = harmonic_mean([before, after])
    figures = job.model_dump(exclude={"record"}) | {"solo_step_seconds": solo}
    return figures | {"slowdown": job.step_seconds / solo, "solo_drift": after / before - 1}


def with_setting(table: pd.DataFrame) -> pd.DataFrame:
    """Add `setting`, which names the platform and how it was shared, and `is_copies`."""
    marks = table["sharing"] + table["pinned"].map({True: ", pinned", False: ""})
    for name in ("mps", "mig"):
        marks += table[name].map(
            lambda is_on, name=name: f", {name.upper()}" if is_on is True else ""
        )
    others = table["beside"].str.split(";")
    is_copies = [
        set(ids) <= {own, ""} for ids, own in zip(others, table["variant_id"], strict=True)
    ]
    setting = table["platform"] + " (" + table["dtype"] + ", " + marks + ")"
    return table.assign(setting=setting, is_copies=pd.Series(is_copies, table.index, dtype=bool))


def sharing_findings(rows: pd.DataFrame) -> Iterator[str]:
    """For the rows of one setting."""
    for model, copies in rows[rows["is_copies"]].groupby("model", sort=False):
        yield f"{model}: {_copies(copies)}"
    pairs = rows[~rows["is_copies"]]
    names = rows.drop_duplicates("variant_id").set_index("variant_id")["model"]
    starved = pairs[pairs["slowdown"] > STARVED * pairs["jobs"]]
    for culprit, victims in starved.groupby("beside", sort=False):
        listed = "; ".join(f"{v.model} by {times(v.slowdown)}" for v in victims.itertuples())
        yield f"{names[culprit]} starves others. It slows {listed}."
    if starved.empty and pairs["slowdown"].notna().any():
        worst = times(pairs["slowdown"].max())
        yield f"No job starves another: the worst slowdown in a pair is {worst}."
    for row in pairs[~pairs["status"].isin(["ok", "stopped"])].itertuples():
        yield f"{row.model} beside {names[row.beside]}: {CAUSES[row.status]}."
    if drifted := int((rows["solo_drift"].abs() > MOST_DRIFT).sum()):
        yield (
            f"The solo timings before and after differ by over {MOST_DRIFT:.0%} for "
            f"{counted(drifted, 'job')}, whose slowdowns are as uncertain. Try a longer --window."
        )


def _copies(copies: pd.DataFrame) -> str:
    by_count = copies.groupby("jobs").agg({"slowdown": "max", "system_throughput": "first"})
    failed = copies[~copies["status"].isin(["ok", "stopped"])]
    sentences = []
    if len(timed := by_count.dropna()):
        is_within = (by_count["slowdown"] <= TOLERATED_SLOWDOWN) | (by_count.index == 1)
        most, best = by_count.index[is_within.cummin()].max(), timed["system_throughput"].idxmax()
        most = 1 if pd.isna(most) else most
        more = ", and more were not tried" if most == by_count.index.max() else ""
        subject = "only 1 copy keeps" if most == 1 else f"up to {most} copies keep"
        sentences.append(
            f"{subject} within a slowdown "
            f"of {times(TOLERATED_SLOWDOWN)}{more}. The system's throughput is highest with "
            f"{counted(best, 'job')}, at {timed['system_throughput'][best]:.2f}."
        )
    if len(failed):
        first = failed.loc[failed["jobs"].idxmin()]
        sentences.append(f"With {counted(first['jobs'], 'job')}: {CAUSES[first['status']]}.")
    return " ".join(sentences)
