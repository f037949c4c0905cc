"""Printing tables on standard output."""

import sys

import pandas as pd

from paradnn.table.axes import unused_axes
from paradnn.table.encoding import encode_table, plain_values
from paradnn.text.wording import aligned


def print_table(table: pd.DataFrame, chosen: str) -> None:
    if chosen == "table":
        shown = table.columns.drop([*unused_axes(table), "own_axes"], errors="ignore")
        columns = [[name, *map(_brief, plain_values(table[name]))] for name in shown]
        print(aligned(columns))
    else:
        sys.stdout.buffer.write(encode_table(table, chosen))
        sys.stdout.buffer.flush()


def _brief(value: object) -> object:
    return f"{value:.4g}" if isinstance(value, float) else value
