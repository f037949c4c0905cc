"""The command line: it parses, delegates and prints.

Commands import what they need when they run, which keeps `--help` and bad input quick.
"""

import sys
from collections.abc import Callable
from typing import Annotated

import typer

from paradnn.cli import checking, families, inspecting, measuring, predicting, reading
from paradnn.cli.options import guarded
from paradnn.version import __version__

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
_COMMANDS: dict[str, Callable[..., None]] = {
    "run": measuring.run,
    "plan": measuring.plan,
    "export": reading.export,
    "report": reading.report,
    "compare": reading.compare,
    "import": reading.import_results,
    "predict": predicting.predict,
    "recommend": predicting.recommend,
    "pack": reading.pack,
    "profile": inspecting.profile,
    "probe": inspecting.probe,
    "doctor": checking.doctor,
    "check-accelerator": checking.check_accelerator,
}
for _name, _command in _COMMANDS.items():
    app.command(_name)(guarded(_command))
app.add_typer(families.app, name="families")


def _show_version(asked: bool) -> None:
    if asked:
        print(f"paradnn {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Time thousands of generated neural networks on a CPU, GPU or TPU, and compare platforms."""


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="replace")
    app(prog_name="paradnn")
