"""The ranked table of several platforms."""

import pandas as pd

from paradnn.comparison import score
from paradnn.comparison.placement import health_of
from paradnn.comparison.ranking import Entry, leaderboard
from paradnn.comparison.study import Study
from paradnn.comparison.trust import Caveat, caveats_of, trust_in
from paradnn.comparison.verdict import Speedup, Verdict
from paradnn.store.platforms import Platform
from paradnn.table.axes import commonest, finished
from paradnn.table.warnings import is_virtual
from paradnn.text.bar_tables import BarTable, Row
from paradnn.text.marks import Mark, marks_of
from paradnn.text.speedups import why_inconclusive, work_of
from paradnn.text.wording import day, faster_or_slower, times
from paradnn.units import counted, si


def ranking_table(study: Study) -> BarTable:
    entries = leaderboard(study.series, study.conclusive_pairs)
    costs = {
        each.series: study.prices[each.series] / each.speed
        for each in entries
        if each.speed and each.series in study.prices
    }
    is_shared = sum(each.rank == 1 for each in entries) > 1
    rows = [_row(study, each, is_shared, _cost(each.series, costs)) for each in entries]
    return BarTable("Ranking", "platform", "speed", rows)


def _row(study: Study, entry: Entry, is_lead_shared: bool, cost: str) -> Row:
    platform, rows = study.platform_of(entry.series), study.rows_of(entry.series)
    best = study.scored_rungs(entry.series)
    pair = next((each for each in study.pairs if each.has(entry.series)), None)
    # Only the variants that it is compared on qualify its place.
    compared = entry.speedup or pair
    health, rows = health_of(platform, rows), _shared_rows(study, rows, compared)
    caveats = caveats_of(platform, rows, best, health)
    marks = marks_of(platform, rows, caveats)
    if entry.speedup:
        value, basis = faster_or_slower(entry.speedup.ratio), f"on {work_of(entry.speedup)}"
        value = f"tie ({value})" if entry.speedup.verdict == Verdict.TIE else value
        if entry.speedup.baseline != study.series[0]:
            basis = f"against {entry.speedup.baseline}, {basis}"
    elif entry.rank:
        value, basis = "tie (fastest)" if is_lead_shared else "fastest", ""
    else:
        value, basis = _unranked(rows, pair)
        if pair and not pair.is_conclusive:
            marks = [Mark("why", why_inconclusive(pair)), *marks]
    cells = {
        "score": si(score.mean_rate(best).value, "FLOP/s") if score.is_complete(best) else "",
        "cost": cost,
        "setup": setup_of(rows),
        "measured": measured_on(platform),
        "trust": _trust(rows, caveats),
    }
    return Row(entry.series, value, entry.speed, basis, marks, cells, entry.rank, entry.series)


def _shared_rows(study: Study, rows: pd.DataFrame, pair: Speedup | None) -> pd.DataFrame:
    """Without the finished variants that the opposite side lacks."""
    if pair is None:
        return rows
    here, there = (finished(study.rows_of(n))["variant_id"] for n in (pair.other, pair.baseline))
    is_shared = rows["variant_id"].isin(set(here) & set(there))
    return rows[is_shared | (rows["status"] != "ok")] if is_shared.any() else rows


def _unranked(rows: pd.DataFrame, pair: Speedup | None) -> tuple[str, str]:
    if finished(rows).empty:
        return "not ranked", "no variant finished"
    if pair and not pair.is_conclusive:
        return "inconclusive", f"on {work_of(pair)}"
    return "not ranked", "no verdict against those above" if pair else "no shared work"


def _trust(rows: pd.DataFrame, caveats: list[Caveat]) -> str:
    return trust_in(caveats) if len(finished(rows)) else ""


def _cost(series: str, costs: dict[str, float]) -> str:
    if series not in costs or len(costs) < 2:
        return ""
    ratio = costs[series] / min(costs.values())
    return "lowest" if ratio == 1 else f"{times(ratio)} the lowest"


def setup_of(rows: pd.DataFrame) -> str:
    """`bfloat16, 4 chips`, for most of the rows."""
    dtype, chips = (commonest(rows[name]) for name in ("dtype", "chips"))
    count = counted(round(chips), "chip") if chips and chips > 1 else ""
    return ", ".join(filter(None, [dtype, "" if is_virtual(rows).any() else count]))


def measured_on(platform: Platform) -> str:
    """The day of its newest results."""
    return "not stated" if platform.header.imported_from else day(platform.header.created)
