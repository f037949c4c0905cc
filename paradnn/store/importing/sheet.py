"""CSV tables in the export's columns, however a spreadsheet has saved them."""

import csv
import io
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from paradnn.errors import InputError
from paradnn.spec.axes import COMMON_AXES, Value, one_of
from paradnn.spec.columns import DERIVED, FIELD_SUFFIX, OUR_NAMES, OUR_PREFIX
from paradnn.spec.families import FAMILIES
from paradnn.store.importing.entry import Entry, parse_axis
from paradnn.store.importing.numbers import Cell, find_decimal_mark, read_number
from paradnn.store.records import STATUSES
from paradnn.store.text_cells import from_text_cell

_DELIMITERS = ",;\t|"
_BLANKS = {"", "na", "n/a", "#n/a", "nan", "null", "-"}
_STATUS = one_of(*STATUSES)
_COUNTS = ("params", "flops", "bytes", "memory_bytes")
_AMOUNTS = (
    "step_seconds",
    "step_seconds_low",
    "step_seconds_high",
    "examples_per_second",
    "peak_flops_per_second",
    "peak_bytes_per_second",
    "compile_seconds",
    "chips",
)
_WORDS = (
    "platform",
    "hardware",
    "arithmetic",
    "peak_source",
    "detail",
    "warnings",
    "inferred",
    "emulated",
)
_SIZES = {
    name
    for axes in (COMMON_AXES, *(family.axes for family in FAMILIES.values()))
    for name, axis in axes.items()
    if axis.numeric
}


@dataclass(frozen=True)
class _Row:
    """The cells that hold something, by column.

    `spelling` has each column as the header wrote it.
    """

    place: str
    cells: dict[str, str]
    spelling: dict[str, str]

    def at(self, column: str) -> str:
        return f"{self.place}, column {column}"


def read_sheet(text: str, name: str, decimal: str | None) -> list[Entry]:
    """`decimal` is the decimal mark, or None to find it from the numbers."""
    delimiter, rows = _find_table(text, name)
    _separate_fields(rows)
    numeric = (
        Cell(cell, row.at(column), whole=column in _SIZES)
        for row in rows
        for column, cell in row.cells.items()
        if column in _SIZES or column in _COUNTS or column in _AMOUNTS
    )
    mark = decimal or find_decimal_mark(numeric, delimiter == ",")
    return [_entry(row, mark) for row in rows]


def _separate_fields(rows: list[_Row]) -> None:
    """Give a plug-in's field that has one of our names its internal one. See `spec.columns`."""
    header = list(rows[0].spelling) if rows else []
    axes = header[: header.index("batch_size")] if "batch_size" in header else []
    for name in header:
        ours = OUR_PREFIX + name
        if ours in header or (name in DERIVED and name in axes):
            is_filled = any(ours in row.cells for row in rows)
            for row in rows:
                is_plugin = row.cells.get("family", "").lower() not in FAMILIES
                if name in row.cells and (ours in row.cells if is_filled else is_plugin):
                    row.cells[name + FIELD_SUFFIX] = row.cells.pop(name)
                if ours in row.cells:
                    row.cells[name] = row.cells.pop(ours)


def _column_name(cell: str) -> str:
    return re.sub(r"[\s-]+", "_", from_text_cell(cell.strip()))


def _lines(text: str, delimiter: str, name: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
    try:
        for cells in reader:
            yield reader.line_num, [cell.strip() for cell in cells]
    except csv.Error as error:
        raise InputError(f"{name}, line {reader.line_num}: {error}. Check its quotes.") from None


def _find_table(text: str, name: str) -> tuple[str, list[_Row]]:
    """The header is the first line with a `family` column, whatever stands above it."""
    for delimiter in _DELIMITERS:
        lines = _lines(text, delimiter, name)
        for number, cells in lines:
            spelled = [_column_name(cell) for cell in cells]
            header = [column.lower() for column in spelled]
            if "family" in header and len(set(header) - {""}) > 2:
                for column in filter(None, header):
                    if header.count(column) > 1:
                        raise InputError(
                            f"{name}, line {number}: two columns are called {column}. Remove one."
                        )
                spelling = dict(zip(header, spelled, strict=True))
                rows = (_row(f"{name}, line {n}", line, header, spelling) for n, line in lines)
                return delimiter, [row for row in rows if row]
    raise InputError(
        f"{name}: no header row. One line must name the columns as `paradnn export` does: "
        "family, each axis, batch_size and step_seconds."
    )


def _row(place: str, cells: list[str], header: list[str], spelling: dict[str, str]) -> _Row | None:
    if not any(cells) or [_column_name(cell).lower() for cell in cells] == header:
        return None
    if cells[0].startswith("#") and not any(cells[len(header) // 2 :]):
        return None
    if any(cells[len(header) :]):
        raise InputError(
            f"{place}: {len(cells)} cells under {len(header)} columns. "
            "Put quotes around any value that holds the separator, such as a decimal comma."
        )
    held = {
        column: from_text_cell(cell)
        for column, cell in zip(header, cells, strict=False)
        if column and cell.lower() not in _BLANKS
    }
    return _Row(place, held, spelling)


def _entry(row: _Row, mark: str) -> Entry:
    if "family" not in row.cells or "batch_size" not in row.cells:
        missing = "batch_size" if "family" in row.cells else "family"
        raise InputError(f"{row.place}: no {missing}. Fill it in, or remove the line.")
    family = row.cells["family"]
    family = family.lower() if family.lower() in FAMILIES else family
    facts: dict[str, Any] = {name: row.cells[name] for name in _WORDS if name in row.cells}
    for name in (*_COUNTS, *_AMOUNTS):
        if name in row.cells:
            number = read_number(row.cells[name], mark)
            zero_allowed = name in _COUNTS or name == "compile_seconds"
            if (
                number is None
                or not 0 <= float(number) < math.inf
                or not (float(number) or zero_allowed)
            ):
                raise InputError(
                    f"{row.at(name)}: {row.cells[name]!r} is not a positive number. "
                    "Write it in SI base units and without a unit, or leave the cell empty."
                )
            facts[name] = round(number) if name in _COUNTS else float(number)
    axes = _axes(row, family, mark)
    status: Any = parse_axis(_STATUS, row.cells.get("status", "ok"), row.at("status"))
    if status == "ok" and "step_seconds" not in facts:
        if "examples_per_second" not in facts:
            raise InputError(
                f"{row.place}: no step_seconds or examples_per_second. Give one, or a status that "
                f"says how it failed: {', '.join(STATUSES[1:])}."
            )
        facts["step_seconds"] = int(axes["batch_size"] or 0) / facts["examples_per_second"]
    return Entry(row.place, family, axes, status, facts)


def _axes(row: _Row, family: str, mark: str) -> dict[str, Value | None]:
    known = {**FAMILIES[family].axes, **COMMON_AXES} if family in FAMILIES else COMMON_AXES
    axes: dict[str, Value | None] = {}
    if family not in FAMILIES:
        own = [name for name in row.cells if name not in OUR_NAMES]
        axes = {row.spelling.get(name, name): _value(row.cells[name], mark) for name in own}
    for name, axis in known.items():
        if name in row.cells and row.cells[name].lower() not in ("auto", "all"):
            axes[name] = parse_axis(axis, _value(row.cells[name], mark), row.at(name))
        elif axis.default is None:
            if axis.numeric:
                raise InputError(
                    f"{row.place}: {family} needs {name}. Give it in a column of that name."
                )
            axes[name] = None
    return axes


def _value(cell: str, mark: str) -> Value:
    number = read_number(cell, mark)
    if number is None or not math.isfinite(number):
        return {"true": True, "false": False}.get(cell.lower(), cell)
    return int(number) if number == number.to_integral_value() else float(number)
