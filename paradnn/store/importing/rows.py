"""The header and the rows of a CSV table, however a spreadsheet has saved it."""

import csv
import io
import itertools
import re
import unicodedata
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from paradnn.errors import InputError
from paradnn.store.importing.entry import Notes
from paradnn.store.text_cells import from_text_cell

DELIMITERS = ",;\t|"
# The header is sought in this many lines.
HEADER_LINES = 1000
FEWEST_KNOWN_NAMES = 3
# Put after the text, it shows whether a quote is still open there.
_END = "end of the table"


@dataclass(frozen=True)
class Row:
    """The cells that are not empty, by column."""

    place: str
    cells: dict[str, str]

    def at(self, column: str) -> str:
        return f"{self.place}, column {column}"


@dataclass(frozen=True)
class Table:
    """`columns` has each column's name in lower case, with the header's own spelling."""

    delimiter: str
    header_place: str
    columns: dict[str, str]
    rows: list[Row]


def column_name(cell: str) -> str:
    return re.sub(r"[\s-]+", "_", from_text_cell(cell.strip()))


def read_table(text: str, name: str, known: Collection[str], notes: Notes) -> Table:
    """The header is the first line with several `known` names, whatever stands above it."""
    lines = io.StringIO(unicodedata.normalize("NFC", text), newline=None).readlines()
    delimiter, start = _find_header(lines, known)
    (_, header), *body = list(_cells(lines, start, delimiter, name)) or [(1, [])]
    spelled = [column_name(cell) for cell in header]
    columns, place = [column.lower() for column in spelled], f"{name}, line {start + 1}"
    for column in filter(None, columns):
        if columns.count(column) > 1:
            raise InputError(f"{place}: two columns are called {column}. Remove one.")
    body = [(number, cells) for number, cells in body if _is_data(cells, columns)]
    # Some programs end every line with a separator: the header too, or the header alone.
    named = max((n + 1 for n, column in enumerate(columns) if column), default=0)
    widths = {len(cells) for _, cells in body}
    width = widths.pop() if len(widths) == 1 and min(widths) >= named else len(columns)
    # Unless the extra cell may come from a decimal comma without quotes.
    if (
        delimiter == ","
        and width > len(columns)
        and all("".join(c[named - 2 : named]).isdigit() for _, c in body)
    ):
        width = len(columns)
    rows = []
    for number, cells in body:
        with notes.row():
            if len(cells) != width or any(cells[len(columns) :]):
                raise InputError(
                    f"{name}, line {number}: {len(cells)} cells under {len(columns)} columns. Give "
                    "each column a cell, and put quotes around a value that holds the separator."
                )
            pairs = zip(columns, cells, strict=False)
            held = {column: from_text_cell(cell) for column, cell in pairs if column and cell}
            rows.append(Row(f"{name}, line {number}", held))
    spelling = {column.lower(): column for column in spelled if column}
    return Table(delimiter, place, spelling, rows)


def _find_header(lines: list[str], known: Collection[str]) -> tuple[str, int]:
    def score(candidate: tuple[str, int]) -> tuple[int, int]:
        cells = lines[candidate[1]].split(candidate[0])
        names = {column_name(cell.strip().strip('"')).lower() for cell in cells} - {""}
        return len(names.intersection(known)), len(names)

    candidates = itertools.product(DELIMITERS, range(min(len(lines), HEADER_LINES)))
    scores = {each: score(each) for each in candidates if not lines[each[1]].startswith("# ")} or {
        (",", 0): (0, 0)
    }
    best = max(scores, key=scores.__getitem__)
    enough = min(scores[best][0], FEWEST_KNOWN_NAMES)
    earlier = (each for each in scores if each[0] == best[0] and scores[each][0] >= enough > 0)
    return next(earlier, best)


def _cells(
    lines: list[str], start: int, delimiter: str, name: str
) -> Iterator[tuple[int, list[str]]]:
    """Each row from the header on, with the number of its first line."""
    reader = csv.reader([*lines[start:], _END], delimiter=delimiter, skipinitialspace=True)
    number, width = start + 1, 0
    try:
        for cells in reader:
            if cells == [_END]:
                return
            width = width or len(cells)
            # A second stray quote closes the first, and the rows between them land in one cell.
            holds_rows = any("\n" in cell and cell.count(delimiter) >= width // 2 for cell in cells)
            if holds_rows or (cells and cells[-1].endswith(_END)):
                raise csv.Error("a quote opens here and is not closed")
            yield number, [cell.strip() for cell in cells]
            number = start + reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{name}, line {number}: {error}. Close the quote, or remove it."
        ) from None


def _is_data(cells: list[str], columns: list[str]) -> bool:
    if not any(cells) or [column_name(cell).lower() for cell in cells] == columns:
        return False
    return not cells[0].startswith("#") or any(cells[len(columns) // 2 :])
