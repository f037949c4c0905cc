"""Drawing a report's figures, and saving each one once."""

import base64
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import loky
import pandas as pd

from paradnn.figures import Chart, NothingToDraw
from paradnn.hardware import host

# The words of a figure's file name, and how to draw it.
Plan = tuple[tuple[str, ...], Callable[[], Chart]]

# The names of the figures written here last time, so that a new report removes just those.
_MANIFEST = ".written"
# A figure's data is in the page itself up to this size, for a page that travels without its folder.
MOST_INLINE_BYTES = 50_000
# A process takes as long to start as two figures take to save.
FIGURES_WORTH_PROCESSES = 14
MOST_PROCESSES = 4


@dataclass(frozen=True)
class Picture:
    stem: str
    title: str
    caption: str
    png_base64: str
    data_address: str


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


@contextmanager
def drawing(
    planned: dict[str, list[Plan]], folder: Path, only_one: str
) -> Iterator[dict[str, Section]]:
    """The sections, which have their pictures once the block ends.

    The section called `only_one` gets just the first of its figures that can be drawn.
    """
    folder.mkdir(parents=True, exist_ok=True)
    _remove_stale(folder)
    sections = {title: Section(title) for title in planned}
    with _savers(sum(map(len, planned.values()))) as submit:
        pending: dict[str, tuple[Section, Callable[[], Picture]]] = {}
        for section, words, chart in _distinct_charts(planned, sections, only_one):
            stem = slug(*words)
            while stem in pending:
                stem += "-2"
            pending[stem] = section, submit(partial(_saved, chart, folder.resolve(), stem))
        (folder / _MANIFEST).write_text("\n".join(pending))
        yield sections
        for section, picture in pending.values():
            section.pictures.append(picture())


@contextmanager
def _savers(figures: int) -> Iterator[Callable[[Callable[[], Picture]], Callable[[], Picture]]]:
    """A function that takes a task, and returns the function that gives its result.

    Saving takes far longer than drawing, so many figures are saved by other processes.
    """
    processes = min(host.cores(), MOST_PROCESSES)
    if figures < FIGURES_WORTH_PROCESSES or processes < 2:
        yield lambda task: task
        return
    # Unlike multiprocessing's, loky's processes do not run the user's script again.
    with loky.ProcessPoolExecutor(processes) as pool:
        yield lambda task: pool.submit(task).result


def _distinct_charts(
    planned: dict[str, list[Plan]], sections: dict[str, Section], only_one: str
) -> Iterator[tuple[Section, tuple[str, ...], Chart]]:
    drawn: list[tuple[str, pd.DataFrame]] = []
    for title, plans in planned.items():
        section = sections[title]
        for words, draw in plans:
            try:
                chart = draw()
            except NothingToDraw as gap:
                section.gaps = list(dict.fromkeys([*section.gaps, str(gap)]))
                continue
            heading = chart.figure.get_suptitle()
            if not any(heading == other and chart.data.equals(data) for other, data in drawn):
                drawn.append((heading, chart.data))
                yield section, words, chart
                if title == only_one:
                    break


def _saved(chart: Chart, folder: Path, stem: str) -> Picture:
    png = base64.b64encode(chart.save(folder / stem)).decode()
    table, address = folder / f"{stem}.csv", f"figures/{stem}.csv"
    if table.stat().st_size <= MOST_INLINE_BYTES:
        address = f"data:text/csv;base64,{base64.b64encode(table.read_bytes()).decode()}"
    return Picture(stem, chart.figure.get_suptitle(), chart.caption, png, address)


def _remove_stale(folder: Path) -> None:
    manifest = folder / _MANIFEST
    for stem in re.findall(r"[a-z0-9-]+", manifest.read_text()) if manifest.exists() else ():
        for suffix in ("png", "svg", "pdf", "csv"):
            (folder / f"{stem}.{suffix}").unlink(missing_ok=True)
