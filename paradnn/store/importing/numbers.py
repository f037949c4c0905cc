"""Numbers and truth values as spreadsheets write them, in any of the common languages."""

import re
from collections.abc import Iterable
from decimal import Decimal, InvalidOperation
from typing import NamedTuple

from paradnn.errors import InputError

_OTHER = {".": ",", ",": "."}
# Besides the other mark, spreadsheets put a space or an apostrophe between groups of three digits.
_GROUPED = {
    mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}(?:[{other}\s'\u2019]\d{{3}})+(?!\d)")
    for mark, other in _OTHER.items()
}
_TRUE = "1 true wahr vrai verdadero vero verdadeiro waar sant sand tosi prawda pravda igaz истина"
_FALSE = "0 false falsch faux falso onwaar falskt falsk usann epätosi fałsz nepravda hamis ложь"
_TRUTHS = dict.fromkeys(_TRUE.split(), True) | dict.fromkeys(_FALSE.split(), False)


class Cell(NamedTuple):
    text: str
    place: str
    whole: bool = False


def read_truth(text: str) -> bool | None:
    return _TRUTHS.get(text.lower())


def read_number(text: str, mark: str) -> Decimal | None:
    """The value of `text` if `mark` is the decimal mark, or None if it then is no number."""
    if grouped := _GROUPED[mark].match(text):
        text = re.sub(r"[^-+\d]", "", grouped[0]) + text[grouped.end() :]
    if _OTHER[mark] in text or "_" in text:
        return None
    try:
        number = Decimal(text.replace(mark, "."))
    except InvalidOperation:
        return None
    return number if number.is_finite() else None


def find_decimal_mark(cells: Iterable[Cell], comma_separated: bool) -> str:
    """The one mark that all the cells agree with. `1.234` alone could be either."""
    proof: dict[str, Cell] = {}
    doubtful = None
    for cell in cells:
        if cell.text.isdigit():
            continue
        readings = {mark: read_number(cell.text, mark) for mark in _OTHER}
        fitting = [
            mark
            for mark, value in readings.items()
            if value is not None and (not cell.whole or value == value.to_integral_value())
        ]
        if len(fitting) == 1:
            proof.setdefault(fitting[0], cell)
        # Between commas, an unquoted point is the decimal mark by every convention.
        elif len({readings[mark] for mark in fitting}) == 2 and not (
            comma_separated and "." in cell.text
        ):
            doubtful = doubtful or cell
    if len(proof) == 2:
        point, comma = proof["."], proof[","]
        raise InputError(
            f"{point.place}: {point.text!r} needs a decimal point, but {comma.text!r} "
            f"({comma.place}) needs a decimal comma. Write all numbers in one way."
        )
    if doubtful and not proof:
        first, second = (read_number(doubtful.text, mark) for mark in _OTHER)
        raise InputError(
            f"{doubtful.place}: {doubtful.text!r} is ambiguous: it could be {first} or {second}. "
            "Name the decimal mark with --decimal point or --decimal comma."
        )
    return next(iter(proof), ".")
