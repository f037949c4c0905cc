"""Listing, starting and checking families."""

import json
import keyword
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from string import Template

from paradnn.api.common import announce
from paradnn.errors import InputError, suggest
from paradnn.protocol import Check, CheckFamily, Failure
from paradnn.spec.axes import COMMON_AXES, SIZE, Axis, Value
from paradnn.spec.columns import public_names
from paradnn.spec.families import FAMILIES
from paradnn.spec.plugin import (
    HUGGINGFACE,
    find_source,
    installed_families,
    is_built_in,
    is_huggingface,
)
from paradnn.spec.sweep import Grid, read_sweep
from paradnn.spec.variant import Variant
from paradnn.store.files import write_whole
from paradnn.workers.cpu_tasks import TASK_SECONDS, describe_plugin, open_sweep
from paradnn.workers.launch import plan_launch
from paradnn.workers.process import ProcessWorker

FRAMEWORKS = ("flax", "nnx", "pytorch", "keras", HUGGINGFACE)
CHECK_BATCH = 4
# What an axis without a default is given, when a family is checked without a sweep.
_GUESSES: dict[type, Value] = {int: 8, float: 0.1, bool: True}


def list_families() -> dict[str, Mapping[str, Axis]]:
    """The axes of the built-in and installed families, and last those that all of them have."""
    found: dict[str, Mapping[str, Axis]] = {name: row.axes for name, row in FAMILIES.items()}
    if is_huggingface(HUGGINGFACE):
        found[HUGGINGFACE] = {"config": Axis((str,)), "length": SIZE}
    for name in installed_families():
        try:
            found[name] = public_names(describe_plugin(find_source(name, Path())).axes)
        except InputError as error:
            announce(f"{name} is installed, but {error}")
    return found | {"(every family)": COMMON_AXES}


def new_family(name: str, folder: Path, framework: str = "flax") -> tuple[Path, ...]:
    """Write a module and a sweep, and return their paths. Nothing is overwritten.

    `framework` is one of `FRAMEWORKS`. A Hugging Face model needs only the sweep.
    """
    framework = {"torch": "pytorch", "linen": "flax"}.get(framework.lower(), framework.lower())
    if framework not in FRAMEWORKS:
        raise InputError(
            f"--framework: unknown value {framework!r}. {suggest(framework, FRAMEWORKS)}"
        )
    words = re.findall(r"[A-Z]+(?![a-z])\d*|[A-Za-z][a-z]*\d*|\d+", name)
    stem, title = "_".join(words).lower(), "".join(word[0].upper() + word[1:] for word in words)
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]*", name) or keyword.iskeyword(title):
        raise InputError(f"{name!r} cannot name a class. Use letters and digits, such as MyNet.")
    templates = {folder / f"{stem}.py": f"{framework}.py", folder / f"{stem}.toml": "family.toml"}
    if framework == HUGGINGFACE:
        templates = {folder / f"{stem}.toml": f"{HUGGINGFACE}.toml"}
    for path in templates:
        if path.exists():
            raise InputError(f"{path} exists already. Choose another name, or another --out.")
    for path, template in templates.items():
        text = (Path(__file__).with_name("templates") / f"{template}.txt").read_text()
        write_whole(path, Template(text).substitute(title=title, stem=stem).encode())
    return tuple(templates)


def check_family(family: str, axes: Mapping[str, str]) -> Iterator[tuple[Variant, list[Check]]]:
    """The contract's results on one variant of a family, or on a few of each grid of a sweep."""
    if family.lower().endswith(".toml"):
        tasks = [
            _task(variant, grid) for grid in open_sweep(family).grids for variant in _branches(grid)
        ]
    else:
        grid = _small_grid(family, axes)
        tasks = [_task(next(iter(grid)), grid)]
    with ProcessWorker(plan_launch("cpu")) as worker:
        for task in tasks:
            variant = task.variant
            try:
                yield variant, worker.call(task, TASK_SECONDS)
            except Failure as failure:
                yield variant, [Check("runs", False, f"{failure.cause.status}: {failure.detail}")]


def _task(variant: Variant, grid: Grid) -> CheckFamily:
    values = (tuple(map(str, grid.values[axis])) for axis in ("mode", "dtype", "quantization"))
    return CheckFamily(variant, *values)


def _branches(grid: Grid) -> Iterator[Variant]:
    """The first variant, and it with each other word or truth value: those may run other code."""
    first = next(iter(grid))
    yield first
    for axis in first.own_axes:
        for value in grid.values.get(axis, ()):
            if isinstance(value, str | bool) and value != first[axis]:
                yield first.having(**{axis: value})


def _small_grid(family: str, given: Mapping[str, str]) -> Grid:
    grid: dict[str, object] = {"family": family, "batch_size": CHECK_BATCH}
    plugin, built_in = None, FAMILIES[family.lower()] if is_built_in(family.lower()) else None
    if built_in:
        grid = {**built_in.example, **grid}
    elif not is_huggingface(family.lower()):
        plugin = describe_plugin(find_source(family, Path()))
        for name, axis in public_names(plugin.axes).items():
            guesses = [*axis.words, *(_GUESSES[kind] for kind in _GUESSES if kind in axis.types)]
            if axis.default is None and guesses:
                grid[name] = guesses[0]
    if (
        not {"mode", "paradnn.mode"}.difference(public_names(plugin.axes) if plugin else ())
        & given.keys()
    ):
        can_decode = built_in and built_in.has_cache
        grid["paradnn.mode"] = ["train", "infer", *(["decode"] if can_decode else [])]
    for name, text in given.items():
        try:
            grid[name] = json.loads(text)
        except ValueError:
            grid[name] = text
    try:
        return read_sweep(grid, lambda source: plugin or describe_plugin(source)).grids[0]
    except InputError as error:
        cause = str(error).removeprefix("the sweep, grid 1").lstrip(":, ")
        raise InputError(f"{cause} Set an axis here with --axis NAME=VALUE.") from None
