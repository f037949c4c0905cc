"""Writing a report folder: index.html, summary.md, pairs.csv, findings.csv and figures/."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd
from threadpoolctl import threadpool_limits

from paradnn.comparison.study import Study
from paradnn.errors import InputError
from paradnn.figures.fonts import drawable
from paradnn.hardware.catalogue import Chip
from paradnn.reporting import details, explorer, overview
from paradnn.reporting.pictures import drawing, slug
from paradnn.reporting.sections import PAPER, VERDICT, plan_sections
from paradnn.store.files import write_whole
from paradnn.store.results import Results
from paradnn.table.encoding import to_csv
from paradnn.text.findings import findings
from paradnn.text.paper import FOUND, evidence_paragraphs, findings_table
from paradnn.text.wording import CAUSES
from paradnn.version import __version__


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
    return environment


def write_report(
    results: Results,
    folder: Path,
    prices: Mapping[str, float],
    predicted: pd.DataFrame | None = None,
    prediction_notes: Sequence[str] = (),
    chips: Sequence[Chip] = (),
) -> Path:
    """Write the report of `results`, and return its page. `prices` are per hour, by platform."""
    try:
        # The regressions are small, and BLAS's idle threads would slow the saving of figures.
        with threadpool_limits(1):
            return _write(Study(results, prices, chips), folder, predicted, prediction_notes)
    except OSError as error:
        raise InputError(
            f"{folder}: cannot write the report: {error.strerror}. "
            "The results are safe. Write it elsewhere with `paradnn report RUN --out DIR`."
        ) from None


def _write(
    study: Study, folder: Path, predicted: pd.DataFrame | None, notes: Sequence[str]
) -> Path:
    with drawing(plan_sections(study, predicted), folder / "figures", only_one=VERDICT) as sections:
        content = _content(study) | {"predictions": notes}
    content["lead_pictures"] = sections.pop(VERDICT).pictures
    content["paper_pictures"] = {each.stem: each for each in sections.pop(PAPER).pictures}
    content["sections"] = [each for each in sections.values() if each.pictures or each.gaps]
    templates = _templates()
    for name in ("summary.md", "index.html"):
        write_whole(folder / name, templates.get_template(name).render(content).encode())
    write_whole(folder / "pairs.csv", to_csv(overview.pairs_table(study)).encode())
    write_whole(folder / "findings.csv", to_csv(findings_table(study.paper)).encode())
    return folder / "index.html"


def _paper_rows(study: Study) -> dict[str, list[dict[str, Any]]]:
    rows: dict[str, list[dict[str, Any]]] = {"tested": [], "untested": []}
    for finding in study.paper:
        paragraphs = evidence_paragraphs(finding)
        # Only advice has commands, between backticks. A platform's name may have those too.
        tests, advice = paragraphs[: len(finding.tests)], paragraphs[len(finding.tests) :]
        rows["tested" if finding.tests else "untested"].append(
            {
                "name": finding.name,
                "found": FOUND[finding.name],
                "verdict": finding.outcome.value,
                "evidence": [*([text] for text in tests), *(text.split("`") for text in advice)],
                "stem": slug(PAPER, finding.name),
            }
        )
    return rows


def _content(study: Study) -> dict[str, Any]:
    """All that the templates need, but for the figures."""
    table, names = study.table, [platform.name for platform in study.platforms]
    return {
        "version": __version__,
        "names": names,
        "latin_names": {name: drawable(name) for name in names if drawable(name) != name},
        "variants": len(table),
        "findings": findings(study),
        "paper": _paper_rows(study),
        "paper_leads": any(h.sweep == PAPER for each in study.platforms for h in each.headers),
        "matrix": overview.matrix(study),
        "scores": overview.score_table(study),
        "listed": details.listed_variants(table),
        "failures": details.failure_groups(table),
        "tradeoffs": details.tradeoffs(table),
        "causes": CAUSES,
        "warnings": details.warning_counts(table),
        "platforms": {
            p.name: details.platform_facts(p, study.platform_rows(p), study.prices)
            for p in study.platforms
        },
        "has_cpu": any(p.header.device.backend == "cpu" for p in study.platforms),
        "data": explorer.packed_data(study),
        **explorer.assets(),
    }
