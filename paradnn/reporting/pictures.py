"""Drawing and saving a report's figures, on several cores."""

import base64
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from paradnn.figures import Chart, NothingToDraw
from paradnn.reporting.forking import spread

# The words of a figure's file name, and how to draw it.
Plan = tuple[tuple[str, ...], Callable[[], Chart]]

# The names of the figures written here last time, so that a new report removes just those.
_MANIFEST = ".written"
# A figure's data is in the page itself up to this size, for a page that travels without its folder.
MOST_INLINE_BYTES = 50_000
# The columns of a figure's data that name a series.
_NAMING = ("series", "name", "baseline", "other", "winner", "runner_up")


@dataclass(frozen=True)
class Picture:
    stem: str
    title: str
    caption: str
    png_base64: str
    data_address: str


# A picture, or the reason why there is none.
PictureOrGap = Picture | str


def slug(*words: str) -> str:
    parts = (re.sub(r"[^a-z0-9]+", "-", word.lower()).strip("-")[:40] for word in words)
    return "-".join(filter(None, parts))


@contextmanager
def drawing(
    plans: Sequence[Plan], folder: Path, full_names: Mapping[str, str]
) -> Iterator[dict[Plan, PictureOrGap]]:
    """Each plan's outcome, once the block has ended. Files get the series' `full_names`."""
    folder.mkdir(parents=True, exist_ok=True)
    _remove_stale(folder)
    stems: list[str] = []
    for words, _ in plans:
        stem = slug(*(full_names.get(word, word) for word in words))
        while stem in stems:
            stem += "-2"
        stems.append(stem)
    (folder / _MANIFEST).write_text("\n".join(stems))

    def job(number: int) -> PictureOrGap:
        try:
            return _saved(plans[number][1](), folder, stems[number], full_names)
        except NothingToDraw as gap:
            return str(gap)

    outcomes: dict[Plan, PictureOrGap] = {}
    with spread(job, len(plans)) as results:
        yield outcomes
        outcomes.update(zip(plans, results, strict=True))


def _saved(chart: Chart, folder: Path, stem: str, full_names: Mapping[str, str]) -> Picture:
    renamed = {short: full for short, full in full_names.items() if short != full}
    if columns := [name for name in _NAMING if name in chart.data and renamed]:
        chart = replace(chart, data=chart.data.replace(dict.fromkeys(columns, renamed)))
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
