"""Which figures a report has."""

from collections.abc import Callable, Iterator
from functools import partial

import pandas as pd

from paradnn import figures
from paradnn.comparison.families import family_pairs
from paradnn.comparison.study import MOST_DRAWN, Study
from paradnn.figures import Chart, NothingToDraw
from paradnn.figures.family_pair import draw_family_pair
from paradnn.figures.paper import draw_finding
from paradnn.figures.ratios import Ratio, draw_ratios, ratios_over
from paradnn.figures.sharing import interference, throughput_by_jobs
from paradnn.figures.speedups import draw_speedup_by_size, draw_speedup_distribution
from paradnn.figures.weights import draw_speedup_weights
from paradnn.reporting.estimated import draw_estimates
from paradnn.reporting.pictures import Plan
from paradnn.spec.families import FAMILIES
from paradnn.table.axes import finished
from paradnn.table.probes import probe_table
from paradnn.table.profiles import operation_table
from paradnn.table.warnings import is_virtual
from paradnn.units import counted

# These two sections have places of their own on the page.
VERDICT, PAPER = "Verdict", "paper"
FEWEST_CELLS = 3
MOST_DRAWN_PAIRS = 3
MOST_BARS = 10
# A map opens the page if its family has this share of the leading pair's variants.
MAIN_FAMILY_SHARE = 0.5


def plan_sections(study: Study, predicted: pd.DataFrame | None) -> dict[str, list[Plan]]:
    planned = {
        VERDICT: _lead(study, predicted),
        PAPER: _paper(study),
        "What wins where": _winner_maps(study, predicted),
        "Speedups": _speedups(study),
        "Families side by side": _family_pairs(study),
        "Estimated chips": _estimates(study),
        "Rooflines": _rooflines(study),
        "Serving": _serving(study.table),
        "Heat maps": _heat_maps(study, predicted),
        "Sensitivity": _weights(study),
        "What fits": _fit_maps(study),
        "Scaling": _scaling(study.table),
        "Sharing": _sharing(study),
        "Energy": _energy(study.table),
        "Profiles": _profiles(study),
        "Probes": _probes(study),
    }
    return {title: list(plans) for title, plans in planned.items()}


def _lead(study: Study, predicted: pd.DataFrame | None) -> Iterator[Plan]:
    """The candidates for the opening picture, the best first."""
    if study.table.empty:
        yield from _sharing(study)
    elif study.conclusive_pairs:
        pair = study.conclusive_pairs[0]
        shares = study.comparisons[pair].pairs["family"].value_counts(normalize=True)
        if len(study.series) <= MOST_DRAWN and shares.max() >= MAIN_FAMILY_SHARE:
            yield _winner_map(study.pair_rows(pair), shares.index[0], predicted)
        yield ("ranking",), partial(_ranking, study)
    elif len(study.platforms) == 1 and study.placements:
        ((name, placement),) = study.placements.items()
        speedups = (each.speedup for each in placement.standings)
        if ratios := [Ratio.of(s.reversed()) for s in speedups if s.is_conclusive]:
            caption = "Each reference run is set beside this platform on the work that they share."
            yield ("references",), partial(draw_ratios, name, ratios, caption)
    yield from _rooflines(study)


def _paper(study: Study) -> Iterator[Plan]:
    for finding in study.paper:
        if finding.tests:
            yield (PAPER, finding.name), partial(draw_finding, finding)


def _ranking(study: Study) -> Chart:
    """Over the series that shares variants with the most others."""
    baseline = max(
        [study.pairs[0].baseline, *study.series],
        key=lambda name: sum(pair.has(name) for pair in study.conclusive_pairs),
    )
    ratios = sorted(ratios_over(baseline, study.pairs), key=lambda ratio: -ratio.speed)
    caption = "A bar is the geometric mean over the shared variants or workloads."
    if len(ratios) > MOST_BARS:
        caption += f" These are the fastest {MOST_BARS} of {len(ratios)}. The matrix has them all."
    return draw_ratios(baseline, ratios[:MOST_BARS], caption)


def _estimates(study: Study) -> Iterator[Plan]:
    if study.chips and study.series:
        yield ("estimates",), partial(draw_estimates, study)


def _map_of(subject: str, remedy: str, draw: Callable[[], Chart]) -> Chart:
    """One or two cells make no map."""
    chart = draw()
    if chart.data.attrs["cells"] < FEWEST_CELLS:
        cells = counted(chart.data.attrs["cells"], "cell")
        raise NothingToDraw(f"There is no map of {subject}, which would fill {cells}. {remedy}")
    return chart


def _winner_map(table: pd.DataFrame, family: str, predicted: pd.DataFrame | None) -> Plan:
    names = table.loc[table["family"] == family, "series"].unique()
    subject = f"{family} on {' and '.join(names[:MOST_DRAWN])}"
    draw = partial(figures.winner_map, table, family, predicted)
    remedy = "Measure the same sizes on each, with paradnn run --like."
    return ("winner-map", family), partial(_map_of, subject, remedy, draw)


def _winner_maps(study: Study, predicted: pd.DataFrame | None) -> Iterator[Plan]:
    real = study.table[~is_virtual(study.table)]
    for family, rows in real.groupby("family", sort=False):
        if rows["series"].nunique() > 1:
            yield _winner_map(real, family, predicted)


def _speedups(study: Study) -> Iterator[Plan]:
    for pair, comparison in list(study.comparisons.items())[:MOST_DRAWN_PAIRS]:
        if len(comparison.pairs) >= FEWEST_CELLS:
            words = ("speedup", pair.other, "over", pair.baseline)
            yield words, partial(draw_speedup_by_size, comparison)
    comparisons = [each for each in study.comparisons.values() if len(each.pairs)]
    if any(len(each.pairs) >= FEWEST_CELLS for each in comparisons):
        yield (
            ("speedup-distribution",),
            partial(draw_speedup_distribution, study.table, comparisons),
        )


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
    drawn = study.table[study.table["series"].isin(study.series[:MOST_DRAWN])]
    remedy = "Run a sweep of one model over more sizes, such as paper-fc, or for longer."
    for family, members in drawn.groupby("family", sort=False):
        for name, rows in members.groupby("series", sort=False):
            draw = partial(figures.heat_map, rows, predicted=predicted)
            yield ("heat-map", family, name), partial(_map_of, f"{family} on {name}", remedy, draw)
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
            subject = f"what fits of {family} on {' and '.join(names)}"
            remedy = "The failures below list those variants."
            yield ("fit-map", family), partial(_map_of, subject, remedy, draw)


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
