"""Published peak rates, and the choice of the peak that utilisation is measured against."""

import itertools
import math
import re
import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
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
    # For estimates. `board` is `hbm`, `gddr` or `low-power`: such cards hold their rates alike.
    architecture: str
    board: str
    # Streaming multiprocessors, compute units or matrix units.
    cores: int
    # What it can send to the other chips of its host.
    link_gbs: float
    # What people call it, where that would otherwise fit several chips.
    short_name: str = ""
    note: str = ""

    @property
    def backend(self) -> str:
        return {"TPU": "tpu", "CPU": "cpu"}.get(self.architecture, "gpu")

    @property
    def bytes_per_second(self) -> float:
        """Of one JAX device."""
        return self.bandwidth_gbs * GIGA / self.devices_per_chip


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


def _words(name: str) -> list[str]:
    """The socket's generation is left out, since no chip comes in two."""
    return re.findall(r"[a-z0-9]+", re.sub(r"sxm\d\b", "sxm", name.lower()))


def _with_memory_named(chip: Chip, words: list[str]) -> Chip:
    """One entry stands for boards that differ only in their memory, as the V100's do."""
    named = re.search(r"(?<!\d)(\d\d)gb", " ".join(words))
    if named is None or int(named[1]) <= chip.memory_gb:
        return chip
    return replace(chip, name=f"{chip.name} {named[1]}GB", memory_gb=int(named[1]))


def chips_called(name: str) -> list[Chip]:
    """The chips with known rates that a name as people type it could mean."""
    rated, words = [chip for chip in catalogue() if chip.tflops], _words(name)
    if words == ["all"]:
        return rated
    if exact := [c for c in rated if c == chip_named(name) or words == _words(c.short_name) != []]:
        return [_with_memory_named(chip, words) for chip in exact]

    def fits(full_name: str) -> bool:
        own = _words(full_name)
        # Spaces may be left out, as in rtx4090.
        joined = {"".join(own[a:b]) for a, b in itertools.combinations(range(len(own) + 1), 2)}
        return bool(words) and set(words) <= joined

    return [_with_memory_named(c, words) for c in rated if any(map(fits, (c.name, *c.kinds)))]


def ambiguous_name(flag: str, name: str, matches: Iterable[Chip]) -> InputError:
    listed = ", ".join(chip.name for chip in matches)
    return InputError(f"{flag}: {name!r} could be any of {listed}. Name one of them.")


def find_chips(names: Iterable[str], flag: str = "--on") -> list[Chip]:
    """Each name is one chip, or `all`."""
    found = []
    for name in names:
        matches = chips_called(name)
        if not matches:
            known = [chip.name for chip in chips_called("all")]
            raise InputError(f"{flag}: unknown chip {name!r}. {suggest(name, ['all', *known])}")
        if len(matches) > 1 and _words(name) != ["all"]:
            raise ambiguous_name(flag, name, matches)
        found += [chip for chip in matches if chip not in found]
    return found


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
