"""The command line: it parses, delegates and prints. Each verb is a module of its name.

Commands import what they need when they run, which keeps `--help` and bad input quick.
"""

import errno
import os
import sys
from importlib import import_module
from typing import Annotated

import typer

from paradnn.cli import families
from paradnn.cli.options import guarded
from paradnn.version import __version__

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
_VERBS = (
    "run submit score plan export report compare import predict recommend hardware pack profile "
    "probe colocate identify doctor check-accelerator"
)
for _verb in _VERBS.split():
    _name = "import_results" if _verb == "import" else _verb.replace("-", "_")
    _module = import_module(f"paradnn.cli.{_name}")
    app.command(_verb, cls=getattr(_module, "Command", None))(guarded(getattr(_module, _name)))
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
    try:
        try:
            app(prog_name="paradnn")
        finally:
            sys.stdout.flush()
    except OSError as error:
        # Python would flush the output once more as it exits, and fail again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if not isinstance(error, BrokenPipeError):
            place = error.filename or "the output"
            print(
                f"Error: {place}: {error.strerror}. Check the path, its permissions "
                "and the free space.",
                file=sys.stderr,
            )
        sys.exit(2 if error.errno == errno.ENAMETOOLONG else 1)
