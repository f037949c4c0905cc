"""Published peak rates, and the choice of the peak that utilisation is measured against."""

import math
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Literal, NamedTuple

from paradnn.errors import InputError, suggest
from paradnn.number_formats import NUMBER_FORMATS, SPELLINGS

TERA, GIGA = 1e12, 1e9

PeakSource = Literal["user", "catalogue", "measured"]


@dataclass(frozen=True)
class Chip:
    """One entry of the catalogue. Its figures are per chip, not per JAX device."""

    name: str
    kinds: list[str]
    devices_per_chip: int
    tflops: dict[str, float]
    memory_gb: float
    bandwidth_gbs: float
    sources: list[str]
    note: str = ""

    @property
    def backend(self) -> str:
        return "tpu" if self.name.startswith("TPU") else "gpu"


@cache
def catalogue() -> tuple[Chip, ...]:
    text = Path(__file__).with_name("catalogue.toml").read_text(encoding="utf-8")
    return tuple(Chip(**entry) for entry in tomllib.loads(text)["chip"])


def chip_of_kind(device_kind: str | None) -> Chip | None:
    """The chip with exactly this `device_kind`: `NVIDIA L4` is a prefix of `NVIDIA L40S`."""
    return next((chip for chip in catalogue() if device_kind in chip.kinds), None)


def chip_named(name: str | None) -> Chip | None:
    """The chip with this name or `device_kind`, in any letter case."""
    wanted = " ".join(str(name).lower().split())
    return next((c for c in catalogue() if wanted in map(str.lower, (c.name, *c.kinds))), None)


class Peak(NamedTuple):
    """A rate of one JAX device, and where it comes from."""

    value: float
    source: PeakSource


@dataclass(frozen=True)
class UserPeaks:
    """The user's figures per chip, which come before the catalogue's."""

    tflops: Mapping[str, float] = field(default_factory=dict)
    bandwidth_gbs: float | None = None

    @classmethod
    def checked(cls, tflops: Mapping[str, float] | None, gbs: float | None) -> "UserPeaks":
        rates = {}
        for given, rate in (tflops or {}).items():
            name = SPELLINGS.get(given.lower(), given.lower())
            if name not in NUMBER_FORMATS:
                remedy = suggest(name, NUMBER_FORMATS)
                raise InputError(f"--peak-tflops: unknown arithmetic {given!r}. {remedy}")
            rates[name] = rate
        for flag, values in (("--peak-tflops", rates.values()), ("--peak-gbs", [gbs])):
            for value in values:
                if value is not None and not 0 < value < math.inf:
                    raise InputError(f"{flag}: the rate must be a positive number, not {value}.")
        return cls(rates, gbs)

    def per_device(self, chip: Chip | None) -> dict[str, float]:
        """The FLOP/s of one JAX device, by arithmetic."""
        unit = TERA / (chip.devices_per_chip if chip else 1)
        return {arithmetic: rate * unit for arithmetic, rate in self.tflops.items()}


def compute_peak(chip: Chip | None, arithmetic: str | None, user: UserPeaks) -> Peak | None:
    """FLOP/s of one device in `arithmetic`, or None where nobody knows."""
    if arithmetic is None:
        return None
    listed = chip.tflops.get(arithmetic) if chip else None
    return _first_known(chip, TERA, user.tflops.get(arithmetic), listed, None)


def bandwidth_peak(
    chip: Chip | None, user: UserPeaks, measured: float | None = None
) -> Peak | None:
    """Bytes per second between one device and its memory."""
    listed = chip.bandwidth_gbs if chip else None
    return _first_known(chip, GIGA, user.bandwidth_gbs, listed, measured)


def _first_known(
    chip: Chip | None, unit: float, user: float | None, listed: float | None, measured: float | None
) -> Peak | None:
    per_device = unit / (chip.devices_per_chip if chip else 1)
    if user:
        return Peak(user * per_device, "user")
    if listed:
        return Peak(listed * per_device, "catalogue")
    return Peak(measured, "measured") if measured else None
