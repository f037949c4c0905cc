"""Printing tables on standard output."""

import sys
from collections.abc import Sequence

import pandas as pd

from paradnn.analysis.export import encode_table, plain_values
from paradnn.spec.axes import COMMON_AXES

# Axes that a table for people leaves out while they hold only their default.
_RARE = ("parallelism", "microbatches", "remat", "feed", "quantization")


def aligned(columns: Sequence[Sequence[object]]) -> str:
    """Columns, each starting with its heading, as lines of text. The first is set to the left."""
    padded = []
    for number, column in enumerate(columns):
        cells = ["" if cell is None else str(cell) for cell in column]
        width = max(map(len, cells))
        padded.append([cell.rjust(width) if number else cell.ljust(width) for cell in cells])
    return "\n".join("  ".join(line).rstrip() for line in zip(*padded, strict=True))


def print_table(table: pd.DataFrame, chosen: str) -> None:
    if chosen == "table":
        unused = [a for a in _RARE if a in table and (table[a] == COMMON_AXES[a].default).all()]
        shown = table.columns.drop(unused)
        columns = [[name, *map(_brief, plain_values(table[name]))] for name in shown]
        print(aligned(columns))
    else:
        sys.stdout.buffer.write(encode_table(table, chosen))
        sys.stdout.buffer.flush()


def _brief(value: object) -> object:
    return f"{value:.4g}" if isinstance(value, float) else value
