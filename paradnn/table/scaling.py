"""What more devices, a pipeline, recomputation and host feeding do to a step."""

import numpy as np
import pandas as pd

from paradnn.table.axes import axes_of, finished, numbers
from paradnn.table.warnings import is_virtual


def _twins(
    rows: pd.DataFrame, others: pd.DataFrame, free: list[str], columns: list[str]
) -> pd.DataFrame:
    """`rows` with the `columns`, as `base_...`, of the one of `others` that differs only
    in `free`.
    """
    same = [name for name in ("platform", "family", *axes_of(rows)) if name not in free]

    def key(table: pd.DataFrame) -> pd.Series:
        return pd.Series(
            list(map(repr, table[same].astype(object).to_numpy().tolist())),
            index=table.index,
            dtype=object,
        )

    base = others[columns].add_prefix("base_").set_index(key(others))
    return (
        rows.assign(_key=key(rows))
        .join(base[~base.index.duplicated()], on="_key", how="inner")
        .drop(columns="_key")
    )


def scaling(table: pd.DataFrame) -> pd.DataFrame:
    """Each variant on several real devices against one device.

    `strong` scaling keeps the global batch, and `weak` the batch per device. `efficiency` is the
    throughput per device over that of one. A pipeline's `bound` is M / (M + K - 1).
    """
    done = finished(table)
    done = done[~is_virtual(done)].assign(devices=lambda t: t["devices"].fillna(0))
    several, single = done[done["devices"] > 1], done[done["devices"] == 1]
    if several.empty or single.empty:
        return pd.DataFrame(columns=["scaling", "parallelism"])
    # The plain model is the baseline, wherever it was measured.
    single = single.iloc[
        np.lexsort((numbers(single["microbatches"]), single["parallelism"] != "data"))
    ]
    free = ["devices", "parallelism", "microbatches", "tensor_devices"]
    shared = several[several["parallelism"] != "pipeline"]
    per_device = shared.assign(
        _global=shared["batch_size"], batch_size=shared["batch_size"] // shared["devices"]
    )
    weak = _twins(per_device, single, free, ["examples_per_second"])
    found = pd.concat(
        [
            _twins(several, single, free, ["examples_per_second"]).assign(scaling="strong"),
            weak.assign(batch_size=weak["_global"], scaling="weak").drop(columns="_global"),
        ],
        ignore_index=True,
    )
    devices, parts = numbers(found["devices"]), numbers(found["microbatches"])
    speedup = found["examples_per_second"] / found["base_examples_per_second"]
    bound = np.where(found["parallelism"] == "pipeline", parts / (parts + devices - 1), np.nan)
    shown = found[["platform", "family", *axes_of(done), "scaling"]]
    return shown.assign(speedup=speedup, efficiency=speedup / devices, bound=bound)


def recomputation(table: pd.DataFrame) -> pd.DataFrame:
    """Each variant with `remat` against its twin without: the memory saved and the time added."""
    done = finished(table)
    on = done["remat"].isin([True])
    if not on.any():
        return pd.DataFrame()
    twins = _twins(
        done[on],
        table[~table["remat"].isin([True])],
        ["remat"],
        ["step_seconds", "memory_bytes", "status"],
    )
    return twins.assign(
        memory_saved=1 - numbers(twins["memory_bytes"]) / numbers(twins["base_memory_bytes"]),
        time_added=twins["step_seconds"] / twins["base_step_seconds"] - 1,
    )
