"""What sets some variants apart from the rest of their family, if any one thing does."""

from collections.abc import Iterator
from enum import Enum, auto
from typing import NamedTuple

import numpy as np
import pandas as pd

from paradnn.arrays import Flags
from paradnn.spec.axes import Value
from paradnn.table.axes import is_numeric, levels, numbers, varying_axes

FEWEST_VARIANTS = 3
# A trait holds for at least this share of the group, and for at most this share of the rest.
LEAST_WITHIN, MOST_OUTSIDE = 0.85, 0.25


class Relation(Enum):
    EQUAL = auto()
    AT_LEAST = auto()
    AT_MOST = auto()


class Trait(NamedTuple):
    """`members` of the group's variants have it."""

    axis: str
    relation: Relation
    value: Value
    members: int


def common_trait(table: pd.DataFrame, in_group: Flags) -> Trait | None:
    """The one that best tells the group from the rest. A word, such as a mode, wins a tie."""
    if min(in_group.sum(), (~in_group).sum()) < FEWEST_VARIANTS:
        return None
    found = []
    for axis in varying_axes(table):
        for relation, value, has_it in _conditions(table[axis]):
            within, outside = has_it[in_group].mean(), has_it[~in_group].mean()
            if within >= LEAST_WITHIN and outside <= MOST_OUTSIDE:
                trait = Trait(axis, relation, value, int(has_it[in_group].sum()))
                found.append(((within - outside, relation == Relation.EQUAL), trait))
    return max(found, key=lambda each: each[0], default=(None, None))[1]


def _conditions(column: pd.Series) -> Iterator[tuple[Relation, Value, Flags]]:
    if not is_numeric(column):
        for value in levels(column):
            yield Relation.EQUAL, value, np.asarray(column.isin([value]))
        return
    sizes = numbers(column)
    for value in levels(column):
        yield Relation.AT_LEAST, value, sizes >= value
        yield Relation.AT_MOST, value, sizes <= value
