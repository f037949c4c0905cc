"""Which figures a report has."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial

import pandas as pd

from paradnn import figures
from paradnn.comparison.families import family_pairs
from paradnn.comparison.study import MOST_DRAWN, Study
from paradnn.comparison.verdict import Basis
from paradnn.figures import Chart, NothingToDraw
from paradnn.figures.estimates import draw_estimates
from paradnn.figures.family_pair import draw_family_pair
from paradnn.figures.history import draw_history
from paradnn.figures.paper import draw_finding
from paradnn.figures.sharing import interference, throughput_by_jobs
from paradnn.figures.speedups import draw_speedup_by_size, draw_speedup_distribution
from paradnn.figures.weights import draw_speedup_weights
from paradnn.figures.workloads import draw_workloads
from paradnn.reporting.pictures import Picture, PictureOrGap, Plan
from paradnn.spec.families import FAMILIES
from paradnn.table.axes import finished, without_skipped
from paradnn.table.probes import probe_table
from paradnn.table.profiles import operation_table
from paradnn.table.warnings import is_virtual
from paradnn.text.wording import listing

# Its figures stand in the table of the paper's findings.
PAPER = "paper"
FEWEST_CELLS = 3
MOST_DRAWN_PAIRS = 3
# A map opens the page if its family has this share of the leading pair's variants.
MAIN_FAMILY_SHARE = 0.5
_QUESTIONS = {
    "Trend": "Has this machine become faster or slower?",
    "What wins where": "Which platform is the fastest for which model?",
    "Speedups": "How does the lead change from model to model?",
    "Families side by side": "Where does one family overtake another?",
    "Estimated chips": "How fast would other chips be?",
    "Serving": "What does a larger batch cost each user?",
    "Rooflines": "Is arithmetic or memory the limit?",
    "Heat maps": "Which sizes use the device best?",
    "Sensitivity": "Which axes matter most?",
    "What fits": "Which models run out of memory?",
    "Scaling": "What do more devices gain?",
    "Sharing": "What do jobs do to each other?",
    "Energy": "What does an example cost in joules?",
    "Profiles": "Where does one step's time go?",
    "Probes": "How fast are transfers, memory and matmuls?",
}


@dataclass(frozen=True)
class Section:
    """`gaps` says why a figure is missing."""

    title: str
    question: str
    pictures: list[Picture]
    gaps: list[str]


@dataclass(frozen=True)
class FigurePlans:
    """The plans by section, and the words of those that could open the page, the best first."""

    sections: dict[str, list[Plan]]
    leads: list[tuple[str, ...]]

    @property
    def plans(self) -> list[Plan]:
        return [plan for plans in self.sections.values() for plan in plans]

    def arranged(
        self, outcomes: Mapping[Plan, PictureOrGap]
    ) -> tuple[Picture | None, dict[str, Section]]:
        """The opening picture, and the sections that have any other."""
        drawn = [
            (words, each) for (words, _), each in outcomes.items() if isinstance(each, Picture)
        ]
        lead = next(
            (each for want in self.leads for own, each in drawn if own[: len(want)] == want), None
        )
        sections = {}
        for title, plans in self.sections.items():
            own = [outcomes[plan] for plan in plans]
            if pictures := [each for each in own if isinstance(each, Picture) and each is not lead]:
                gaps = list(dict.fromkeys(each for each in own if isinstance(each, str)))
                sections[title] = Section(title, _QUESTIONS.get(title, ""), pictures, gaps)
        return lead, sections


def plan_figures(study: Study, predicted: pd.DataFrame | None) -> FigurePlans:
    planned = {
        "Trend": _histories(study),
        "What wins where": _winner_maps(study, predicted),
        "Speedups": _speedups(study),
        "Families side by side": _family_pairs(study),
        "Estimated chips": _estimates(study),
        "Serving": _serving(study.table),
        "Rooflines": _rooflines(study),
        "Heat maps": _heat_maps(study, predicted),
        "Sensitivity": _weights(study),
        "What fits": _fit_maps(study),
        "Scaling": _scaling(study.table),
        "Sharing": _sharing(study),
        "Energy": _energy(study.table),
        "Profiles": _profiles(study),
        "Probes": _probes(study),
        PAPER: _paper(study),
    }
    sections = {title: list(plans) for title, plans in planned.items()}
    return FigurePlans(sections, list(_leads(study)))


def _leads(study: Study) -> Iterator[tuple[str, ...]]:
    """One platform opens with its tables, and needs no picture unless it has a history."""
    in_history = {point.platform.name for each in study.histories[:1] for point in each.points}
    if in_history == {platform.name for platform in study.platforms}:
        yield ("trend",)
    if study.table.empty:
        yield from [("sharing-throughput",), ("profile",), ("probes",)]
    elif len(study.platforms) > 1 and study.conclusive_pairs:
        if study.conclusive_pairs[0].basis == Basis.WORKLOADS:
            yield ("workloads",)
        if family := _main_family(study):
            yield ("winner-map", family)
        yield ("speedup-distribution",)


def _main_family(study: Study) -> str | None:
    """That of most of the leading pair's variants."""
    for pair in study.conclusive_pairs[:1]:
        shares = study.comparisons[pair].pairs["family"].value_counts(normalize=True)
        if shares.max() >= MAIN_FAMILY_SHARE:
            return str(shares.index[0])
    return None


def _histories(study: Study) -> Iterator[Plan]:
    for history in study.histories[:MOST_DRAWN]:
        yield ("trend", history.name), partial(draw_history, history)


def _paper(study: Study) -> Iterator[Plan]:
    for finding in study.paper if study.says_something_of_paper else ():
        if finding.tests:
            yield (PAPER, finding.name), partial(draw_finding, finding)


def _estimates(study: Study) -> Iterator[Plan]:
    if study.chips and study.series:
        yield ("estimates",), partial(draw_estimates, study)


def _map_of(subject: str, draw: Callable[[], Chart]) -> Chart:
    """One or two cells make no map."""
    chart = draw()
    if chart.data.attrs["cells"] < FEWEST_CELLS:
        raise NothingToDraw(f"There are too few variants for a map of {subject}.")
    return chart


def _winner_map(rows: pd.DataFrame, family: str, predicted: pd.DataFrame | None) -> Plan:
    subject = f"{family} on {listing(rows['series'].unique()[:MOST_DRAWN])}"
    draw = partial(figures.winner_map, rows, family, predicted)
    return ("winner-map", family), partial(_map_of, subject, draw)


def _winner_maps(study: Study, predicted: pd.DataFrame | None) -> Iterator[Plan]:
    rungs = study.scored
    if len(rungs) > 1:
        yield ("workloads",), partial(draw_workloads, dict(list(rungs.items())[:MOST_DRAWN]))
    real = study.table[~is_virtual(study.table)]
    if family := _main_family(study):
        rows, leaders = real[real["family"] == family], study.conclusive_pairs[0]
        # The first screen's sentences are about the two leaders, and about measured cells alone.
        if rows["series"].nunique() > 2 or predicted is not None:
            yield _winner_map(rows[rows["series"].map(leaders.has)], family, None)
    for family, rows in real.groupby("family", sort=False):
        if rows["series"].nunique() > 1:
            yield _winner_map(rows, family, predicted)


def _speedups(study: Study) -> Iterator[Plan]:
    for pair, comparison in list(study.comparisons.items())[:MOST_DRAWN_PAIRS]:
        if len(comparison.pairs) >= FEWEST_CELLS:
            words = ("speedup", pair.other, "over", pair.baseline)
            yield words, partial(draw_speedup_by_size, comparison)
    comparisons = [each for each in study.comparisons.values() if len(each.pairs)]
    if any(len(each.pairs) >= FEWEST_CELLS for each in comparisons):
        draw = partial(draw_speedup_distribution, study.table, comparisons)
        yield ("speedup-distribution",), draw


def _family_pairs(study: Study) -> Iterator[Plan]:
    series = study.series[:MOST_DRAWN]
    found = [each for name in series for each in family_pairs(name, study.rows_of(name))]
    # A user's own family is the one that they came to see.
    found.sort(key=lambda each: ({each.baseline, each.other} <= FAMILIES.keys(), -len(each.rows)))
    for each in found[:MOST_DRAWN_PAIRS]:
        yield ("families", each.other, each.baseline, each.series), partial(draw_family_pair, each)


def _left_out(study: Study, figure: str) -> Iterator[Plan]:
    def explain() -> Chart:
        raise NothingToDraw(
            f"Only the first {MOST_DRAWN} platforms get a {figure} of their own. For "
            f"{', '.join(study.series[MOST_DRAWN:])}, use the explorer, or report fewer runs."
        )

    if len(study.series) > MOST_DRAWN:
        yield (), explain


def _rooflines(study: Study) -> Iterator[Plan]:
    if finished(study.table)["series"].nunique() > 1:
        yield ("roofline", "overlaid"), partial(figures.roofline, study.table)
    for name in study.series[:MOST_DRAWN]:
        yield ("roofline", name), partial(figures.roofline, study.rows_of(name))
    yield from _left_out(study, "roofline")


def _heat_maps(study: Study, predicted: pd.DataFrame | None) -> Iterator[Plan]:
    for name in study.series[:MOST_DRAWN]:
        for family, rows in study.rows_of(name).groupby("family", sort=False):
            if predicted is not None or len(without_skipped(rows)) >= FEWEST_CELLS:
                draw = partial(figures.heat_map, rows, predicted=predicted)
                yield ("heat-map", family, name), partial(_map_of, f"{family} on {name}", draw)
    yield from _left_out(study, "heat map")


def _weights(study: Study) -> Iterator[Plan]:
    drawn = study.table[study.table["series"].isin(study.series[:MOST_DRAWN])]
    if len(drawn):
        yield ("sensitivity", "utilization"), partial(figures.sensitivity, drawn)
    if comparisons := list(study.comparisons.values()):
        yield ("sensitivity", "speedup"), partial(draw_speedup_weights, comparisons)


def _fit_maps(study: Study) -> Iterator[Plan]:
    for family, rows in study.table.groupby("family", sort=False):
        if names := rows.loc[rows["status"] == "oom", "series"].unique().tolist()[:MOST_DRAWN]:
            draw = partial(figures.fit_map, rows[rows["series"].isin(names)])
            yield ("fit-map", family), partial(_map_of, f"{family} on {listing(names)}", draw)


def _scaling(table: pd.DataFrame) -> Iterator[Plan]:
    done = finished(table)
    several_counts = done.groupby("platform")["devices"].transform("nunique") > 1
    is_pipeline = done.loc[several_counts, "parallelism"] == "pipeline"
    if not is_pipeline.all():
        yield ("scaling",), partial(figures.scaling, table)
    if is_pipeline.any():
        yield ("pipeline-efficiency",), partial(figures.pipeline_efficiency, table)


def _sharing(study: Study) -> Iterator[Plan]:
    for setting, rows in study.colocations.items():
        yield ("sharing-throughput", setting), partial(throughput_by_jobs, rows)
        yield ("interference", setting), partial(interference, rows)


def _serving(table: pd.DataFrame) -> Iterator[Plan]:
    if table["time_per_output_token"].notna().any():
        yield ("serving",), partial(figures.serving, table)


def _energy(table: pd.DataFrame) -> Iterator[Plan]:
    if table["joules_per_example"].notna().any():
        yield ("energy",), partial(figures.energy, table)


def _profiles(study: Study) -> Iterator[Plan]:
    for profile in study.results.profiles:
        words = ("profile", profile.record.family, profile.record.variant_id[:8])
        yield words, partial(figures.profile, operation_table(profile))


def _probes(study: Study) -> Iterator[Plan]:
    if study.results.probes:
        yield ("probes",), partial(figures.probes, probe_table(study.results.probes))
