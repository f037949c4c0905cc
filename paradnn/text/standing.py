"""One platform's workloads, and where it stands among the references and estimated chips."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from paradnn.comparison.estimated import EstimatedSpeed
from paradnn.comparison.placement import Health, Placement, Standing
from paradnn.comparison.trust import Caveat, caveats_of
from paradnn.comparison.verdict import Basis, Verdict
from paradnn.store.platforms import Platform
from paradnn.table.axes import finished
from paradnn.table.rows import to_table
from paradnn.table.short_names import short_names
from paradnn.text.bar_tables import BarTable, Row
from paradnn.text.causes import cause_sentence, short_cause
from paradnn.text.marks import Mark, marks_of
from paradnn.text.speedups import work_of
from paradnn.text.tokens import describe_model
from paradnn.text.wording import faster_or_slower, peak_name, percent, times
from paradnn.units import counted, si

MOST_VARIANTS = 8
_MODES = {"train": "training", "infer": "inference", "decode": "decoding"}


def ranked_workloads(table: pd.DataFrame, best: pd.DataFrame) -> pd.DataFrame:
    """Rows with a `workload` and its `rate`, the fastest first.

    They are the `best` rungs of `core`, or else the best variant of each family and mode. A run of
    one family and mode has some of its variants, from the fastest to the slowest.
    """
    if len(best):
        return best.sort_values("rate", ascending=False)
    done = finished(table).assign(rate=lambda rows: rows["flops_per_second"])
    done = done.sort_values(["rate", "examples_per_second"], ascending=False)
    groups = done.drop_duplicates(["family", "mode"])
    if len(groups) > 1:
        return groups.assign(workload=groups["family"] + " " + groups["mode"].map(_MODES))
    done = done.drop_duplicates("variant_id")
    rows = done.iloc[np.unique(np.linspace(0, len(done) - 1, MOST_VARIANTS).round().astype(int))]
    names = [describe_model(row, done) or row["family"] for _, row in rows.iterrows()]
    return rows.assign(workload=names)


def workloads_table(workloads: pd.DataFrame, series: str) -> BarTable:
    fastest, rows = workloads["rate"].max(), []
    for _, each in workloads.iterrows():
        has_rate, has_share = each["rate"] > 0, each["utilization"] > 0
        cells = {
            f"of {peak_name(each['peak_source'])}": percent(each["utilization"])
            if has_share
            else "",
            "throughput": throughput(each),
            "most time in": short_cause(each),
        }
        value, bar = (
            (si(each["rate"], "FLOP/s"), each["rate"] / fastest) if has_rate else ("", None)
        )
        rows.append(Row(each["workload"], value, bar, cells=cells, series=series))
    remarks = [slowest_sentence(workloads)]
    if any("~" in row.cells["most time in"] for row in rows):
        remarks[0] += " A share with ~ was not measured on that variant."
    title = "Its workloads" if "ended_by" in workloads else "Its best variant of each kind"
    if workloads[["family", "mode"]].duplicated().any() and "ended_by" not in workloads:
        title = "From its fastest variant to its slowest"
    return BarTable(title, "workload", "rate", rows, remarks)


def throughput(row: pd.Series) -> str:
    """A rung of `core` has none: its models are no one's own."""
    for column, unit in (("tokens_per_second", "tokens/s"), ("examples_per_second", "examples/s")):
        if row.get(column, 0) > 0:
            return f"{si(row[column])} {unit}"
    return ""


def slowest_sentence(workloads: pd.DataFrame) -> str:
    slowest = workloads.iloc[-1]
    opening = f"{slowest['workload']} has the lowest rate." if len(workloads) > 1 else ""
    return f"{opening} {cause_sentence(slowest)}".strip()


def standing_table(platform: Platform, placement: Placement) -> BarTable | None:
    speeds = [1 / each.speedup.ratio for each in placement.standings]
    speeds += [each.ratio for each in placement.estimates]
    if not speeds:
        return None
    top = max(1, *speeds)
    rows = [Row(platform.name, "this run", 1 / top, series=platform.name)]
    rows += [_reference_row(each, top, platform.name) for each in placement.standings]
    estimates = placement.estimates
    rows += [_estimate_row(each, top, _estimate_mark(estimates)) for each in estimates]
    rows.sort(key=lambda row: -(row.bar or 0))
    remarks = list(health_sentences(placement))
    return BarTable("Beside other hardware", "platform", "speed", rows, remarks)


def _reference_name(reference: Platform) -> str:
    return short_names([reference.name])[reference.name]


def _reference_row(standing: Standing, top: float, own_name: str) -> Row:
    speedup, name = standing.speedup.reversed(), _reference_name(standing.reference)
    if name == own_name:
        name += f" ({standing.reference.newest_run.folder})"
    reference = standing.reference.named(name)
    rows = to_table([reference])
    # It is compared only on the variants that kept it busy.
    caveats = [c for c in caveats_of(reference, rows, rows.iloc[:0]) if c != Caveat.HELD_BACK]
    value = "tie" if speedup.verdict == Verdict.TIE else faster_or_slower(speedup.ratio)
    note = f"{reference.newest_run.folder} is a measured run that ships with paradnn."
    marks = [Mark("reference", f"{note} It is compared on {work_of(speedup)}.")]
    return Row(name, value, speedup.ratio / top, marks=marks + marks_of(reference, rows, caveats))


def _estimate_mark(estimates: list[EstimatedSpeed]) -> Mark:
    sizes = "Each workload has its best batch size."
    if estimates[0].basis == Basis.VARIANTS:
        sizes = "Those may be too small to fill such a chip."
    factor = max(each.factor for each in estimates)
    return Mark(
        "estimate",
        f"This is estimated from a datasheet, and can be off by a factor of {factor:.1f}. "
        f"It is for one chip in 16 bits, on this run's {estimates[0].basis}. {sizes}",
    )


def _estimate_row(speed: EstimatedSpeed, top: float, mark: Mark) -> Row:
    return Row(speed.chip, _roughly(speed), speed.ratio / top, marks=[mark], is_estimate=True)


def _estimated_work(speed: EstimatedSpeed) -> str:
    return counted(speed.count, speed.basis.singular)


def _roughly(speed: EstimatedSpeed) -> str:
    ratio = float(f"{max(speed.ratio, 1 / speed.ratio):.2g}")
    return f"about {ratio:,g}× {'faster' if speed.ratio >= 1 else 'slower'}"


def standing_sentences(placement: Placement) -> list[str]:
    """One for each reference run, and then one for each estimated chip."""
    sentences = []
    for standing in placement.standings:
        speedup, reference = standing.speedup.reversed(), standing.reference
        subject = f"{_reference_name(reference)} (the reference run {reference.newest_run.folder})"
        verdict = f"is {faster_or_slower(speedup.ratio)}"
        if speedup.verdict == Verdict.TIE:
            verdict = "ties with this run"
        sentences.append(f"{subject} {verdict}, on {work_of(speedup)}.")
    return sentences + [
        f"One {each.chip} is estimated to be {_roughly(each)}, on {_estimated_work(each)}."
        for each in reversed(placement.estimates)
    ]


def health_sentences(placement: Placement) -> Iterator[str]:
    if faulty := next((each for each in placement.health if each.is_faulty), None):
        yield _fault_sentence(faulty)
    elif any(each.is_sound for each in placement.health):
        yield "This chip is as fast as others of its kind."


def _fault_sentence(health: Health) -> str:
    parts = {f"the {name} matmul rate": ratio for name, ratio in health.matmul_rates.items()}
    parts |= {"the speed": health.steps.ratio} if health.steps else {}
    parts |= {"the bandwidth": health.bandwidth} if health.bandwidth else {}
    worst = min(parts, key=parts.__getitem__)
    return (
        "This chip is slower than others of its kind. The reference run "
        f"{health.reference.newest_run.folder} has {times(1 / parts[worst])} {worst}. Look for "
        "throttling, a power limit or other programs, and then run: paradnn doctor"
    )
