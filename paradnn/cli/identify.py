"""`paradnn identify`."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option
from typer.core import TyperCommand

import paradnn
from paradnn.cli import options


class Command(TyperCommand):
    """Keeps what follows `--` apart from the runs, which the parser would join it to."""

    def parse_args(self, context: Any, arguments: list[str]) -> list[str]:
        end = arguments.index("--") if "--" in arguments else len(arguments)
        context.meta["command"] = arguments[end + 1 :]
        return super().parse_args(context, arguments[:end])


def identify(
    context: typer.Context,
    runs: Annotated[
        list[str],
        Argument(metavar="RUN... [-- COMMAND...]", help="Runs of this machine to learn from."),
    ],
    pid: Annotated[int | None, Option("--pid", metavar="PID", help="The process to watch.")] = None,
    seconds: Annotated[str, Option(metavar="TIME", help="How long to watch.")] = "10s",
    after: Annotated[
        str | None, Option(metavar="TIME", help="Wait first.  [default: 10s for a command]")
    ] = None,
    sweep_out: Annotated[
        Path | None, Option(metavar="FILE", help="Write the nearest variants as a sweep.")
    ] = None,
    format: Annotated[str, Option(metavar="table|json", help="How to print.")] = "table",
) -> None:
    """Say which measured variants a running job is like. A COMMAND is started, and then ended."""
    from paradnn.text.identification import identification_lines

    format = options.chosen_format(format, ("table", "json"))
    command = context.meta["command"]
    table = paradnn.identify(
        runs, pid=pid, command=command, seconds=seconds, after=after, sweep_out=sweep_out
    )
    (answer,) = table.to_dict("records")
    if format == "json":
        print(json.dumps(answer, indent=1))
    else:
        print("\n".join(identification_lines(answer, sweep_out)))
