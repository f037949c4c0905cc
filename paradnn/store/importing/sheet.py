"""What the cells of a table mean, in the export's columns or under `--map`."""

import math
from typing import Any

from paradnn.errors import InputError, one_each, suggest
from paradnn.spec.axes import COMMON_AXES, PLATFORM_AXES, Value, one_of
from paradnn.spec.columns import (
    FIELD_SUFFIX,
    OUR_NAMES,
    OUR_PREFIX,
    axis_of_field,
    fields_with_our_names,
)
from paradnn.spec.families import FAMILIES
from paradnn.store.importing.entry import Entry, ImportOptions, Notes, parse_axis
from paradnn.store.importing.maps import ColumnMap, parse_map, possible_columns
from paradnn.store.importing.numbers import Cell, find_decimal_mark, read_number, read_truth
from paradnn.store.importing.rows import Row, Table, read_table
from paradnn.store.records import STATUSES

# What other tools write for a missing value. In a column of names they are names.
_MISSING = {"na", "n/a", "#n/a", "#nv", "#n/d", "nan", "null", "-"}
_NAMES = ("platform", "family", "detail")
_STATUS = one_of(*STATUSES)
_COUNTS = ("params", "flops", "bytes", "memory_bytes")
_AMOUNTS = (
    *("step_seconds", "step_seconds_low", "step_seconds_high", "examples_per_second"),
    *("peak_flops_per_second", "peak_bytes_per_second", "compile_seconds", "chips"),
    *("mean_watts", "joules_per_example", "tokens_per_second", "noise_floor"),
)
_WORDS = ("platform", "hardware", "arithmetic", "peak_source", "detail", "warnings")
_TRUTHS = ("inferred", "emulated")
AXES = {name: axis for row in FAMILIES.values() for name, axis in row.axes.items()} | COMMON_AXES
_SIZES = {name for name, axis in AXES.items() if axis.numeric}
_READ = {"family", "status", *AXES, *_COUNTS, *_AMOUNTS, *_WORDS, *_TRUTHS}


def read_sheet(
    text: str, name: str, mark: str | None, options: ImportOptions, notes: Notes
) -> list[Entry]:
    """`mark` is the decimal mark, or None to find it from the numbers."""
    named = {column for theirs in options.maps.values() for column in possible_columns(theirs)}
    table = read_table(text, name, _READ | named, notes)
    maps = [parse_map(*pair, table.columns, table.header_place) for pair in options.maps.items()]
    one_each(zip((each.ours for each in maps), options.maps.values(), strict=True), "--map")
    stated = {
        axis: str(value) for axis, value in options.axes.items() if axis in {"family", *_SIZES}
    }
    _require_columns(table, maps, stated)
    _drop_missing(table.rows, {*_NAMES, *(each.theirs for each in maps if each.ours in _NAMES)})
    _separate_fields(table)
    mark = mark or find_decimal_mark(_numeric_cells(table, maps), table.delimiter == ",")
    entries, unused = [], dict[str, None]()
    for found in table.rows:
        with notes.row():
            row = _mapped(found, maps, stated, mark)
            entries.append(entry := _entry(row, table.columns, mark))
            if entry.family in FAMILIES:
                unused |= dict.fromkeys(row.cells.keys() - OUR_NAMES - entry.axes.keys())
    for family in dict.fromkeys(entry.family for entry in entries if entry.family not in FAMILIES):
        notes.notices.append(
            f"{name}: {family!r} is not a built-in family ({', '.join(FAMILIES)}), so the columns "
            "that are not ours are taken as its axes."
        )
    for each in maps:
        if each.ours in unused and each.ours not in _READ:
            raise InputError(
                f"--map: unknown column {each.ours!r}. {suggest(each.ours, sorted(_READ))}"
            )
    if ignored := [spelled for column, spelled in table.columns.items() if column in unused]:
        notes.notices.append(
            f"{name}: these columns were not used: {', '.join(ignored)}. If one of them is ours "
            "under another name, say so with --map OURS=THEIRS, as in --map dtype=precision."
        )
    return entries


def _require_columns(table: Table, maps: list[ColumnMap], stated: dict[str, str]) -> None:
    present = {*table.columns, *(each.ours for each in maps), *stated}
    missing = [column for column in ("family", "batch_size") if column not in present]
    if present.isdisjoint(("step_seconds", "examples_per_second", "status")):
        missing.append("step_seconds")
    if missing:
        raise InputError(
            f"{table.header_place}: no column is called {' or '.join(missing)}. The file has: "
            f"{', '.join(table.columns.values()) or 'none'}. Name its columns with --map "
            "OURS=THEIRS, as in --map batch_size=batch --map step_seconds=milliseconds/1000, and "
            "state what it lacks with --axis, as in --axis family=fc."
        )


def _drop_missing(rows: list[Row], names: set[str]) -> None:
    """A plug-in's axis is a column of names too, in a family that has other text in it."""
    worded = {
        (row.cells.get("family"), column)
        for row in rows
        for column, cell in row.cells.items()
        if column not in _READ
        and column not in OUR_NAMES
        and cell.isalpha()
        and cell.lower() not in _MISSING
    }
    for row in rows:
        for column in [column for column, cell in row.cells.items() if cell.lower() in _MISSING]:
            if column not in names and (row.cells.get("family"), column) not in worded:
                del row.cells[column]


def _separate_fields(table: Table) -> None:
    """Give a plug-in's field that has one of our names its internal one. See `spec.columns`."""
    header, rows = list(table.columns), table.rows
    if "own_axes" in header:
        stated = (row.cells.get("own_axes", "").lower().split() for row in rows)
        fields = {field for names in stated for field in names if field in OUR_NAMES}
    else:
        fields = fields_with_our_names(header)
    for name in header:
        ours = OUR_PREFIX + name
        if ours in header or name in fields:
            is_filled = any(ours in row.cells for row in rows)
            for row in rows:
                is_plugin = row.cells.get("family", "").lower() not in FAMILIES
                if name in row.cells and (ours in row.cells if is_filled else is_plugin):
                    row.cells[name + FIELD_SUFFIX] = row.cells.pop(name)
                if ours in row.cells:
                    row.cells[name] = row.cells.pop(ours)


def _numeric_cells(table: Table, maps: list[ColumnMap]) -> list[Cell]:
    # For each of the file's columns of numbers, whether they must be whole.
    whole = dict.fromkeys((*_COUNTS, *_AMOUNTS), False) | dict.fromkeys(_SIZES, True)
    whole |= {
        each.theirs: each.ours in _SIZES and not each.operation
        for each in maps
        if each.ours in whole or each.operation
    }
    return [
        Cell(cell, row.at(column), whole[column])
        for row in table.rows
        for column, cell in row.cells.items()
        if column in whole
    ]


def _mapped(row: Row, maps: list[ColumnMap], stated: dict[str, str], mark: str) -> Row:
    replaced = {column for each in maps for column in (each.ours, each.theirs)}
    cells = {column: cell for column, cell in row.cells.items() if column not in replaced}
    cells |= {each.ours: each.apply(row, mark) for each in maps if each.theirs in row.cells}
    for axis, value in stated.items():
        if cells.setdefault(axis, value).lower() != value.lower():
            raise InputError(
                f"{row.place}: {axis} is {cells[axis]}, not {value}. Leave out --axis {axis}."
            )
    return Row(row.place, cells)


def _entry(row: Row, spelling: dict[str, str], mark: str) -> Entry:
    for required in ("family", "batch_size"):
        if required not in row.cells:
            raise InputError(f"{row.place}: no {required}. Fill it in.")
    family = row.cells["family"]
    family = family.lower() if family.lower() in FAMILIES else family
    facts: dict[str, Any] = {name: row.cells[name] for name in _WORDS if name in row.cells}
    facts |= {name: _amount(row, name, mark) for name in (*_COUNTS, *_AMOUNTS) if name in row.cells}
    if "own_axes" in spelling:
        facts["run"] = row.cells.get("run")
        facts["ends_climb"] = read_truth(row.cells.get("ends_climb", ""))
    if "formulations" in spelling:
        facts["formulations"] = row.cells.get("formulations", "")
    for name in row.cells.keys() & set(_TRUTHS):
        facts[name] = {"yes": True, "no": False}.get(
            row.cells[name].lower(), read_truth(row.cells[name])
        )
        if facts[name] is None:
            raise InputError(
                f"{row.at(name)}: cannot read {row.cells[name]!r}. Write true or false."
            )
    axes = _axes(row, family, spelling, mark)
    status: Any = parse_axis(_STATUS, row.cells.get("status", "ok"), row.at("status"))
    if status == "ok" and "step_seconds" not in facts:
        if "examples_per_second" not in facts:
            raise InputError(
                f"{row.place}: no step_seconds or examples_per_second. Give one, or a status that "
                f"says how it failed: {', '.join(STATUSES[1:])}."
            )
        facts["step_seconds"] = int(axes["batch_size"] or 0) / facts["examples_per_second"]
    joules = facts.get("joules_per_example", 0) * axes["batch_size"]
    if status == "ok" and not facts.get("mean_watts"):
        facts["mean_watts"] = joules / facts["step_seconds"]
    if not all(math.isfinite(facts.get(name, 0)) for name in ("step_seconds", "mean_watts")):
        raise InputError(
            f"{row.place}: its rate or its energy is out of all range. Check the units."
        )
    return Entry(row.place, family, axes, status, facts)


def _amount(row: Row, name: str, mark: str) -> float:
    number = read_number(row.cells[name], mark)
    may_be_zero = name in _COUNTS or name in (
        "compile_seconds",
        "mean_watts",
        "joules_per_example",
        "noise_floor",
    )
    if number is None or not (0 < float(number) < math.inf or (may_be_zero and number == 0)):
        raise InputError(
            f"{row.at(name)}: {row.cells[name]!r} is not a positive number. "
            "Write it in SI base units and without a unit, or leave the cell empty."
        )
    return round(number) if name in _COUNTS else float(number)


def _axes(row: Row, family: str, spelling: dict[str, str], mark: str) -> dict[str, Value | None]:
    built_in = FAMILIES.get(family)
    if built_in and built_in.yields_name and "variant_id" in row.cells:
        # An export has every axis of a built-in family, so without one it is a plug-in's.
        built_in = built_in if built_in.required <= spelling.keys() else None
    known = {**built_in.axes, **COMMON_AXES} if built_in else COMMON_AXES
    axes: dict[str, Value | None] = {}
    if built_in is None:
        own = [name for name in row.cells if name not in OUR_NAMES]
        if "own_axes" in spelling:
            stated = map(axis_of_field, row.cells.get("own_axes", "").lower().split())
            own = [name for name in stated if name in row.cells]
        axes = {spelling.get(name, name): _value(row.cells[name], mark) for name in own}
    for name, axis in known.items():
        cell = row.cells.get(name)
        if cell and not (name in PLATFORM_AXES and cell.lower() in ("auto", "all")):
            truth = read_truth(cell) if bool in axis.types else None
            axes[name] = parse_axis(
                axis, _value(cell, mark) if truth is None else truth, row.at(name)
            )
        elif axis.derive:
            axes[name] = axis.derive(axes)
        elif axis.numeric and axis.default is not None and name not in COMMON_AXES:
            axes[name] = axis.default
        elif name not in COMMON_AXES or axis.default is None:
            # A word or a truth value may yet come from --axis.
            if axis.numeric:
                raise InputError(
                    f"{row.place}: {family} needs {name}. Give it in a column of that name, with "
                    f"--map {name}=COLUMN or with --axis {name}=VALUE."
                )
            axes[name] = None
    return axes


def _value(cell: str, mark: str) -> Value:
    number = read_number(cell, mark)
    if number is not None and math.isfinite(number):
        return int(number) if number == number.to_integral_value() else float(number)
    # A spreadsheet writes its own language's truth values in capitals.
    truth = read_truth(cell) if cell.isupper() or cell.lower() in ("true", "false") else None
    return cell if truth is None else truth
