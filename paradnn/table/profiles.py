"""A profile as tables."""

from collections.abc import Iterable

import pandas as pd

from paradnn.costs.seconds import Speeds
from paradnn.costs.step import Work
from paradnn.store.extras import ModelledTime, Profile
from paradnn.table.causes import PROFILED_KINDS


def modelled_times(work: Iterable[Work], speeds: Speeds) -> list[ModelledTime]:
    seconds: dict[tuple[str, str], float] = {("idle", "(idle)"): speeds.call_seconds or 0}
    for kind, flops, moved, launches, layer, *_ in work:
        place = PROFILED_KINDS[kind], layer
        seconds[place] = seconds.get(place, 0) + speeds.seconds(flops, moved, launches)
    return [ModelledTime(kind=k, layer=layer, seconds=s) for (k, layer), s in seconds.items()]


def operation_table(profile: Profile) -> pd.DataFrame:
    """One row per operation. The shares add up to 1, idle time included."""
    table = pd.DataFrame([operation.model_dump() for operation in profile.operations])
    table = table.astype({"flops": float, "bytes": float})
    table = table.assign(
        share=table["seconds"] / profile.step_seconds,
        flops_per_second=table["flops"] / table["seconds"],
        intensity=table["flops"] / table["bytes"],
    )
    modelled = [each.model_dump() for each in profile.modelled]
    for by in ("kind", "layer"):
        table[f"{by}_modelled_seconds"] = table[by].map(_modelled(modelled, by)).astype(float)
    record, header = profile.record, profile.header
    devices = header.device.units(record.variant["devices"] or 1)
    table.attrs = {
        "modelled": modelled,
        "variant": str(record.variant),
        "platform": header.platform,
        "step_seconds": profile.step_seconds,
        "untraced_step_seconds": record.samples[0],
        "roof": ((record.peak_flops_per_second or 1) / devices, header.peak_bytes_per_second or 1),
    }
    return table


def _modelled(modelled: list[dict[str, object]], by: str) -> pd.Series:
    table = pd.DataFrame(modelled, columns=["kind", "layer", "seconds"]).astype({"seconds": float})
    return table.groupby(by)["seconds"].sum()


def totals(operations: pd.DataFrame, by: str, most: int | None = None) -> pd.DataFrame:
    """Measured and modelled seconds by `kind` or `layer`. Those past the `most` largest add up."""
    modelled = _modelled(operations.attrs.get("modelled", []), by).rename("modelled_seconds")
    summed = operations.groupby(by)[["seconds", "share"]].sum().join(modelled, how="outer")
    summed = summed.fillna({"seconds": 0, "share": 0}).sort_values("seconds", ascending=False)
    if most is not None and len(summed) > most + 1:
        rest = summed.iloc[most:].sum(min_count=1).rename(f"({len(summed) - most} others)")
        summed = pd.concat([summed.iloc[:most], rest.to_frame().T])
    return summed.rename_axis(by).reset_index()
