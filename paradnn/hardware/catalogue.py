"""Published peak rates, and the choice of the peak that utilisation is measured against."""

import math
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Literal, NamedTuple

from paradnn.errors import InputError, one_each, suggest
from paradnn.number_formats import NUMBER_FORMATS, SPELLINGS

TERA, GIGA = 1e12, 1e9
# The share of a GPU's memory that a worker takes. JAX's own default is 75%. The rest here is for
# cuDNN, cuBLAS and the compiled kernels.
GPU_MEMORY_FRACTION = 0.9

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
    # What it can send to the chips that it is linked to.
    link_gbs: float
    host_chips: int = 8
    # How many chips those links can join, where that is more than one host's, as in a TPU's slice.
    linked_chips: int | None = None
    # Its share of its host's network, which reaches all others. The default is 100 Gb/s among 8.
    network_gbs: float = 1.56
    # NVIDIA's compute capability.
    capability: float | None = None
    # The side of a TPU's matrix unit.
    matrix_side: int = 128
    # One host's worth of a TPU, as its compiler names it.
    topology: str | None = None
    # What programs see of the memory, where error correction or the runtime takes a part.
    usable_gib: float | None = None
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

    @property
    def vector_rate(self) -> float:
        """One device's FLOP/s without its matrix units. On a TPU, about a fiftieth of theirs."""
        tflops = self.tflops.get("float32") or max(self.tflops.values(), default=math.nan) / 50
        return tflops * TERA / self.devices_per_chip

    @property
    def host_devices(self) -> int:
        """What `devices = "all"` finds in a runtime: those of a TPU's host, or of one chip."""
        sides = self.topology.partition(":")[2].split("x") if self.topology else []
        return math.prod(map(int, sides)) * self.devices_per_chip

    @property
    def linked_devices(self) -> int:
        return (self.linked_chips or self.host_chips) * self.devices_per_chip

    @property
    def step_bytes(self) -> int:
        """The memory that one JAX device offers a step. Memory is sold in units of 2**30 bytes."""
        share = GPU_MEMORY_FRACTION if self.backend == "gpu" else 1
        return int(share * (self.usable_gib or self.memory_gb) * 2**30 / self.devices_per_chip)


@cache
def catalogue() -> tuple[Chip, ...]:
    text = Path(__file__).with_name("catalogue.toml").read_text(encoding="utf-8")
    return tuple(Chip(**entry) for entry in tomllib.loads(text)["chip"])


def chip_of_kind(device_kind: str | None) -> Chip | None:
    """The chip with exactly this `device_kind`: `NVIDIA L4` is a prefix of `NVIDIA L40S`."""
    return next((chip for chip in catalogue() if device_kind in chip.kinds), None)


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
        pairs = []
        for given, rate in (tflops or {}).items():
            name = SPELLINGS.get(given.lower(), given.lower())
            if name not in NUMBER_FORMATS:
                remedy = suggest(name, NUMBER_FORMATS)
                raise InputError(f"--peak-tflops: unknown arithmetic {given!r}. {remedy}")
            pairs.append((name, rate))
        rates = one_each(pairs, "--peak-tflops")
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
