"""The command line: it parses, delegates and prints. Each verb is a module of its name.

Commands import what they need when they run, which keeps `--help` and bad input quick.
"""

import errno
import os
import sys
from importlib import import_module
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from paradnn.cli import families
from paradnn.errors import ParadnnError
from paradnn.version import __version__

INTERRUPTED = 130
# In the order of `--help`.
_VERBS = {
    "Everyday commands": "run report score compare doctor",
    "Choosing hardware without renting it": "recommend predict hardware",
    "Preparing a run": "plan families submit",
    "Looking closer": "profile probe colocate identify check-accelerator",
    "Moving results": "export import pack",
}


class _Verbs(TyperGroup):
    def invoke(self, ctx: Any) -> Any:
        """Every verb ends with a message and an exit status, in place of a traceback."""
        try:
            return super().invoke(ctx)
        except ParadnnError as error:
            print(f"Error: {error}", file=sys.stderr)
            raise typer.Exit(error.exit_status) from None
        except KeyboardInterrupt:
            print(
                "Interrupted. What was finished is kept: the same command resumes.", file=sys.stderr
            )
            raise typer.Exit(INTERRUPTED) from None

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, self.commands))
        for heading, verbs in _VERBS.items():
            with formatter.section(heading):
                about = ((verb, self.commands[verb].help or "") for verb in verbs.split())
                formatter.write_dl([(v.ljust(width), text.partition("\n")[0]) for v, text in about])


app = typer.Typer(
    cls=_Verbs,
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
    epilog="To rate this machine in a few minutes, run: paradnn run core",
)
app.add_typer(families.app, name="families")
for _verb in " ".join(_VERBS.values()).split():
    if _verb != "families":
        _name = "import_results" if _verb == "import" else _verb.replace("-", "_")
        _module = import_module(f"paradnn.cli.{_name}")
        app.command(_verb, cls=getattr(_module, "Command", None))(getattr(_module, _name))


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
