"""A profile as tables."""

import pandas as pd

from paradnn.store.extras import Profile


def operation_table(profile: Profile) -> pd.DataFrame:
    """One row per operation. The shares add up to 1, idle time included."""
    table = pd.DataFrame([operation.model_dump() for operation in profile.operations])
    table = table.astype({"flops": float, "bytes": float})
    table = table.assign(
        share=table["seconds"] / profile.step_seconds,
        flops_per_second=table["flops"] / table["seconds"],
        intensity=table["flops"] / table["bytes"],
    )
    record, header = profile.record, profile.header
    devices = header.device.units(record.variant["devices"] or 1)
    table.attrs = {
        "variant": str(record.variant),
        "platform": header.platform,
        "step_seconds": profile.step_seconds,
        "untraced_step_seconds": record.samples[0],
        "roof": ((record.peak_flops_per_second or 1) / devices, header.peak_bytes_per_second or 1),
    }
    return table


def totals(operations: pd.DataFrame, by: str, most: int | None = None) -> pd.DataFrame:
    """Seconds and share by `kind` or `layer`, largest first. Those past `most` are added up."""
    summed = (
        operations.groupby(by)[["seconds", "share"]].sum().sort_values("seconds", ascending=False)
    )
    if most is not None and len(summed) > most + 1:
        rest = summed.iloc[most:].sum().rename(f"({len(summed) - most} others)")
        summed = pd.concat([summed.iloc[:most], rest.to_frame().T])
    return summed.rename_axis(by).reset_index()
