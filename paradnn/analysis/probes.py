"""Probes as a table, and the sizes at which they saturate or fall off a cliff."""

from collections.abc import Iterable
from typing import NamedTuple

import pandas as pd

from paradnn.store.extras import Probe
from paradnn.units import duration, si

SATURATED = 0.9
# A dimension one larger that loses this share of the rate has fallen off a tile's edge.
CLIFF = 0.15


class Kind(NamedTuple):
    title: str
    size: str
    rate: str


KINDS = {
    "memory": Kind("Memory bandwidth", "Array size (bytes)", "B/s"),
    "host_to_device": Kind("Host to device", "Message size (bytes)", "B/s"),
    "device_to_host": Kind("Device to host", "Message size (bytes)", "B/s"),
    "all_reduce": Kind("All-reduce bus bandwidth", "Size per device (bytes)", "B/s"),
    "matmul_square": Kind("Square matmul", "Side (elements)", "FLOP/s"),
    "matmul_rows": Kind("Matmul with few rows", "Rows (count)", "FLOP/s"),
}


def probe_table(probes: Iterable[Probe]) -> pd.DataFrame:
    """One row per point, from the newest probe of each platform and dtype."""
    newest = {
        (p.header.platform, p.dtype): p for p in sorted(probes, key=lambda p: p.header.created)
    }
    rows = [
        {"platform": platform, "dtype": dtype, **point.model_dump()}
        | {"virtual": point.probe == "all_reduce" and probe.header.device.backend == "cpu"}
        for (platform, dtype), probe in newest.items()
        for point in probe.points
        if point.probe in KINDS
    ]
    return pd.DataFrame(
        rows, columns=["platform", "dtype", "probe", "size", "seconds", "rate", "virtual"]
    )


def saturation(curve: pd.DataFrame) -> pd.Series:
    """The smallest point of one curve that comes within a tenth of its best rate."""
    return curve[curve["rate"] >= SATURATED * curve["rate"].max()].sort_values("size").iloc[0]


def cliffs(curve: pd.DataFrame) -> dict[int, float]:
    """The sizes that are much slower than the size one below, with the share lost."""
    rates = dict(zip(curve["size"], curve["rate"], strict=True))
    losses = {size: 1 - rate / rates[size - 1] for size, rate in rates.items() if size - 1 in rates}
    return {size: loss for size, loss in losses.items() if loss >= CLIFF}


def describe_curve(curve: pd.DataFrame) -> str:
    name = curve["probe"].iloc[0]
    kind, knee, last = KINDS[name], saturation(curve), curve.loc[curve["size"].idxmax()]
    size = f"{knee['size']:,}" if kind.rate == "FLOP/s" else si(knee["size"], "B")
    text = f"{kind.title}: up to {si(curve['rate'].max(), kind.rate)}, "
    text += f"still rising at {size}" if knee["size"] == last["size"] else f"saturating at {size}"
    if last["rate"] < SATURATED * curve["rate"].max() and kind.rate == "B/s":
        text += f"; {si(last['rate'], kind.rate)} at the largest size"
    if kind.rate == "B/s":
        text += f"; latency {duration(curve['seconds'].min())}"
    elif found := cliffs(curve):
        text += "; cliffs at " + ", ".join(f"{size} (-{loss:.0%})" for size, loss in found.items())
    return text + (
        " (virtual devices: no interconnect was measured)." if curve["virtual"].any() else "."
    )
