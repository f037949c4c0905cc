"""Which figures a report has, and saving them."""

import base64
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import pandas as pd

from paradnn import figures
from paradnn.analysis.axes import finished
from paradnn.analysis.probes import probe_table
from paradnn.analysis.profiles import operation_table
from paradnn.analysis.scaling import is_virtual
from paradnn.analysis.speedup import Comparison
from paradnn.figures.speedups import draw_speedup_by_size
from paradnn.store.platforms import Results

# The words of a figure's file name, and how to draw it.
Plan = tuple[tuple[str, ...], Callable[[], figures.Chart]]


@dataclass(frozen=True)
class Picture:
    stem: str
    title: str
    caption: str
    png_base64: str


@dataclass
class Section:
    """`gaps` says why a figure is missing."""

    title: str
    pictures: list[Picture] = field(default_factory=list)
    gaps: list[str] = field(default_factory=list)

    @property
    def anchor(self) -> str:
        return slug(self.title)


def slug(*words: str) -> str:
    parts = (re.sub(r"[^a-z0-9]+", "-", word.lower()).strip("-")[:40] for word in words)
    return "-".join(filter(None, parts))


def plan_sections(
    table: pd.DataFrame,
    comparisons: list[Comparison],
    results: Results,
    predicted: pd.DataFrame | None,
) -> dict[str, list[Plan]]:
    names = table["series"].unique().tolist()
    families = table["family"].unique().tolist()
    real = table[~is_virtual(table)]
    several = bool(comparisons)

    def rooflines() -> Iterator[Plan]:
        if len(names) > 1:
            yield ("roofline", "overlaid"), partial(figures.roofline, table)
        for name in names:
            yield ("roofline", name), partial(figures.roofline, table, name)

    def heat_maps() -> Iterator[Plan]:
        for family in families:
            for name in table.loc[table["family"] == family, "series"].unique():
                yield (
                    ("heat-map", family, name),
                    partial(figures.heat_map, table, family, name, predicted=predicted),
                )

    def weights() -> Iterator[Plan]:
        if names:
            yield ("sensitivity", "utilization"), partial(figures.sensitivity, table, "utilization")
        if several:
            yield ("sensitivity", "speedup"), partial(figures.sensitivity, real, "speedup")

    def speedups() -> Iterator[Plan]:
        for comparison in comparisons:
            yield ("speedup", comparison.other), partial(draw_speedup_by_size, comparison)
        if several:
            yield ("speedup-distribution",), partial(figures.speedup_distribution, real)

    def maps() -> Iterator[Plan]:
        for family in families:
            if several and (real["family"] == family).any():
                yield ("winner-map", family), partial(figures.winner_map, real, family, predicted)
            yield ("fit-map", family), partial(figures.fit_map, table, family)

    def spread() -> Iterator[Plan]:
        done = finished(table)
        several_counts = done.groupby("platform")["devices"].transform("nunique") > 1
        is_pipeline = done.loc[several_counts, "parallelism"] == "pipeline"
        if not is_pipeline.all():
            yield ("scaling",), partial(figures.scaling, table)
        if is_pipeline.any():
            yield ("pipeline-efficiency",), partial(figures.pipeline_efficiency, table)

    def serving() -> Iterator[Plan]:
        if table["time_per_output_token"].notna().any():
            yield ("serving",), partial(figures.serving, table)

    def energy() -> Iterator[Plan]:
        if table["joules_per_example"].notna().any():
            yield ("energy",), partial(figures.energy, table)

    def profiles() -> Iterator[Plan]:
        for profile in results.profiles:
            words = ("profile", profile.record.family, profile.record.variant_id[:8])
            yield words, partial(figures.profile, operation_table(profile))

    def probes() -> Iterator[Plan]:
        if results.probes:
            yield ("probes",), partial(figures.probes, probe_table(results.probes))

    planned = {
        "Rooflines": rooflines(),
        "Serving": serving(),
        "Heat maps": heat_maps(),
        "Sensitivity": weights(),
        "Speedups": speedups(),
        "What wins and what fits" if several else "What fits": maps(),
        "Scaling": spread(),
        "Energy": energy(),
        "Profiles": profiles(),
        "Probes": probes(),
    }
    return {title: found for title, plans in planned.items() if (found := list(plans))}


def draw_sections(planned: dict[str, list[Plan]], folder: Path) -> list[Section]:
    """Draw each figure into `folder`, under a name of its own."""
    sections, stems = [], set[str]()
    for title, plans in planned.items():
        sections.append(section := Section(title))
        for words, draw in plans:
            try:
                chart = draw()
            except figures.NothingToDraw as gap:
                if str(gap) not in section.gaps:
                    section.gaps.append(str(gap))
                continue
            stem = slug(*words)
            while stem in stems:
                stem += "-2"
            stems.add(stem)
            png = base64.b64encode(chart.save(folder / stem)).decode()
            section.pictures.append(Picture(stem, chart.figure.get_suptitle(), chart.caption, png))
    return sections
