"""Tables under users' column names and under the package's. `spec.columns` has the rule."""

import pandas as pd

from paradnn.spec.columns import ADDED, FIELD_SUFFIX, OUR_NAMES, OUR_PREFIX, TRAILING
from paradnn.spec.families import FAMILIES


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
    columns = list(table.columns)
    if "batch_size" not in columns:
        return table
    start = next((n + 1 for n, name in enumerate(columns) if name.endswith("family")), 0)
    for name in columns[start : columns.index("batch_size")]:
        if OUR_PREFIX + name in columns:
            table = _separate(table, name)
        elif name in OUR_NAMES:
            table = table.rename(columns={name: name + FIELD_SUFFIX})
    return _with_added_columns(table) if "noise_floor" in table and "feed" in table else table


def _with_added_columns(table: pd.DataFrame) -> pd.DataFrame:
    """A table of results may have been saved by an earlier version."""
    missing = [name for name in ADDED if name not in table]
    table = table.assign(
        **{n: pd.Series(index=table.index, dtype=TRAILING[n]) for n in missing if n in TRAILING}
    )
    if "quantization" in missing:
        table.insert(table.columns.get_loc("feed") + 1, "quantization", "none")
    return table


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
