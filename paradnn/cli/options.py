"""Options that several commands share, and reading their values."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Context, Option

from paradnn.errors import InputError, one_each, suggest

Sweep = Annotated[str, Argument(metavar="SWEEP", help="A sweep file, or a shipped sweep's name.")]
OptionalSweep = Annotated[
    str | None, Argument(metavar="[SWEEP]", help="A sweep file, or a shipped sweep's name.")
]
PredictedSweep = Annotated[
    str | None, Option("--sweep", metavar="SWEEP", help="The variants to predict.")
]
Model = Annotated[
    str | None,
    Option(
        "--model",
        metavar="MODEL",
        help="In place of a sweep: a hub id, a config.json, FILE.py:Class or a family.",
    ),
]
Axes = Annotated[
    list[str] | None,
    Option(
        "--axis",
        metavar="NAME=VALUE",
        help="An axis of --model, such as mode=infer or batch_size=1,8. Repeatable.",
    ),
]
Runs = Annotated[
    list[str], Argument(metavar="RUN...", help="Run folders, or the names of reference runs.")
]
OptionalRuns = Annotated[
    list[str] | None, Argument(metavar="[RUN]...", help="Runs to learn from, or reference runs.")
]
On = Annotated[
    list[str] | None,
    Option(metavar="CHIP", help="Estimate this chip, such as T4, h100, v5e or all. Repeatable."),
]
Prompt = Annotated[
    str | None, Option(metavar="N", help="Plan a server for prompts of this many tokens.")
]
Answer = Annotated[str | None, Option(metavar="N", help="The tokens of each of its answers.")]
MaxTtft = Annotated[
    str | None, Option(metavar="TIME", help="Its limit on the time to the first token, such as 1s.")
]
MaxTpot = Annotated[
    str | None, Option(metavar="TIME", help="Its limit on the time per token, such as 30ms.")
]
Tokens = Annotated[
    str | None, Option(metavar="N", help="Plan training on this many tokens, such as 1B or 15T.")
]
Device = Annotated[str, Option(metavar="auto|cpu|gpu|tpu", help="Where to measure.")]
Name = Annotated[str | None, Option(metavar="PLATFORM", help="The platform's name in reports.")]
Out = Annotated[
    Path | None, Option(metavar="RUN", help="The run folder.  [default: results/SWEEP]")
]
Timeout = Annotated[str, Option(metavar="TIME", help="The limit for one variant.")]
Report = Annotated[bool, Option(help="Write RUN/report/index.html at the end.")]
Formulations = Annotated[
    bool, Option(help="Use kernel rewrites, which compute some layers faster.")
]
Sample = Annotated[
    int | None, Option(metavar="N", help="Only the first N variants of the space-filling order.")
]
Seed = Annotated[int, Option(metavar="N", help="The seed of that order.")]
PeakTflops = Annotated[
    list[str] | None,
    Option(
        metavar="ARITHMETIC=RATE",
        help="One chip's dense peak in TFLOP/s, such as bfloat16=312. Repeatable.",
    ),
]
PeakGbs = Annotated[float | None, Option(metavar="RATE", help="One chip's bandwidth in GB/s.")]
Prices = Annotated[
    list[str] | None,
    Option(
        "--price",
        metavar="PLATFORM=DOLLARS",
        help="A platform's or a chip's price per hour. Repeatable.",
    ),
]


def chosen_format(value: str, known: tuple[str, ...]) -> str:
    if value.lower() not in known:
        raise InputError(f"--format: unknown value {value!r}. {suggest(value, known)}")
    return value.lower()


def _table_format(value: str) -> str:
    return chosen_format(value, ("table", "csv", "json"))


TableFormat = Annotated[
    str, Option("--format", metavar="table|csv|json", help="How to print.", callback=_table_format)
]


def keywords(context: Context, *omitted: str) -> dict[str, Any]:
    """A command's flags as the keyword arguments of its Python function, which has their names.

    A flag without a value is left to the function's default.
    """
    found = {
        name: value
        for name, value in context.params.items()
        if name not in omitted and value not in (None, ())
    }
    if "peak_tflops" in found:
        found["peak_tflops"] = amounts(found["peak_tflops"], "--peak-tflops", "bfloat16=312")
    if "axis" in found:
        found["axes"] = axes(found.pop("axis"))
    if "price" in found:
        found["prices"] = prices(found.pop("price"))
    return found


def assignments(given: list[str] | None, flag: str, example: str) -> list[tuple[str, str]]:
    """The two halves of each `NAME=VALUE`."""
    halves = [text.partition("=") for text in given or ()]
    for name, equals, value in halves:
        if not (name.strip() and value.strip()):
            raise InputError(
                f"{flag}: cannot read {name + equals + value!r}. Write it as {example}."
            )
    return [(name.strip(), value.strip()) for name, _, value in halves]


def settings(given: list[str] | None, flag: str, example: str) -> dict[str, str]:
    """`NAME=VALUE` options, each of which may be given once."""
    return one_each(assignments(given, flag, example), flag)


def axes(given: list[str] | None) -> dict[str, list[Any]]:
    """An axis that is given several times has all of those values."""
    from paradnn.spec.one_model import axis_values

    found: dict[str, list[Any]] = {}
    for name, text in assignments(given, "--axis", "batch_size=8"):
        found.setdefault(name, []).extend(axis_values(text))
    return found


def amounts(given: list[str] | None, flag: str, example: str) -> dict[str, float]:
    """`NAME=NUMBER` options. The name may itself hold an equals sign."""
    found = []
    for text in given or ():
        name, _, number = text.rpartition("=")
        try:
            found.append((name, float(number.strip().removeprefix("$") if name else "")))
        except ValueError:
            raise InputError(f"{flag}: cannot read {text!r}. Write it as {example}.") from None
    return one_each(found, flag)


def prices(given: list[str] | None) -> dict[str, float]:
    return amounts(given, "--price", "'NVIDIA T4=0.35'")
