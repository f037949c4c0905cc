"""The answer that a report opens with. `score` prints it too."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import pandas as pd

from paradnn.comparison import score
from paradnn.comparison.study import Study
from paradnn.comparison.trust import caveats_of, trust_in
from paradnn.spec.ladder import End
from paradnn.store.platforms import Platform
from paradnn.table.axes import finished, geometric_mean
from paradnn.text import commands
from paradnn.text.bar_tables import BarTable, Footnotes, plain_table
from paradnn.text.caveats import framework_notes
from paradnn.text.history import history_sentences
from paradnn.text.marks import Mark, marks_of
from paradnn.text.pair_findings import main_findings
from paradnn.text.paper import paper_tally
from paradnn.text.ranking import measured_on, ranking_table, setup_of
from paradnn.text.sharing import sharing_findings
from paradnn.text.speedups import evidence_sentence, lead_sentence, speedup_sentence
from paradnn.text.standing import ranked_workloads, standing_table, workloads_table
from paradnn.text.wording import peak_name, percent
from paradnn.units import counted, si

MOST_FINDINGS = 3


@dataclass(frozen=True)
class Overview:
    """The `marks` qualify the headline's figure, and `support` says what it rests on."""

    headline: str
    support: str = ""
    marks: Sequence[Mark] = ()
    tables: Sequence[BarTable] = ()
    findings: Sequence[str] = ()
    next_step: str = ""
    # Of one platform. A ranking has these for each row.
    facts: Sequence[tuple[str, str]] = ()


def overview(study: Study) -> Overview:
    if study.table.empty and study.colocations:
        setting, rows = next(iter(study.colocations.items()))
        findings = list(sharing_findings(rows))[:MOST_FINDINGS]
        return Overview(f"Jobs shared {setting}.", findings=findings)
    if study.table.empty:
        has_extras = study.results.profiles or study.results.probes
        names = ", ".join(platform.name for platform in study.platforms)
        return Overview(
            f"A close look at {names}." if has_extras else "No variant is recorded yet."
        )
    if finished(study.table).empty:
        return Overview("No variant has finished.", "The failures below say why.")
    found = _of_one(study) if len(study.platforms) == 1 else _of_several(study)
    trends = [" ".join(history_sentences(each)) for each in study.histories[:1]]
    findings = [*trends, *paper_tally(study), *found.findings][:MOST_FINDINGS]
    support = " ".join([found.support, *framework_notes(study.platforms)])
    return replace(found, findings=findings, support=support)


def _of_several(study: Study) -> Overview:
    table = ranking_table(study)
    next_step = ""
    if not all(row.rank for row in table.rows):
        next_step = f"To give every platform the same work, run this on each: {commands.RUN_SUITE}"
    if not study.conclusive_pairs:
        support = "No variant finished on two of them."
        if study.pairs:
            support = "Every comparison between them is inconclusive."
        return Overview("These platforms cannot be ranked.", support, (), [table], (), next_step)
    pair = study.conclusive_pairs[0]
    notes: dict[str, list[str]] = {}
    for row in table.rows:
        for mark in row.marks if pair.has(row.name) and row.cells["trust"] == "low" else ():
            notes.setdefault(mark.label, []).append(mark.note)
    marks = [Mark(label, " ".join(own)) for label, own in notes.items()][:1]
    findings = list(main_findings(study, pair))
    return Overview(
        lead_sentence(pair), evidence_sentence(pair), marks, [table], findings, next_step
    )


def _of_one(study: Study) -> Overview:
    (platform,), table, best = study.platforms, study.table, study.own_rungs
    caveats = caveats_of(platform, table, best, study.placement.health)
    workloads = ranked_workloads(table, best)
    tables = [
        workloads_table(workloads, study.series[0]),
        standing_table(platform, study.placement),
    ]
    facts = {
        "setup": setup_of(finished(table)),
        "measured": measured_on(platform),
        "trust": trust_in(caveats),
    }
    return Overview(
        f"{platform.name} {result_of(table, best)}.",
        _support(table, best),
        marks_of(platform, table, caveats),
        [each for each in tables if each],
        [speedup_sentence(pair) for pair in study.conclusive_pairs[:1]],
        next_step(platform, workloads, best),
        [(name, text) for name, text in facts.items() if text],
    )


def result_of(table: pd.DataFrame, best: pd.DataFrame) -> str:
    """What follows a platform's name: `scores 103 GFLOP/s, which is 41% of its peak`."""
    rows, rates = (
        (best, best["rate"]) if len(best) else (finished(table), table["flops_per_second"])
    )
    if not (rates > 0).any():
        return f"reaches {si(table['examples_per_second'].max())} examples/s"
    verb = "scores" if score.is_complete(best) else "averages"
    text = f"{verb} {si(geometric_mean(rates[rates > 0]), 'FLOP/s')}"
    rated = rows[rows["utilization"] > 0]
    if len(peaks := set(map(peak_name, rated["peak_source"]))) == 1:
        share = percent(geometric_mean(rated["utilization"]))
        text += f", which is {share} of its {peaks.pop()}"
    return text


def _support(table: pd.DataFrame, best: pd.DataFrame) -> str:
    if not score.is_complete(best):
        done = finished(table)
        if not (rated := int((done["flops_per_second"] > 0).sum())):
            return "Its FLOPs are unknown, so it has no rate."
        work = counted(len(best), "workload") if len(best) else counted(rated, "variant")
        return f"That is the geometric mean over {work}."
    text = (
        f"The score is the geometric mean of its best rates on the {len(best)} workloads of core."
    )
    _, low, high = score.mean_rate(best)
    if low and high:
        text += f" Its 95% interval is {si(low, 'FLOP/s')} to {si(high, 'FLOP/s')}."
    return text


def next_step(platform: Platform, workloads: pd.DataFrame, best: pd.DataFrame) -> str:
    if len(score.climbed(best)) == len(score.workloads()):
        slowest = workloads.iloc[-1]
        if not (command := commands.profile_command(platform, slowest["variant_id"], advise=True)):
            return ""
        return f"To measure what would speed up {slowest['workload']}, run: {command}"
    if len(best) and (command := commands.resume_suite(platform)):
        has_failed = (best["ended_by"] == End.FAILURE).any()
        return f"To finish the score, run: {command}{' --retry all' if has_failed else ''}"
    return f"To get a score that any device can be compared with, run: {commands.RUN_SUITE}"


def plain_overview(found: Overview, more: Sequence[str] = ()) -> str:
    """`more` are further blocks, to follow its tables."""
    notes = Footnotes()

    def blocks() -> Iterator[str]:
        facts = " ".join(f"{name.capitalize()}: {text}." for name, text in found.facts)
        opening = [notes.marked(found.headline, found.marks if facts else ()), found.support, facts]
        yield "\n".join(filter(None, opening))
        yield from (plain_table(table, notes) for table in found.tables)
        yield from more
        yield "\n".join(found.findings)
        yield "\n".join(notes.lines())
        yield found.next_step

    return "\n\n".join(filter(None, blocks()))
