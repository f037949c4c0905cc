"""The public interface as plain data. `python tests/interface.py` prints it, for a new release."""

import inspect
import json

import typer

import paradnn
from paradnn import figures, notebook
from paradnn.cli import app


def commands(command=None, name="paradnn"):
    """Each verb's arguments and flags, with their defaults."""
    command = command or typer.main.get_command(app)
    found = {
        name: {
            flag: [str(parameter.default), parameter.required, parameter.multiple]
            for parameter in command.params
            for flag in (*parameter.opts, *parameter.secondary_opts)
        }
    }
    for verb, child in getattr(command, "commands", {}).items():
        found |= commands(child, f"{name} {verb}")
    return found


def functions():
    """Each public function's parameters, as [name, kind, default]."""
    public = {f"paradnn.{name}": getattr(paradnn, name) for name in paradnn.__all__}
    public |= {f"figures.{name}": getattr(figures, name) for name in figures.__all__}
    public |= {f"Chart.{name}": getattr(figures.Chart, name) for name in ("render", "save")}
    for name in ("mend", "storage", "show", "download"):
        public[f"notebook.{name}"] = getattr(notebook, name)
    return {
        name: [
            [each.name, each.kind.name, None if each.default is each.empty else repr(each.default)]
            for each in inspect.signature(item).parameters.values()
        ]
        for name, item in public.items()
        if inspect.isfunction(item) or item is figures.Chart
    }


def columns():
    """The columns of each verb's table."""
    run = "cpu-paper-fc"
    model = {"family": "fc", "layers": 4, "nodes": 64, "input_size": 2000, "output_size": 200}
    model["batch_size"] = 64
    pairs = paradnn.compare(run, run)
    tables = {
        "load": paradnn.load(run),
        "plan": paradnn.plan(model, costs=True),
        "compare": pairs,
        "compare summary": pairs.attrs["summary"],
        "predict": paradnn.predict(run, sweep=model),
        "recommend": paradnn.recommend(run, sweep=model),
    }
    return {name: list(table) for name, table in tables.items()}


if __name__ == "__main__":
    parts = {"commands": commands(), "functions": functions(), "columns": columns()}
    blocks = (
        f'"{part}": {{\n'
        + ",\n".join(f" {json.dumps(name)}: {json.dumps(item)}" for name, item in items.items())
        for part, items in parts.items()
    )
    print("{" + "\n},\n".join(blocks) + "\n}}")
