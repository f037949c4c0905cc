"""Writing a report folder: index.html, summary.md and figures/."""

import re
from collections.abc import Mapping
from pathlib import Path

import jinja2
import pandas as pd

from paradnn.analysis.axes import with_series
from paradnn.analysis.compare import noise_notes, stack_differences
from paradnn.analysis.scaling import is_virtual
from paradnn.analysis.speedup import comparisons
from paradnn.analysis.table import to_table
from paradnn.analysis.wording import CAUSES
from paradnn.errors import InputError
from paradnn.reporting import details
from paradnn.reporting.findings import findings
from paradnn.reporting.sections import draw_sections, plan_sections
from paradnn.resources import shipped_sweeps
from paradnn.store.files import write_whole
from paradnn.store.platforms import Results
from paradnn.version import __version__

# The names of the figures written here last time, so that a new report removes just those.
_MANIFEST = ".written"


def _markdown_text(text: object) -> str:
    plain = " ".join(str(text).split())
    escaped = re.sub(r"[\\`*\[\]#|$~&!]|(?<![a-zA-Z0-9])_|_(?![a-zA-Z0-9])", r"\\\g<0>", plain)
    return escaped.replace("<", "&lt;").replace(">", "&gt;")


def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=jinja2.select_autoescape(["html"]),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["text"] = _markdown_text
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return environment


def write_report(
    results: Results,
    folder: Path,
    prices: Mapping[str, float],
    predicted: pd.DataFrame | None = None,
) -> Path:
    """Write the report of `results`, and return its page. `prices` are per hour, by platform."""
    try:
        return _write(results, folder, prices, predicted)
    except OSError as error:
        raise InputError(
            f"{folder}: cannot write the report: {error.strerror}. "
            "The results are safe. Write it elsewhere with `paradnn report RUN --out DIR`."
        ) from None


def _write(
    results: Results, folder: Path, prices: Mapping[str, float], predicted: pd.DataFrame | None
) -> Path:
    table = with_series(to_table(results.platforms))
    paired = list(comparisons(table[~is_virtual(table)]))
    series = table.drop_duplicates("series").set_index("series")["platform"]
    series_prices = series.map(prices).dropna().to_dict()
    first, *others = results.platforms
    notices = [
        *results.notices,
        *(note for other in others for note in stack_differences(first, other)),
        *(note for platform in results.platforms if paired for note in noise_notes(platform)),
    ]

    figures = folder / "figures"
    figures.mkdir(parents=True, exist_ok=True)
    _remove_stale(figures)
    sections = draw_sections(plan_sections(table, paired, results, predicted), figures)
    stems = [picture.stem for section in sections for picture in section.pictures]
    (figures / _MANIFEST).write_text("\n".join(stems))

    content = {
        "version": __version__,
        "names": [platform.name for platform in results.platforms],
        "variants": len(table),
        "topics": findings(table, paired, series_prices, _sweeps(results)),
        "notices": list(dict.fromkeys(notices)),
        "sections": sections,
        "columns": details.variant_columns(table, paired, series_prices),
        "failures": details.failure_groups(table),
        "tradeoffs": details.tradeoffs(table),
        "predictions": [] if predicted is None else predicted.attrs["notes"],
        "causes": CAUSES,
        "warnings": details.warning_counts(table),
        "platforms": {
            p.name: details.platform_facts(p, table[table["platform"] == p.name])
            for p in results.platforms
        },
        "prices": prices,
        "has_cpu": any(p.header.device.backend == "cpu" for p in results.platforms),
    }
    templates = _templates()
    for name in ("summary.md", "index.html"):
        write_whole(folder / name, templates.get_template(name).render(content).encode())
    return folder / "index.html"


def _sweeps(results: Results) -> dict[str, str]:
    """What to type for each platform's sweep, if it ran just one. A header has only its name."""
    found = {}
    for platform in results.platforms:
        name, *others = {header.sweep for header in platform.headers}
        if name and not others and not name.startswith("like-"):
            found[platform.name] = name if name in shipped_sweeps() else f"{name}.toml"
    return found


def _remove_stale(figures: Path) -> None:
    manifest = figures / _MANIFEST
    for stem in re.findall(r"[a-z0-9-]+", manifest.read_text()) if manifest.exists() else ():
        for suffix in ("png", "svg", "pdf", "csv"):
            (figures / f"{stem}.{suffix}").unlink(missing_ok=True)
