"""Sweep files: reading them, and saying exactly what is wrong with one."""

import itertools
import math
import os
import tomllib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from paradnn.errors import InputError, suggest
from paradnn.resources import shipped_sweeps
from paradnn.spec.axes import COMMON_AXES, FAMILY_AXES, SIZE, Axis, Value
from paradnn.spec.variant import Variant
from paradnn.textfile import read_text

MAX_VARIANTS = 1_000_000
_RANGE_KEYS = ("from", "to", "times", "step")
_RANGE_EXAMPLE = "Write { from = 32, to = 1024, times = 2 } or { from = 1, to = 9, step = 4 }."


@dataclass(frozen=True)
class Grid:
    """Every combination of some values of a family's axes."""

    family: str
    values: dict[str, Sequence[Value]]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(values) for values in self.values.values())

    def at(self, point: Sequence[int]) -> Variant:
        """The variant with the given index on each axis."""
        pairs = zip(self.values.items(), point, strict=True)
        return Variant(self.family, {name: values[index] for (name, values), index in pairs})

    def __iter__(self) -> Iterator[Variant]:
        for values in itertools.product(*self.values.values()):
            yield Variant(self.family, dict(zip(self.values, values, strict=True)))


@dataclass(frozen=True)
class Sweep:
    """One or more grids. Iterating gives each variant once, in the file's order."""

    name: str
    grids: tuple[Grid, ...]

    def __iter__(self) -> Iterator[Variant]:
        return distinct(itertools.chain.from_iterable(self.grids))


def distinct(variants: Iterable[Variant]) -> Iterator[Variant]:
    """`variants` without repeats, as overlapping grids make them."""
    seen = set()
    for variant in variants:
        if variant.key not in seen:
            seen.add(variant.key)
            yield variant


def read_sweep(source: str | os.PathLike[str]) -> Sweep:
    """The sweep in a file, or the shipped one of that name."""
    path = Path(source)
    if not path.exists() or path.is_dir():
        shipped = shipped_sweeps()
        if str(source).lower() not in shipped:
            raise InputError(
                f"{source}: neither a sweep file nor a shipped sweep. {suggest(path.stem, shipped)}"
            )
        path = shipped[str(source).lower()]
    text = read_text(path)
    try:
        document = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        last_line = f"line {len(text.splitlines())}, the end of the file"
        cause = str(error).replace("end of document", last_line)
        raise InputError(f"{path}: broken TOML: {cause}. Mend that line.") from None
    return Sweep(path.stem, _parse_grids(document, str(path)))


def _parse_grids(document: dict[str, Any], place: str) -> tuple[Grid, ...]:
    for key in document.keys() - {"grid"}:
        raise InputError(f"{place}: {key!r} stands outside a grid. Put it under a [[grid]] line.")
    tables = document.get("grid")
    if isinstance(tables, dict):
        tables = [tables]
    if not tables or not isinstance(tables, list) or not all(isinstance(t, dict) for t in tables):
        raise InputError(f"{place}: no grid. Start each one with a [[grid]] line.")
    grids = tuple(_parse_grid(table, f"{place}, grid {n}") for n, table in enumerate(tables, 1))
    total = sum(math.prod(grid.shape) for grid in grids)
    if total > MAX_VARIANTS:
        raise InputError(
            f"{place}: {total:,} variants, and the limit is {MAX_VARIANTS:,}. "
            "Use fewer values or larger steps."
        )
    return grids


def _parse_grid(table: dict[str, Any], place: str) -> Grid:
    if "family" not in table:
        raise InputError(f'{place}: no family. Add a line such as family = "fc".')
    family = str(table["family"]).strip().lower()
    if family not in FAMILY_AXES:
        raise InputError(
            f"{place}: unknown family {table['family']!r}. {suggest(family, FAMILY_AXES)}"
        )
    axes = FAMILY_AXES[family] | COMMON_AXES
    for name in table:
        if name != "family" and name not in axes:
            raise InputError(f"{place}: {family} has no axis {name!r}. {suggest(name, axes)}")
    values = {}
    for name, axis in axes.items():
        if name in table:
            try:
                values[name] = _parse_values(table[name], axis)
            except InputError as error:
                raise InputError(f"{place}, axis {name}: {error}") from None
    missing = [name for name, axis in axes.items() if name not in table and axis.default is None]
    if missing:
        raise InputError(
            f"{place}: {family} needs {', '.join(missing)}. Give each a value, a list or a range."
        )
    defaults = {name: [axis.default] for name, axis in axes.items() if axis.default is not None}
    return Grid(family, {name: values.get(name) or defaults[name] for name in axes})


def _parse_values(given: object, axis: Axis) -> Sequence[Value]:
    if isinstance(given, dict) and axis.numeric:
        return _parse_range(given)
    if given == []:
        raise InputError("the list is empty. Give at least one value.")
    listed = given if isinstance(given, list) else [given]
    return list(dict.fromkeys(axis.parse(value) for value in listed))


def _parse_range(given: dict[str, Any]) -> Sequence[int]:
    for key in given.keys() - set(_RANGE_KEYS):
        raise InputError(f"a range has no {key!r}. {suggest(key, _RANGE_KEYS)}")
    if set(given) not in ({"from", "to", "times"}, {"from", "to", "step"}):
        raise InputError(f"a range needs from, to and one of times or step. {_RANGE_EXAMPLE}")
    for key, neutral in (("times", 1), ("step", 0)):
        if isinstance(given.get(key), int | float) and given[key] <= neutral:
            raise InputError(
                f"with {key} = {given[key]} the range never ends. Use {neutral + 1} or more."
            )
    ends = {key: int(SIZE.parse(value)) for key, value in given.items()}
    if ends["from"] > ends["to"]:
        raise InputError(
            f"the range runs backwards, from {ends['from']} to {ends['to']}. Swap them."
        )
    if "step" in ends:
        return range(ends["from"], ends["to"] + 1, ends["step"])
    powers = (ends["from"] * ends["times"] ** n for n in itertools.count())
    return list(itertools.takewhile(lambda value: value <= ends["to"], powers))
