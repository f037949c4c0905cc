"""The one source of the notebook that `submit` writes, of the repository's, and of a job's script.

`python -m paradnn.sites.cells > notebooks/paradnn.ipynb` writes the repository's.
"""

import json
import re
from pathlib import Path

# The reference runs that a notebook compares with.
REFERENCES = ["cpu-core", "v100-published", "tpu-v2-published"]
# Cells start at a line `# %% KIND`. `carried` and `source` are the two ways of installing.
_CELL = re.compile(r"^# %% (\w+)\n(.*?)\n*(?=^# %% |\Z)", re.MULTILINE | re.DOTALL)


def _cells(*kinds: str) -> list[tuple[str, str]]:
    text = Path(__file__).with_name("cells.txt").read_text(encoding="utf-8")
    return [(kind, source) for kind, source in _CELL.findall(text) if kind in kinds]


def _filled(source: str, **values: object) -> str:
    """With a Python literal for each `$name`."""
    return re.sub(r"\$(\w+)", lambda name: repr(values[name[1]]), source)


def notebook(sweep: str = "core", budget: str | None = "20m", payload: str | None = None) -> str:
    """Without a `payload`, the user has to say where paradnn comes from."""
    cells: list[dict[str, object]] = []
    for kind, source in _cells("markdown", "code", "carried" if payload else "source"):
        cell: dict[str, object] = {"cell_type": "markdown", "id": f"cell-{len(cells)}"}
        if kind != "markdown":
            source = _filled(
                source, sweep=sweep, budget=budget, payload=payload, references=REFERENCES
            )
            cell |= {"cell_type": "code", "execution_count": None, "outputs": []}
        # The payload is one line of half a megabyte, so each site is asked to fold that cell.
        folded = {"cellView": "form", "_kg_hide-input": True, "jupyter": {"source_hidden": True}}
        cell |= {"metadata": folded if kind == "carried" else {}, "source": source.splitlines(True)}
        cells.append(cell)
    kernel = {"display_name": "Python 3", "language": "python", "name": "python3"}
    about = {"kernelspec": kernel, "language_info": {"name": "python"}}
    return json.dumps(
        dict(cells=cells, metadata=about, nbformat=4, nbformat_minor=5), indent=1, sort_keys=True
    )


def script(sweep: str, budget: str | None, payload: str, device: str) -> str:
    sources = (source for _, source in _cells("carried", "job"))
    return _filled("\n\n".join(sources), sweep=sweep, budget=budget, payload=payload, device=device)


if __name__ == "__main__":
    print(notebook())
