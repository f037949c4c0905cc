"""A report's sentences: the verdict, and then the details that it does not give."""

from collections.abc import Iterator
from dataclasses import dataclass

from paradnn.analysis import score
from paradnn.analysis.axes import finished
from paradnn.analysis.colocation import sharing_findings
from paradnn.analysis.compare import noise_notes
from paradnn.analysis.export import plain_rows
from paradnn.analysis.pairs import Pair, all_pairs
from paradnn.analysis.placement import noise_warning
from paradnn.analysis.wording import times
from paradnn.reporting import pair_findings as of_pair
from paradnn.reporting.platform_findings import limit_of, platform_findings
from paradnn.reporting.study import Study
from paradnn.resources import shipped_sweeps
from paradnn.store.platforms import Platform
from paradnn.units import counted, si

# The verdict names so many of the leader's other rivals, and so many families.
MOST_RIVALS, MOST_FAMILIES = 2, 6


@dataclass(frozen=True)
class Topic:
    title: str
    sentences: list[str]


@dataclass(frozen=True)
class Findings:
    alerts: list[str]
    verdict: list[str]
    topics: list[Topic]


def findings(study: Study) -> Findings:
    """No sentence is said twice."""
    verdict = list(dict.fromkeys(_verdict(study)))
    said, topics = set(verdict), []
    for pair in study.comparisons:
        sentences = list(dict.fromkeys(of_pair.pair_findings(study, pair)))
        fresh = [sentence for sentence in sentences if sentence not in said]
        said.update(sentences)
        topics.append(Topic(f"{pair.faster} against {pair.slower}", fresh))
    introduced = set()
    for name in study.series:
        platform = study.platform_of(name)
        sentences = list(platform_findings(study.rows_of(name), _sweep_of(platform)))
        if platform.name not in introduced:
            introduced.add(platform.name)
            sentences += _about_platform(study, platform)
        topics.append(Topic(name, [sentence for sentence in sentences if sentence not in verdict]))
    for setting, rows in study.colocations.items():
        fresh = [sentence for sentence in sharing_findings(rows) if sentence not in verdict]
        topics.append(Topic(f"Sharing {setting}", fresh))
    alerts = [*filter(None, map(noise_warning, study.platforms)), *sorted(study.results.notices)]
    return Findings(alerts, verdict, [topic for topic in topics if topic.sentences])


def _about_platform(study: Study, platform: Platform) -> Iterator[str]:
    if study.pairs:
        yield from noise_notes(platform)
    placement = study.placements.get(platform.name)
    if placement and (placement.standings or not study.pairs):
        yield from placement.sentences()
    elif placement:
        yield from placement.health


def _sweep_of(platform: Platform) -> str | None:
    """What to type for the platform's sweep, if it ran just one. A header has only its name."""
    name, *others = {header.sweep for header in platform.headers}
    if not name or others or name.startswith("like-"):
        return None
    return name if name in shipped_sweeps() else f"{name}.toml"


def _verdict(study: Study) -> Iterator[str]:
    if study.table.empty and study.colocations:
        setting, rows = next(iter(study.colocations.items()))
        yield f"Jobs shared {setting}."
        yield from sharing_findings(rows)
    elif study.table.empty:
        yield "No variant has been recorded yet."
    elif finished(study.table).empty:
        yield "No variant has finished. The failures below say why."
    else:
        yield from _by_score(study)
        if study.pairs:
            yield from _contest(study, study.pairs[0])
        if len(study.platforms) == 1:
            yield from _alone(study, study.platforms[0])
        else:
            yield from _unconnected(study)


def _by_score(study: Study) -> Iterator[str]:
    best = study.best_rungs
    if best.empty:
        return
    rows = plain_rows(score.scores(best, [platform.name for platform in study.platforms]))
    scored = sorted((row for row in rows if row["complete"]), key=lambda row: -row["score"])
    if len(rows) == 1:
        yield f"{rows[0]['platform']}: {score.headline(rows[0])}"
    elif len(scored) > 1:
        first, second = (best[best["platform"] == row["platform"]] for row in scored[:2])
        lead = score.speedup(second, first)
        dtypes = score.setups(first, second)
        scores = [f"{row['platform']} scores {si(row['score'], 'FLOP/s')}" for row in scored[:2]]
        outcome = "a tie within the noise" if (lead.low or lead.value) <= 1 else "a clear lead"
        yield (
            f"On {score.SUITE}, {' and '.join(scores)}. That is {times(lead.value)} on "
            f"{counted(len(first), 'workload')} at each one's best batch, {dtypes}: {outcome}."
        )


def _contest(study: Study, leading: Pair) -> Iterator[str]:
    """Who wins and by how much, where that changes, and why."""
    comparison = study.comparisons[leading]
    yield of_pair.speedup_sentence(study, leading)
    both = study.pair_rows(leading)
    sizes = comparison.pairs["family"].value_counts()
    for family in sizes.index[:MOST_FAMILIES] if len(sizes) > 1 else ():
        (within,) = all_pairs(both[both["family"] == family])
        if within.faster != leading.faster and not within.is_tie:
            yield f"{family}: {of_pair.mean_speedup(within)}"
    yield from of_pair.trend_sentences(comparison, sizes.index[0])
    yield from of_pair.reasons(study, leading)
    others = [pair for pair in study.pairs[1:] if pair.has(leading.faster)]
    if others:
        named = "; ".join(_rival(pair, leading.faster) for pair in others[:MOST_RIVALS])
        rest = " The matrix has the rest." if len(others) > MOST_RIVALS else ""
        yield f"{leading.faster} also {named}.{rest}"
    yield from of_pair.caveats(study, leading)


def _rival(pair: Pair, leader: str) -> str:
    if pair.faster == leader:
        verb, rival, basis = "leads", pair.slower, pair.basis
    else:
        verb, rival, basis = "trails", pair.faster, pair.reversed_basis
    if pair.is_tie:
        return f"ties with {rival} on {basis}"
    return f"{verb} {rival} by {times(pair.speedup)} on {basis}"


def _unconnected(study: Study) -> Iterator[str]:
    paired = {study.platform_of(s).name for p in study.pairs for s in (p.faster, p.slower)}
    if lonely := [platform.name for platform in study.platforms if platform.name not in paired]:
        subject = "No variant finished on two platforms, so there is no speedup to give"
        if paired:
            subject = f"No other platform finished any variant that {' or '.join(lonely)} did"
        yield f"{subject}. To compare them, run this on each: paradnn run {score.SUITE}"


def _alone(study: Study, platform: Platform) -> Iterator[str]:
    """How good it is, what holds each family back, and what to run next."""
    yield from study.placements[platform.name].sentences()
    done = finished(study.rows_of(study.series[0]))
    for _, rows in list(done.groupby("family", sort=False))[:MOST_FAMILIES]:
        yield from limit_of(rows)
    if len(score.climbed(study.best_rungs)) == len(score.workloads()):
        command = "paradnn report THIS_RUN THAT_RUN"
        yield f"Next, run {score.SUITE} on another device, and compare the two: {command}"
    elif study.placements[platform.name].standings:
        yield f"Next, get a score that any device can be compared with: paradnn run {score.SUITE}"
