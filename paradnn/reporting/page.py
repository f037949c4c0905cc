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
from paradnn.figures import style
from paradnn.figures.fonts import drawable
from paradnn.hardware.catalogue import Chip
from paradnn.reporting import details, explorer, matrices
from paradnn.reporting.pictures import Picture, drawing, slug
from paradnn.reporting.sections import PAPER, plan_figures
from paradnn.store.files import write_whole
from paradnn.store.results import Results
from paradnn.table.encoding import to_csv
from paradnn.text.commands import split_command
from paradnn.text.findings import findings
from paradnn.text.method import CITATIONS, method_paragraphs
from paradnn.text.overview import overview
from paradnn.text.paper import FOUND, evidence_paragraphs, findings_table
from paradnn.text.terms import TERMS, split_terms
from paradnn.text.wording import CAUSES
from paradnn.version import __version__


def _markdown_text(text: object) -> str:
    plain = " ".join(str(text).split())
    escaped = re.sub(r"[\\`*\[\]#|$~&!]|(?<![a-zA-Z0-9])_|_(?![a-zA-Z0-9])", r"\\\g<0>", plain)
    return escaped.replace("<", "&lt;").replace(">", "&gt;")


def _markdown_sentence(sentence: str) -> str:
    text, command = split_command(sentence)
    if not command or re.search(r"[`|<\n]", command):
        return _markdown_text(sentence)
    return f"{_markdown_text(text)} `{command}`"


def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=jinja2.select_autoescape(["html"]),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {"text": _markdown_text, "sentence": _markdown_sentence}
    environment.filters |= {
        "split_command": split_command,
        "split_terms": split_terms,
        "slug": slug,
    }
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
            study = Study(results, prices, chips)
            with style.ranked(study.series), style.styled():
                return _write(study, folder, predicted, prediction_notes)
    except OSError as error:
        raise InputError(
            f"{folder}: cannot write the report: {error.strerror}. "
            "The results are safe. Give `paradnn report` another --out."
        ) from None


def _write(
    study: Study, folder: Path, predicted: pd.DataFrame | None, notes: Sequence[str]
) -> Path:
    if predicted is not None:
        short = {full: name for name, full in study.full_names.items()}
        predicted = predicted.assign(platform=predicted["platform"].map(short))
    figures = plan_figures(study, predicted)
    with drawing(figures.plans, folder / "figures", study.full_names) as outcomes:
        content = _content(study) | {"predictions": notes}
    lead, sections = figures.arranged(outcomes)
    paper = sections.pop(PAPER, None)
    paper_pictures: list[Picture] = paper.pictures if paper else []
    content |= {"lead": lead, "sections": list(sections.values())}
    content["paper_pictures"] = {each.stem: each for each in paper_pictures}
    templates = _templates()
    for name in ("summary.md", "index.html"):
        write_whole(folder / name, templates.get_template(name).render(content).encode())
    write_whole(folder / "pairs.csv", to_csv(matrices.pairs_table(study)).encode())
    write_whole(folder / "findings.csv", to_csv(findings_table(study.paper)).encode())
    return folder / "index.html"


def _paper_rows(study: Study) -> dict[str, list[dict[str, Any]]]:
    rows: dict[str, list[dict[str, Any]]] = {"tested": [], "untested": []}
    for finding in study.paper if study.says_something_of_paper else ():
        rows["tested" if finding.tests else "untested"].append(
            {
                "name": finding.name,
                "found": FOUND[finding.name],
                "verdict": finding.outcome.value,
                "evidence": evidence_paragraphs(finding),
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
        "colours": style.platform_colours(study.series),
        "variants": len(table),
        "overview": overview(study),
        "notices": sorted(study.results.notices),
        "terms": TERMS,
        "topics": findings(study),
        "paper": _paper_rows(study),
        "paper_leads": study.ran_paper,
        "has_pairs": bool(study.pairs),
        "matrix": matrices.matrix(study),
        "scores": matrices.score_table(study),
        "listed": details.listed_variants(table),
        "failures": details.failure_groups(table),
        "tradeoffs": details.tradeoffs(table),
        "causes": CAUSES,
        "warnings": details.warning_counts(table),
        "platforms": {p.name: details.platform_facts(study, p) for p in study.platforms},
        "method": method_paragraphs(study),
        "citations": CITATIONS,
        "data": explorer.packed_data(study),
        **explorer.assets(),
    }
