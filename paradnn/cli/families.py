"""`families`, `families new` and `families check`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from paradnn.cli import options

app = typer.Typer(rich_markup_mode=None)


@app.callback(invoke_without_command=True)
def families(context: typer.Context) -> None:
    """List the families and their axes, start a new one, or check one."""
    if context.invoked_subcommand:
        return
    from paradnn.api.families import list_families

    for family, axes in list_families().items():
        print(family)
        for name, axis in axes.items():
            default = "" if axis.default is None else f"  (default {str(axis.default).lower()})"
            print(f"  {name:16}{axis}{default}")


@app.command()
def new(
    name: Annotated[str, Argument(metavar="NAME", help="The name of the class, such as MyNet.")],
    out: Annotated[Path, Option(metavar="DIR", help="Where to write the two files.")] = Path(),
    framework: Annotated[
        str, Option(metavar="flax|nnx|pytorch|keras|huggingface", help="What to write it in.")
    ] = "flax",
) -> None:
    """Write a working family and a sweep of it."""
    from paradnn.api.families import new_family

    paths = new_family(name, out, framework)
    sweep = paths[-1]
    print(
        f"Wrote {' and '.join(map(str, paths))}. "
        f"Next:\n  paradnn families check {sweep}\n  paradnn run {sweep}"
    )


@app.command()
def check(
    family: Annotated[
        str, Argument(metavar="FAMILY", help="A name, FILE.py:Class, module:Class or a sweep file.")
    ],
    axis: Annotated[
        list[str] | None, Option(metavar="AXIS=VALUE", help="The variant to check. Repeatable.")
    ] = None,
) -> None:
    """Run the contract that the built-in families pass."""
    from paradnn.api.families import check_family

    failed = False
    given = dict(options.assignments(axis, "--axis", "width=64"))
    for variant, results in check_family(family, given):
        print(variant)
        for name, passed, evidence in results:
            print(f"  {'pass' if passed else 'FAIL'}  {name}: {evidence}")
            failed |= not passed
    raise typer.Exit(int(failed))
