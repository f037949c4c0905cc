"""A ranked table with bars, which the page, its summary and the terminal all show."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from string import ascii_lowercase

from paradnn.text.marks import Mark
from paradnn.text.wording import aligned

BAR_CHARACTERS = 10


@dataclass(frozen=True)
class Row:
    """`bar` is from 0 to 1 and shows `value`. `basis` says what that value rests on."""

    name: str
    value: str
    bar: float | None
    basis: str = ""
    marks: Sequence[Mark] = ()
    # By their heading.
    cells: Mapping[str, str] = field(default_factory=dict)
    rank: int | None = None
    # The series whose colour the bar has.
    series: str | None = None
    is_estimate: bool = False


@dataclass(frozen=True)
class BarTable:
    """`remarks` stand beneath it."""

    title: str
    name_heading: str
    value_heading: str
    rows: Sequence[Row]
    remarks: Sequence[str] = ()

    @property
    def headings(self) -> list[str]:
        """Of the further cells, without those that are empty in every row."""
        return list(
            dict.fromkeys(name for row in self.rows for name in row.cells if self._has(name))
        )

    @property
    def has_ranks(self) -> bool:
        return any(row.rank for row in self.rows)

    def _has(self, heading: str) -> bool:
        return any(row.cells.get(heading) for row in self.rows)


class Footnotes:
    """Letters for the marks in plain text, in the order in which they appear."""

    def __init__(self) -> None:
        self._marks: dict[Mark, str] = {}

    def marked(self, text: str, marks: Sequence[Mark]) -> str:
        for mark in marks:
            rounds, place = divmod(len(self._marks), len(ascii_lowercase))
            self._marks.setdefault(mark, ascii_lowercase[place] * (rounds + 1))
        return f"{text} [{','.join(self._marks[mark] for mark in marks)}]" if marks else text

    def lines(self) -> Iterator[str]:
        return (f"[{letter}] {mark.note}" for mark, letter in self._marks.items())


def plain_table(table: BarTable, notes: Footnotes) -> str:
    def bar(share: float | None, character: str) -> str:
        return character * round((share or 0) * BAR_CHARACTERS) or ("▏" if share else "")

    rows = table.rows
    columns: list[list[object]] = [
        ["", *(row.rank for row in rows)],
        [table.name_heading, *(row.name for row in rows)],
        ["", *(bar(row.bar, "░" if row.is_estimate else "█") for row in rows)],
        [table.value_heading, *(notes.marked(row.value, row.marks) for row in rows)],
        ["", *(row.basis for row in rows)],
    ]
    for name in table.headings:
        columns.append([name, *(row.cells.get(name) for row in rows)])
    filled = [column for column in columns if any(column[1:])]
    return "\n".join([aligned(filled, left=len(filled)), *table.remarks])
