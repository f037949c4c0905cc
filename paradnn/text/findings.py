"""A report's sentences: the verdict, and then the details that it does not give."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from paradnn.comparison import score
from paradnn.comparison.study import Study
from paradnn.comparison.verdict import Speedup, Verdict
from paradnn.resources import shipped_sweeps
from paradnn.store.platforms import Platform
from paradnn.table.axes import finished
from paradnn.text import pair_findings as of_pair
from paradnn.text.caveats import framework_notes, noise_notes, noise_warning
from paradnn.text.platform_findings import limit_of, platform_findings
from paradnn.text.scores import health_sentence, placement_sentences, score_sentences
from paradnn.text.sharing import sharing_findings
from paradnn.text.speedups import basis_of, speedup_sentence, why_inconclusive
from paradnn.text.wording import times
from paradnn.units import si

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
        topics.append(Topic(f"{pair.other} against {pair.baseline}", fresh))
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
        yield from placement_sentences(placement)
    elif placement:
        yield from map(health_sentence, placement.health)


def _sweep_of(platform: Platform) -> tuple[str, ...]:
    """What to type for the platform's sweep, if it ran just one. A header has only its name."""
    (name, flags), *others = {(header.sweep, header.model_flags) for header in platform.headers}
    if not name or others or name.startswith("like-"):
        return ("SWEEP",)
    return flags or (name if name in shipped_sweeps() else f"{name}.toml",)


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
        if study.conclusive_pairs:
            yield from _contest(study, study.conclusive_pairs[0])
        if len(study.platforms) == 1:
            yield from _alone(study, study.platforms[0])
        else:
            yield from _unconnected(study)
        yield from framework_notes(study.platforms)


def _by_score(study: Study) -> Iterator[str]:
    rungs = dict(list(study.best_rungs.groupby("platform")))
    scores = {
        n: score.mean_rate(best).value for n, best in rungs.items() if score.is_complete(best)
    }
    if len(study.platforms) == 1:
        yield from (f"{name}: {score_sentences(best)}" for name, best in rungs.items())
    elif len(scores) > 1:
        leaders = sorted(scores, key=scores.__getitem__, reverse=True)[:2]
        figures = (f"{name} scores {si(scores[name], 'FLOP/s')}" for name in leaders)
        yield f"On {score.SUITE}, {' and '.join(figures)}."


def _contest(study: Study, leading: Speedup) -> Iterator[str]:
    """Who wins and by how much, where that changes, and why."""
    comparison = study.comparisons[leading]
    yield of_pair.headline(study, leading)
    sizes = comparison.pairs["family"].value_counts()
    for family in sizes.index[:MOST_FAMILIES] if len(sizes) > 1 else ():
        within = comparison.speedup_of(comparison.pairs[comparison.pairs["family"] == family])
        if within.verdict == Verdict.SLOWER:
            yield f"{family}: {speedup_sentence(within)}"
    for family in sizes.index[:1]:
        yield from of_pair.trend_sentences(comparison, family)
    yield from of_pair.reasons(study, leading)
    others = [pair for pair in study.conclusive_pairs[1:] if pair.has(leading.other)]
    if others:
        named = "; ".join(_rival(pair, leading.other) for pair in others[:MOST_RIVALS])
        rest = " The matrix has the rest." if len(others) > MOST_RIVALS else ""
        yield f"{leading.other} also {named}.{rest}"
    yield from of_pair.caveats(study, leading)


def _rival(pair: Speedup, leader: str) -> str:
    own = pair.over(leader).reversed()
    if own.verdict == Verdict.TIE:
        return f"ties with {own.baseline} on {basis_of(own)}"
    verb = "leads" if own.verdict == Verdict.FASTER else "trails"
    return f"{verb} {own.baseline} by {times(pair.ratio)} on {basis_of(own)}"


def _unconnected(study: Study) -> Iterator[str]:
    remedy = f"To compare them, run this on each: paradnn run {score.SUITE}"
    if study.pairs and not study.conclusive_pairs:
        pair = study.pairs[0]
        names = " and ".join(sorted((pair.baseline, pair.other)))
        yield f"The comparison of {names} is inconclusive: {why_inconclusive(pair)}. {remedy}"
    paired = {study.platform_of(s).name for p in study.pairs for s in (p.other, p.baseline)}
    if lonely := [platform.name for platform in study.platforms if platform.name not in paired]:
        subject = "No variant finished on two platforms, so there is no speedup to give"
        if paired:
            subject = f"No other platform finished any variant that {' or '.join(lonely)} did"
        yield f"{subject}. {remedy}"


def _alone(study: Study, platform: Platform) -> Iterator[str]:
    """How good it is, what holds each family back, and what to run next."""
    placement = study.placements[platform.name]
    conclusive = [each for each in placement.standings if each.speedup.is_conclusive]
    if conclusive or not placement.standings:
        yield from placement_sentences(replace(placement, standings=conclusive))
    else:
        yield from map(health_sentence, placement.health)
    done = finished(study.rows_of(study.series[0]))
    for _, rows in list(done.groupby("family", sort=False))[:MOST_FAMILIES]:
        yield from limit_of(rows)
    if len(score.climbed(study.best_rungs)) == len(score.workloads()):
        command = "paradnn report THIS_RUN THAT_RUN"
        yield f"Next, run {score.SUITE} on another device, and compare the two: {command}"
    elif placement.standings:
        yield f"Next, get a score that any device can be compared with: paradnn run {score.SUITE}"
