"""Which axes matter: standardised regression weights."""

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from paradnn.arrays import Floats
from paradnn.stats import CONFIDENCE
from paradnn.table.axes import is_numeric, levels, numbers, varying_axes

COLUMNS = ["axis", "term", "weight", "low", "high", "r_squared", "variants"]
# A fit needs this many more variants than it has weights.
SPARE_VARIANTS = 3
# A term that the others explain this well cannot be told apart from them.
COLLINEAR = 0.999


def sensitivity(table: pd.DataFrame, target: str) -> pd.DataFrame:
    """Regress log `target` on the log axes of one family, all scaled to unit variance.

    An axis of words has one term for each but its first. Terms that move together are left out,
    and the result is empty when there are too few variants. The largest weight comes first.
    """
    table = table[numbers(table[target]) > 0]
    terms = _separable(axis_terms(table)) if len(table) and not _is_named(table) else {}
    outcome = np.log(numbers(table[target]))
    if not terms or len(table) < len(terms) + SPARE_VARIANTS or np.ptp(outcome) < 1e-9:
        return pd.DataFrame(columns=COLUMNS)
    design = np.column_stack(list(terms.values()))
    outcome = _standardised(outcome)
    weights = np.linalg.lstsq(design, outcome, rcond=None)[0]
    unexplained = float(np.sum((outcome - design @ weights) ** 2))
    freedom = len(table) - len(terms) - 1
    errors = np.sqrt(np.diag(np.linalg.pinv(design.T @ design)) * unexplained / freedom)
    margin = stdtrit(freedom, (1 + CONFIDENCE) / 2) * errors
    fit = pd.DataFrame(list(terms), columns=["axis", "term"]).assign(
        weight=weights,
        low=weights - margin,
        high=weights + margin,
        r_squared=1 - unexplained / len(table),
        variants=len(table),
    )
    return fit.sort_values("weight", key=np.abs, ascending=False, ignore_index=True)


def leading_axes(table: pd.DataFrame, target: str, count: int = 2) -> list[str]:
    """The axes that move `target` most; where that is unknown, those with the most values."""
    ranked = list(sensitivity(table, target)["axis"])
    by_size = sorted(varying_axes(table), key=lambda axis: -table[axis].nunique())
    return list(dict.fromkeys([*ranked, *by_size]))[:count]


def _is_named(table: pd.DataFrame) -> bool:
    """A word of its own for each variant would explain anything."""
    return any(
        not is_numeric(table[axis]) and table[axis].is_unique for axis in varying_axes(table)
    )


def _standardised(values: Floats) -> Floats:
    return (values - values.mean()) / values.std()


def axis_terms(table: pd.DataFrame) -> dict[tuple[str, str], Floats]:
    """Standardised columns for a regression, by their axis and their own name."""
    terms = {}
    for axis in varying_axes(table):
        column = table[axis]
        if is_numeric(column) and column.notna().all():
            values = numbers(column)
            terms[axis, axis] = _standardised(np.log(values) if values.min() > 0 else values)
        else:
            for level in levels(column)[1:]:
                terms[axis, f"{axis}={level}"] = _standardised(numbers(column.isin([level])))
    return terms


def _separable(terms: dict[tuple[str, str], Floats]) -> dict[tuple[str, str], Floats]:
    def explained(name: tuple[str, str]) -> float:
        others = np.column_stack([values for other, values in terms.items() if other != name])
        rest = terms[name] - others @ np.linalg.lstsq(others, terms[name], rcond=None)[0]
        return float(1 - rest.var())

    return {n: v for n, v in terms.items() if len(terms) == 1 or explained(n) < COLLINEAR}
