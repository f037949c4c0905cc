"""The manual's commands and examples work as they are written, and its links lead somewhere."""

import re
import shlex
import sys
import types
from pathlib import Path

import pytest
import typer
from helpers import cli

from paradnn.cli import app
from paradnn.costs.closed_forms import closed_form
from paradnn.reporting.sections import FigurePlans
from paradnn.text.terms import TERMS

CHECKOUT = Path(__file__).resolve().parents[1]
PAGES = [CHECKOUT / "README.md", *sorted(CHECKOUT.glob("docs/**/*.md"))]
BLOCK = re.compile(r"(?:Save this as `(.+?)`:\n\n)?^```(\w+)\n(.*?)^```", re.M | re.S)
# These need an account, a network, a compiler or another process, so they are only parsed.
NEEDS_MORE = re.compile(
    r"--to kaggle|google/|--fit|--cluster|--coordinator|^paradnn (identify|check-accelerator)"
)
# These take minutes on two cores, and have tests of their own with real workers.
TAKES_LONG = re.compile(r"^paradnn (colocate|probe|doctor)|ResNet50")
NEEDS_PYTORCH = re.compile(r"net\.py:Net")


def commands_in(language, code):
    lines = re.sub(r"\\\n\s*", "", code).splitlines()
    typed = (
        [line[2:] for line in lines if line.startswith("$ ")] if language == "console" else lines
    )
    return [line for line in typed if line.startswith("paradnn ")]


def parse(arguments):
    command = typer.main.get_command(app).commands[arguments[0]]
    command.make_context(arguments[0], arguments[1:])


def follow(page, is_runnable):
    """Does what a reader would, from the top of the page. Returns the commands that it ran."""
    ran, notebook = [], types.ModuleType("__main__")
    for name, language, code in BLOCK.findall(page.read_text(encoding="utf-8")):
        if name:
            Path(name).write_text(code)
        elif language == "python" and "dask_jobqueue" not in code:
            with pytest.MonkeyPatch.context() as patch:
                patch.setitem(sys.modules, "__main__", notebook)
                exec(code, vars(notebook))
        elif language in ("sh", "console"):
            for command in commands_in(language, code):
                arguments = shlex.split(command, comments=True)[1:]
                if is_runnable(command):
                    cli(*arguments)
                    ran.append(command)
                else:
                    parse(arguments)
    return ran


@pytest.fixture
def t4(fake, monkeypatch):
    """A scripted GPU in place of the device. Reports are written, but without their figures."""

    def seconds(variant):
        # Compiling takes this long, so a budget ends a large sweep early.
        fake.now += 20
        return 1e-3 + (closed_form(variant).flops or 0) / 1e15

    fake.outcome, fake.device = seconds, fake.device.having(count=4, memory_bytes=10**12)
    monkeypatch.setattr("paradnn.reporting.page.plan_figures", lambda *_: FigurePlans({}, []))
    monkeypatch.setattr("paradnn.estimation.records.step_time.FOLDS", 2)


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [p for p in PAGES if "```" in p.read_text("utf-8")], ids=lambda p: p.stem
)
def test_a_page_works_from_top_to_bottom(page, t4):
    kinds = NEEDS_MORE, TAKES_LONG, NEEDS_PYTORCH
    follow(page, lambda command: not any(kind.search(command) for kind in kinds))


@pytest.mark.pytorch
def test_the_pytorch_example_works(t4):
    pytest.importorskip("torch")
    assert follow(CHECKOUT / "docs/guides/your-model.md", NEEDS_PYTORCH.search)


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", BLOCK.sub("", page.read_text(encoding="utf-8")))
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


def test_every_link_leads_to_a_file_and_a_heading():
    broken = []
    for page in PAGES:
        text = BLOCK.sub("", page.read_text(encoding="utf-8"))
        for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", text):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append((page.name, path, anchor))
    assert broken == []


def test_the_code_names_only_pages_that_exist():
    patterns = "paradnn/**/*.py", "benchmarks/*.py", "sweeps/*.toml"
    sources = [path.read_text("utf-8") for each in patterns for path in CHECKOUT.glob(each)]
    named = {page for text in sources for page in re.findall(r"docs/[\w/-]+\.md", text)}
    assert [page for page in named if not (CHECKOUT / page).exists()] == []


def test_the_glossary_has_the_terms_of_the_page():
    glossary = (CHECKOUT / "docs/glossary.md").read_text(encoding="utf-8").lower()
    words = {term.removeprefix("of ") for term in TERMS} - {"speed", "most time in"}
    assert [word for word in words if f"| {word} |" not in glossary] == []
