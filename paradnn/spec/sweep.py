"""Sweep files: reading them, and saying exactly what is wrong with one."""

import itertools
import json
import math
import os
import tomllib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from paradnn.errors import InputError, suggest
from paradnn.resources import shipped_sweeps
from paradnn.spec.axes import COMMON_AXES, Axis, Value
from paradnn.spec.columns import OUR_PREFIX, public_names
from paradnn.spec.config_axes import Derived, ModelConfig
from paradnn.spec.families import FAMILIES
from paradnn.spec.grid_values import MAX_VARIANTS, as_python, parse_values
from paradnn.spec.model_config import read_config_file, read_model_config
from paradnn.spec.plugin import (
    HUGGINGFACE,
    Describe,
    Plugin,
    Source,
    find_source,
    is_built_in,
    is_huggingface,
)
from paradnn.spec.variant import Variant
from paradnn.textfile import encodable, read_text

_KINDS = ("grid", "ladder", "comparison")

# A file, the name of a shipped sweep, or the tables of one or more grids.
SweepLike = str | os.PathLike[str] | Mapping[str, Any] | Sequence[Mapping[str, Any]]
# Values for the axes that a grid has but does not state, in place of their defaults.
Assumed = Mapping[str, Any]
NOTHING_ASSUMED: Assumed = {}


@dataclass(frozen=True)
class Grid:
    """Every combination of some values of a family's axes."""

    family: str
    # An axis that is derived from the others has the one value None.
    values: dict[str, Sequence[Value | None]]
    plugin: Plugin | None = None
    # Its name, if it is a ladder: one model, whose batch sizes are climbed.
    ladder: str | None = None
    # What `--model` would call its model, and the axes that the user gave beside that.
    model: str = field(default="", compare=False)
    stated: frozenset[str] = field(default=frozenset(), compare=False)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(values) for values in self.values.values())

    def at(self, point: Sequence[int]) -> Variant:
        """The variant with the given index on each axis."""
        pairs = zip(self.values.items(), point, strict=True)
        return self._variant({name: values[index] for (name, values), index in pairs})

    def __iter__(self) -> Iterator[Variant]:
        for values in itertools.product(*self.values.values()):
            yield self._variant(dict(zip(self.values, values, strict=True)))

    def _variant(self, axes: dict[str, Value | None]) -> Variant:
        if None in axes.values():
            for name, axis in FAMILIES[self.family].axes.items():
                if axes[name] is None and axis.derive:
                    axes[name] = axis.derive(axes)
        return Variant(self.family, axes, self.plugin)


@dataclass(frozen=True)
class Sweep:
    """One or more grids. Iterating gives each variant once, in the file's order."""

    name: str
    grids: tuple[Grid, ...]
    # What the user should be told about it.
    notices: tuple[str, ...] = ()
    # Its grids come from comparisons, whose variants are of use only together, and so are measured
    # in the file's order.
    is_study: bool = False
    # Where it has no file, the `--model` and `--axis` arguments that give it.
    model_flags: tuple[str, ...] = ()

    def __iter__(self) -> Iterator[Variant]:
        return distinct(itertools.chain.from_iterable(self.grids))

    @property
    def has_ladders(self) -> bool:
        return any(grid.ladder is not None for grid in self.grids)


def distinct(variants: Iterable[Variant]) -> Iterator[Variant]:
    """`variants` without repeats, as overlapping grids make them."""
    seen = set()
    for variant in variants:
        if variant.key not in seen:
            seen.add(variant.key)
            yield variant


def within_devices(variants: Iterable[Variant], devices: int) -> list[Variant]:
    """The part of a study that a machine takes. In other sweeps, the rest is `invalid`."""
    return [variant for variant in variants if variant.device_count <= devices]


def read_sweep(
    source: SweepLike, describe: Describe | None = None, assumed: Assumed = NOTHING_ASSUMED
) -> Sweep:
    """Check a sweep. `describe` loads a plug-in family, which runs the user's code."""
    if not isinstance(source, str | os.PathLike):
        is_whole = isinstance(source, Mapping) and (
            "grid" in source or set(source) in ({"ladder"}, {"comparison"})
        )
        document: Any = source if is_whole else {"grid": source}
        return _Parser(Path(), describe, assumed).sweep("sweep", document, "the sweep")
    path = Path(source)
    if not os.path.exists(path) or os.path.isdir(path):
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
        raise InputError(f"{path}: broken TOML: {cause}. Fix that line.") from None
    return _Parser(path.parent, describe, assumed).sweep(path.stem, document, str(path))


def read_grid(
    name: str, table: Mapping[str, Any], place: str, describe: Describe, assumed: Assumed
) -> Sweep:
    """A sweep of one grid, which errors call `place`."""
    parser = _Parser(Path(), describe, assumed)
    return parser.checked(name, tuple(parser.grids_of(table, place)), place)


class _Parser:
    def __init__(self, folder: Path, describe: Describe | None, assumed: Assumed) -> None:
        self._folder, self._describe, self._assumed = folder, describe, assumed
        self._plugins: dict[Source, Plugin] = {}
        self._notices: list[str] = []

    def sweep(self, name: str, document: Mapping[str, Any], place: str) -> Sweep:
        if len(kinds := [f"{kind}s" for kind in _KINDS if kind in document]) > 1:
            raise InputError(
                f"{place}: has both {kinds[0]} and {kinds[1]}. Put each kind in its own file."
            )
        if strays := [key for key in document if key not in _KINDS]:
            raise InputError(
                f"{place}: {strays[0]!r} is outside a grid. Put it under a [[grid]] line."
            )
        if "ladder" in document:
            grids = tuple(self._ladders(document["ladder"], place))
        else:
            kind = "comparison" if "comparison" in document else "grid"
            grids = tuple(self._grids(document.get(kind), kind, place))
        return replace(self.checked(name, grids, place), is_study="comparison" in document)

    def checked(self, name: str, grids: tuple[Grid, ...], place: str) -> Sweep:
        _check_size(grids, place)
        return Sweep(name, grids, tuple(dict.fromkeys(self._notices)))

    def _grids(self, tables: Any, kind: str, place: str) -> Iterator[Grid]:
        tables = [tables] if isinstance(tables, Mapping) else tables
        if not (tables and _are_tables(tables)):
            raise InputError(f"{place}: no {kind}. Start each one with a [[{kind}]] line.")
        for number, table in enumerate(tables, 1):
            own = f"{place}, {kind} {number}"
            cases = _with_changes(table, own) if kind == "comparison" else [(table, own)]
            for changed, where in cases:
                yield from self.grids_of(changed, where)

    def _ladders(self, tables: Any, place: str) -> Iterator[Grid]:
        named = tables and isinstance(tables, Mapping)
        if not named or not all(isinstance(table, Mapping) for table in tables.values()):
            raise InputError(f"{place}: a ladder needs a name. Start each one with [ladder.NAME].")
        for name, table in tables.items():
            for grid in self.grids_of(table, f"{place}, ladder {name}"):
                yield replace(grid, ladder=name)

    def grids_of(self, table: Mapping[str, Any], place: str) -> Iterator[Grid]:
        """One, or else one for each of its Hugging Face configurations."""
        family = str(table.get("family", "llm")).strip().lower()
        if is_huggingface(family) and "config" not in table:
            example = 'config = "google/vit-base-patch16-224"'
            raise InputError(f"{place}: {HUGGINGFACE} needs a config, such as {example}.")
        is_llm = family == "llm" and is_built_in(family)
        if not ("config" in table and (is_llm or is_huggingface(family))):
            yield self._grid(table, place)
            return
        given = dict(table)
        sources = as_python(given.pop("config"))
        for source in sources if isinstance(sources, list) and sources else [sources]:
            try:
                config = read_model_config(source, self._folder) if is_llm else None
                family_line = {} if config else self._as_itself(source)
            except InputError as error:
                raise InputError(f"{place}, config: {error}") from None
            if config:
                self._notices += (f"{source}: {each}" for each in config.notices(given))
                grids = self._as_llm(config, given, place)
            else:
                grids = [self._grid(given | family_line, place)]
            yield from (replace(grid, model=self._typed(source)) for grid in grids)

    def _typed(self, name: object) -> str:
        """A model's name as it is typed in the working folder, which need not be the sweep's."""
        text = str(getattr(name, "__name__", name)).strip()
        is_file = text and os.path.exists(self._folder / text.partition(":")[0])
        return encodable(str(self._folder / text) if is_file else text)

    def _as_llm(self, config: ModelConfig, given: Mapping[str, Any], place: str) -> list[Grid]:
        grid = self._grid({"family": "llm", **config.axes, **given}, place)
        grid = replace(grid, stated=grid.stated.difference(config.axes.keys() - given.keys()))
        grids = [grid]
        _check_size(grids, place)
        for name, derived in config.derived.items():
            if name not in given:
                grids = [part for each in grids for part in _with_derived(each, name, derived)]
        return grids

    def _as_itself(self, source: object) -> dict[str, Any]:
        text = json.dumps(read_config_file(source, self._folder)[1])
        return {"family": Source(HUGGINGFACE, config=text, config_name=str(source).strip())}

    def _grid(self, table: Mapping[str, Any], place: str) -> Grid:
        if "family" not in table:
            raise InputError(f'{place}: no family. Add a line such as family = "fc".')
        family, plugin = str(table["family"]).strip().lower(), None
        if not is_built_in(family):
            try:
                plugin = self._plugin(table["family"])
            except InputError as error:
                raise InputError(f"{place}: {error}") from None
            family = plugin.source.name
        axes = {**(plugin.axes if plugin else FAMILIES[family].axes), **COMMON_AXES}
        model, stated = self._typed(table["family"]), _by_axis(table, axes, f"{place}: {family}")
        table = {**self._assumed, **stated}
        shown = dict(zip(axes, public_names(axes), strict=True))
        values: dict[str, Sequence[Value | None]] = {}
        for name, axis in axes.items():
            try:
                if name in table:
                    values[name] = parse_values(as_python(table[name]), axis)
                elif axis.default is not None or axis.derive:
                    values[name] = [axis.default]
            except InputError as error:
                raise InputError(f"{place}, axis {shown[name]}: {error}") from None
        if missing := [shown[name] for name in axes if name not in values]:
            raise InputError(
                f"{place}: {family} needs {', '.join(missing)}. Give each a value, "
                "a list or a range."
            )
        return Grid(family, values, plugin, model=model, stated=frozenset(stated))

    def _plugin(self, family: Any) -> Plugin:
        source = family if isinstance(family, Source) else find_source(family, self._folder)
        if self._describe is None:
            raise InputError(f"{source.name} is not a built-in family, and only those work here.")
        if source not in self._plugins:
            if any(each.name == source.name and not each.config for each in self._plugins):
                raise InputError(f"two different families are called {source.name}. Rename one.")
            self._plugins[source] = self._describe(source)
            self._notices += filter(None, [self._plugins[source].notice])
        return self._plugins[source]


def _check_size(grids: Iterable[Grid], place: str) -> None:
    total = sum(math.prod(grid.shape) for grid in grids)
    if total > MAX_VARIANTS:
        raise InputError(
            f"{place}: {total:,} variants, and the limit is {MAX_VARIANTS:,}. "
            "Use fewer values or larger steps."
        )


def _with_derived(grid: Grid, name: str, derived: Derived) -> list[Grid]:
    """`grid` with a value for that axis, or one grid for each case in which it has another."""
    points = itertools.product(*(grid.values[axis] for axis in derived.needs))
    cases = [dict(zip(derived.needs, point, strict=True)) for point in points]
    cases = [case | {name: derived.value(case)} for case in cases]
    if len({case[name] for case in cases}) == 1:
        cases = [{name: cases[0][name]}]
    return [
        replace(grid, values=grid.values | {axis: [value] for axis, value in case.items()})
        for case in cases
    ]


def _are_tables(given: object) -> bool:
    return isinstance(given, list | tuple) and all(isinstance(each, Mapping) for each in given)


def _with_changes(table: Mapping[str, Any], place: str) -> Iterator[tuple[Mapping[str, Any], str]]:
    """A comparison's base, and then the base with each of its changes."""
    base = dict(table)
    if not _are_tables(changes := base.pop("changes", [])):
        example = "changes = [{ batch_size = 1024 }, { layers = 32 }]"
        raise InputError(f"{place}: its changes are no list of tables. Write {example}.")
    yield base, place
    for number, change in enumerate(changes, 1):
        yield {**base, **change}, f"{place}, change {number}"


def _by_axis(table: Mapping[str, Any], axes: Mapping[str, Axis], place: str) -> dict[str, Any]:
    """A grid's values under the internal names of their axes."""
    public = dict(zip(public_names(axes), axes, strict=True))
    known = public | {OUR_PREFIX + name: name for name in COMMON_AXES}
    given = {name: value for name, value in table.items() if name != "family"}
    if "paradnn" not in known and isinstance(given.get("paradnn"), Mapping):
        # TOML reads `paradnn.remat = true` as a table.
        given |= {OUR_PREFIX + name: value for name, value in given.pop("paradnn").items()}
    for name in given:
        if name not in known:
            raise InputError(f"{place} has no axis {name!r}. {suggest(name, public)}")
    return {known[name]: value for name, value in given.items()}
