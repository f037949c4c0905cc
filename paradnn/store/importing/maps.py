"""`--map OURS=THEIRS`: one of our columns from one of the file's. It is parsed, never evaluated."""

import operator
import re
from collections.abc import Collection
from dataclasses import dataclass
from decimal import Decimal

from paradnn.errors import InputError, suggest
from paradnn.store.importing.numbers import read_number
from paradnn.store.importing.rows import Row, column_name

_OPERATIONS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}
_WITH_OPERATION = re.compile(r"(.+?)\s*([-+*/])\s*((?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d{1,3})?)")


@dataclass(frozen=True)
class ColumnMap:
    ours: str
    theirs: str
    operation: str | None = None
    number: Decimal = Decimal(1)

    def apply(self, row: Row, mark: str) -> str:
        """The text of our cell, with `mark` as its decimal mark."""
        cell = row.cells[self.theirs]
        if self.operation is None:
            return cell
        value = read_number(cell, mark)
        if value is None or abs(value.adjusted()) > 300:
            raise InputError(
                f"{row.at(self.theirs)}: {cell!r} is not a number. Write it without a unit."
            )
        return str(_OPERATIONS[self.operation](value, self.number)).replace(".", mark)


def possible_columns(text: str) -> list[str]:
    """What a map's right side may name: a column such as `ms/100`, or else the column `ms`."""
    found = _WITH_OPERATION.fullmatch(text.strip())
    return [column_name(name).lower() for name in ([text, found[1]] if found else [text])]


def parse_map(ours: str, text: str, columns: Collection[str], place: str) -> ColumnMap:
    ours, (whole, *part) = column_name(ours).lower(), possible_columns(text)
    if whole in columns:
        return ColumnMap(ours, whole)
    found = _WITH_OPERATION.fullmatch(text.strip())
    if not found or part[0] not in columns:
        raise InputError(
            f"--map {ours}={text}: {place} has no such column. {suggest(text, columns)} A map is "
            "a column with at most one operation by a number, as in step_seconds=duration/100."
        )
    if found[2] == "/" and not Decimal(found[3]):
        raise InputError(f"--map {ours}={text}: this divides by zero. Use another number.")
    return ColumnMap(ours, part[0], found[2], Decimal(found[3]))
