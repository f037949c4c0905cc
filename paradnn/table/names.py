"""Tables under users' column names and under the package's. `spec.columns` has the rule."""

from itertools import combinations, islice

import pandas as pd

from paradnn.spec.axes import ADDED_AXES, COMMON_AXES
from paradnn.spec.columns import (
    ADDED,
    FIELD_SUFFIX,
    OUR_NAMES,
    OUR_PREFIX,
    TRAILING,
    fields_with_our_names,
)
from paradnn.spec.families import FAMILIES
from paradnn.spec.variant import Variant

# How many sets of columns are tried, to tell a plug-in's axes from a user's own columns.
MOST_SUBSETS = 1000
_TYPES = TRAILING | {"ends_climb": "boolean", "accumulation": "Int64", "tensor_devices": "Int64"}


def public_table(table: pd.DataFrame) -> pd.DataFrame:
    """`table` as a verb returns it. Families without a clashing field keep our value in NAME."""
    families = table.get("family")
    for column in [name for name in table if name.endswith(FIELD_SUFFIX)]:
        name = column.removesuffix(FIELD_SUFFIX)
        if name in table:
            has_field = families.isin(families[table[column].notna()])
            ours, field = table[name].where(has_field), table[column]
            if not has_field.all():
                field = field.astype(object).where(has_field, table[name].astype(object))
            table = table.assign(**{column: field, name: ours})
            table = table.rename(columns={name: OUR_PREFIX + name})
        table = table.rename(columns={column: name})
    return table


def internal_table(table: pd.DataFrame) -> pd.DataFrame:
    """The inverse of `public_table`. A table under the package's names is left as it is."""
    for name in OUR_NAMES:
        if OUR_PREFIX + name in table and name in table:
            table = _separate(table, name)
    is_results = "noise_floor" in table
    if "own_axes" in table:
        clashing = OUR_NAMES.intersection(stated_fields(table))
    else:
        has_plugins = is_results and not table["family"].isin(list(FAMILIES)).all()
        clashing = frozenset(fields_with_our_names(table.columns) if has_plugins else ())
    fields = {name: name + FIELD_SUFFIX for name in clashing if name + FIELD_SUFFIX not in table}
    table = table.rename(columns=fields) if fields else table
    if is_results:
        table = _with_added_columns(table)
    if "family" in table and (is_unstated := _stated(table).isna()).any():
        families = table[is_unstated].groupby("family")
        likely = table["family"].map({name: _likely_axes(rows) for name, rows in families})
        table = table.assign(own_axes=_stated(table).where(~is_unstated, likely))
    return table


def _stated(table: pd.DataFrame) -> pd.Series:
    return table.get("own_axes", pd.Series(None, table.index, object))


def stated_fields(table: pd.DataFrame) -> list[str]:
    """The families' own axes, under the names that users have for them."""
    lists = table["own_axes"].dropna().unique()
    return list(dict.fromkeys(field for names in lists for field in names.split()))


def _likely_axes(rows: pd.DataFrame) -> str:
    """Of one family, in a table that an earlier version saved: the columns that give its ids."""
    row = rows.iloc[0].dropna().to_dict()
    family = row["family"]
    if family in FAMILIES and not FAMILIES[family].yields_name:
        return " ".join(FAMILIES[family].axes)
    held = [name for name in rows if name not in OUR_NAMES and rows[name].notna().any()]
    common = {name: row[name] for name in COMMON_AXES if name in row}

    def gives_the_id(names: tuple[str, ...]) -> bool:
        own = {name: row[name] for name in names if name in row}
        return bool(Variant.of(family, **own, **common).id == row.get("variant_id"))

    subsets = (each for n in range(len(held), -1, -1) for each in combinations(held, n))
    found = next(filter(gives_the_id, islice(subsets, MOST_SUBSETS)), held)
    return " ".join(name.removesuffix(FIELD_SUFFIX) for name in found)


def _with_added_columns(table: pd.DataFrame) -> pd.DataFrame:
    """Some or all rows of a table of results may have been saved by an earlier version."""
    missing = [name for name in ADDED if name not in table]
    table = table.assign(
        **{n: pd.Series(None, table.index, _TYPES.get(n, object)) for n in missing}
    )
    filled = {n: table[n].where(table[n].notna(), COMMON_AXES[n].default) for n in ADDED_AXES}
    return table.assign(**filled, ends_climb=table["ends_climb"].isin([True]))


def _separate(table: pd.DataFrame, name: str) -> pd.DataFrame:
    ours, families = table[OUR_PREFIX + name], table["family"]
    if ours.notna().any():
        has_field = families.isin(families[ours.notna()])
    else:
        has_field = ~families.isin(list(FAMILIES))
    if not has_field.all():
        ours = ours.astype(object).where(has_field, table[name]).astype(ours.dtype)
    field = table[name].where(has_field)
    if pd.api.types.infer_dtype(field) == "integer":
        field = field.astype("Int64")
    table = table.assign(**{name: field, OUR_PREFIX + name: ours})
    return table.rename(columns={name: name + FIELD_SUFFIX, OUR_PREFIX + name: name})


def internal_column(name: str, table: pd.DataFrame) -> str:
    """The column of an internal table that a user means by `name`."""
    return name + FIELD_SUFFIX if name + FIELD_SUFFIX in table else name.removeprefix(OUR_PREFIX)
