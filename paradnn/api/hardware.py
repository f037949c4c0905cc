"""`paradnn.hardware`."""

import pandas as pd

from paradnn.estimation.datasheet.constants import shipped
from paradnn.estimation.datasheet.kernel_sums import units_of
from paradnn.hardware.arithmetic import auto_dtype_on
from paradnn.hardware.catalogue import catalogue
from paradnn.number_formats import NUMBER_FORMATS

CONNECTIONS = ["host_chips", "linked_chips", "link_gbs", "network_gbs"]


def hardware() -> pd.DataFrame:
    """The catalogue: each chip's dense peak rates, memory and bandwidth.

    `estimates_from` says whose timings its estimates rest on: its `own`, a `relative`'s, or only
    `distant` chips'. Links of `link_gbs` join a host's chips, or `linked_chips` if that is given.
    `network_gbs` is a chip's share of the network that joins all others.
    """
    rows = []
    for chip in catalogue():
        kinship = (
            shipped().kinship(chip, units_of(chip, auto_dtype_on(chip))) if chip.tflops else None
        )
        rows.append(
            {"name": chip.name}
            | {f"{name}_tflops": chip.tflops.get(name) for name in NUMBER_FORMATS}
            | {"memory_gb": chip.memory_gb, "bandwidth_gbs": chip.bandwidth_gbs}
            | {"devices_per_chip": chip.devices_per_chip, "estimates_from": kinship}
            | {name: getattr(chip, name) for name in CONNECTIONS}
            | {"note": chip.note, "sources": "; ".join(chip.sources)}
        )
    return pd.DataFrame(rows)
