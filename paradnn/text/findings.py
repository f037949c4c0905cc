"""The details behind a report's first screen, by pair and by platform."""

from dataclasses import dataclass

from paradnn.comparison.study import Study
from paradnn.text.pair_findings import pair_findings
from paradnn.text.platform_findings import platform_findings
from paradnn.text.sharing import sharing_findings


@dataclass(frozen=True)
class Topic:
    title: str
    sentences: list[str]


def findings(study: Study) -> list[Topic]:
    """What holds for a platform in several pairs is said once."""
    said: set[str] = set()
    topics = []
    for pair in study.comparisons:
        fresh = [each for each in dict.fromkeys(pair_findings(study, pair)) if each not in said]
        said.update(fresh)
        topics.append(Topic(f"{pair.other} against {pair.baseline}", fresh))
    for name in study.series:
        sentences = platform_findings(study.platform_of(name), study.rows_of(name))
        topics.append(Topic(name, list(sentences)))
    for setting, rows in study.colocations.items():
        topics.append(Topic(f"Sharing {setting}", list(sharing_findings(rows))))
    return [topic for topic in topics if topic.sentences]
