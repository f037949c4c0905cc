"""Choosing the two sides of a comparison with `--where`, and their prices."""

import math
import shlex
from collections.abc import Mapping, Sequence

import pandas as pd

from paradnn.comparison.sides import SIDES, Side
from paradnn.errors import InputError, one_each, suggest
from paradnn.spec.axes import COMMON_AXES, PLATFORM_AXES, canonical
from paradnn.spec.columns import LEADING, TRAILING
from paradnn.store.platforms import Platform
from paradnn.store.results import Results
from paradnn.table.axes import as_text, axes_of
from paradnn.table.names import internal_column, internal_table
from paradnn.table.rows import to_table
from paradnn.table.short_names import short_names

# A column's value for both sides, or one value for each.
Where = Mapping[str, object | Sequence[object]]


def _as_table(side: Results | pd.DataFrame) -> pd.DataFrame:
    if isinstance(side, Results):
        return to_table(side.platforms)
    table = internal_table(side).reset_index(drop=True)
    if missing := [name for name in (*LEADING, *COMMON_AXES, *TRAILING) if name not in table]:
        raise InputError(
            f"The table has no column {missing[0]}. Give rows of `paradnn.load` with all their "
            "columns, or turn another table into a run with `paradnn.import_results`."
        )
    return table.assign(warnings=as_text(table["warnings"]))


def choose_sides(
    given: Sequence[Results | pd.DataFrame], where: Where, notices: list[str], by_family: bool
) -> tuple[Side, Side]:
    """One platform from each of two runs, cut down to the rows that `where` asks for.

    With `by_family` the sides are two families, and either may lack an axis that `where` names.
    """
    whole = [_as_table(side) for side in given]
    if by_family:
        where = _two_families(whole, where) | dict(where)
    either = list(dict.fromkeys([*whole[0], *whole[1]]))
    tables, tried = list(whole), list(whole)
    results = [side.platforms if isinstance(side, Results) else [] for side in given]
    picks: list[list[str]] = [[], []]
    for name, asked in where.items():
        wanted = list(asked) if isinstance(asked, list | tuple) else [asked]
        if len(wanted) not in (1, 2):
            raise InputError(f"--where {name}: give it once for both sides, or once for each.")
        seen = [table.reindex(columns=either) for table in tables] if by_family else tables
        columns = [_column(table, side, name) for table, side in zip(seen, results, strict=True)]
        values = [wanted[0], wanted[-1]]
        matches = [
            column.map(canonical) == canonical(value)
            for column, value in zip(columns, values, strict=True)
        ]
        for n, (side, column) in enumerate(zip(SIDES, columns, strict=True)):
            held = column.dropna().unique().tolist()
            if matches[n].any():
                tables[n] = tables[n][matches[n]]
                if not _is_setup(name):
                    tried[n] = tried[n][
                        _column(tried[n], results[n], name).isin(column[matches[n]])
                    ]
                picks[n] += [f"{name}={values[n]}"] if len(wanted) == 2 else []
            elif by_family and not held and matches[1 - n].any():
                continue
            elif len(wanted) == 1 and matches[1 - n].any() and len(held) <= 1 and _is_setup(name):
                notices.append(f"The {side} has no {name}={values[n]}, and is used as it is.")
            else:
                remedy = suggest(values[n], held[:20]) if held else "It has no value there at all."
                raise InputError(f"--where: the {side} has no {name}={values[n]}. {remedy}")
    baseline, other = (_side(SIDES[n], results[n], tried[n], tables[n], picks[n]) for n in (0, 1))
    return baseline, other


def _two_families(tables: list[pd.DataFrame], where: Where) -> dict[str, object]:
    """Which family is which side, where the runs themselves do not tell them apart."""
    if "family" in where:
        return {"family": where["family"]}
    here, there = (table["family"].unique().tolist() for table in tables)
    families = list(dict.fromkeys([*here, *there]))
    if len(families) < 2 or not set(here) & set(there):
        return {}
    if len(families) == 2 and tables[0].equals(tables[1]):
        return {"family": families}
    first, second = (shlex.quote(f"family={name}") for name in (here[0], there[-1]))
    raise InputError(
        f"--ignore family: the runs hold {', '.join(families)}. Pick the two to compare, as in "
        f"--where {first} --where {second}."
    )


def _is_setup(name: str) -> bool:
    """Whether a column says how a workload was run, so that the two sides may differ in it."""
    return name in (*PLATFORM_AXES, "platform", "arithmetic", "jax", "jaxlib", "flax")


def _column(table: pd.DataFrame, platforms: list[Platform], name: str) -> pd.Series:
    if (column := internal_column(name, table)) in table:
        return table[column].astype(object)
    software = {platform.name: platform.header.software for platform in platforms}
    libraries = dict.fromkeys(name for held in software.values() for name in held)
    if name not in libraries:
        known = [*LEADING, *axes_of(table), *libraries]
        raise InputError(f"--where: unknown column {name!r}. {suggest(name, known)}")
    return (
        table["platform"].map(lambda platform: software.get(platform, {}).get(name)).astype(object)
    )


def _side(
    side: str, platforms: list[Platform], tried: pd.DataFrame, table: pd.DataFrame, picks: list[str]
) -> Side:
    names = table["platform"].unique().tolist() or [platforms[0].name if platforms else side]
    if len(names) > 1:
        raise InputError(
            f"The {side} holds several platforms. Pick the sides with "
            f"--where 'platform={names[0]}' --where 'platform={names[1]}'. "
            f"It has: {', '.join(names)}."
        )
    platform = next((platform for platform in platforms if platform.name == names[0]), None)
    shown = [pick for pick in picks if not pick.startswith("platform=")]
    label = ", ".join([names[0], *shown])
    return Side(label, table, tried[tried["platform"] == names[0]], platform)


def check_prices(prices: Mapping[str, float] | None, names: Sequence[str]) -> dict[str, float]:
    """Prices per hour by platform, under the exact names. A short name, in any case, will do."""
    exact = {short.lower(): name for name, short in short_names(names).items()}
    exact |= {name.lower(): name for name in names}
    checked = []
    for given, price in (prices or {}).items():
        name = given if given in names else exact.get(given.lower())
        if name is None:
            raise InputError(f"--price: unknown platform {given!r}. {suggest(given, names)}")
        if not 0 < price < math.inf:
            raise InputError(
                f"--price: the price of {given} must be a positive number, not {price}."
            )
        checked.append((name, float(price)))
    return one_each(checked, "--price")
