"""The notebook from its first cell to its last. It installs a wheel into this environment."""

import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).resolve().parents[1]


@pytest.mark.notebook
@pytest.mark.filterwarnings("ignore")
def test_the_notebook_runs_through(monkeypatch):
    import nbclient
    import nbformat

    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=":")
    subprocess.run(
        [sys.executable, "-m", "build", "--wheel", "--outdir", ".", CHECKOUT], check=True
    )
    notebook = nbformat.read(CHECKOUT / "notebooks/paradnn.ipynb", as_version=4)
    (wheel,) = Path().glob("*.whl")
    notebook.cells[1].source += "\nSWEEP, BUDGET = 'quick', '60s'"
    notebook.cells[2].source = notebook.cells[2].source.replace('= ""', f"= './{wheel}'")
    notebook.cells.append(
        nbformat.v4.new_code_cell("assert 'jax' not in sys.modules and not problems")
    )
    nbclient.NotebookClient(notebook, timeout=400).execute()
    shown = str([cell.get("outputs") for cell in notebook.cells])
    assert shown.count("<iframe") == 2
    assert " failed (ended)" in shown
    assert "is estimated to be" in shown
    # A budget of 60 s may or may not finish the sweep.
    assert "fit to share" in shown or "not fit to be a reference run" in shown
    with zipfile.ZipFile("quick.zip") as archive:
        assert "report/index.html" in archive.namelist()
