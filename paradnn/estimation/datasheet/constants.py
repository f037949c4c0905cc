"""The fitted constants, and those that a chip borrows from its relatives.

`benchmarks/fit_estimates.py` writes `fitted.json`.
"""

import json
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from paradnn.arrays import Floats
from paradnn.hardware.catalogue import Chip

FILE = Path(__file__).with_name("fitted.json")
# How readily a difference between two fits is put down to each trait. A larger weight is readier.
_TRAIT_WEIGHTS = {"units": 3.0, "board": 0.5, "architecture": 0.05, "chip": 0.05}
RIDGE = 0.25

Constants = dict[str, float]
_NO_OVERLAP = {"link_overlap": 1.0, "straggling": 0.0}


class Software(StrEnum):
    """What runs a step: our own program, or a stack that was tuned for one job."""

    OURS = "ours"
    TRAINING = "training"
    SERVING = "serving"


class Stack(NamedTuple):
    """How tuned software differs from the sum of its kernels, on one kind of device."""

    constants: Constants
    # The chips on which its estimates have been held against timings.
    chips: list[str]


class Fit(NamedTuple):
    """The constants that one chip's timings gave for one kind of its units.

    Those are `vector`, `matrix`, `8-bit`, and `int8-weights` for matrix units on widened weights.
    """

    backend: str
    traits: dict[str, str]
    constants: Constants

    @classmethod
    def of(cls, chip: Chip, units: str, constants: Constants) -> "Fit":
        traits = {"units": units, "board": chip.board, "architecture": chip.architecture}
        return cls(chip.backend, traits | {"chip": chip.name}, constants)


@dataclass(frozen=True)
class Fitted:
    fits: list[Fit]
    # By software, and then by backend.
    stacks: dict[str, dict[str, Stack]] = field(default_factory=dict)
    # Half the width of a 90% interval, in logs: by software, and what borrowing constants adds.
    margins: Constants = field(default_factory=dict)
    _known: dict[tuple[str, ...], Constants] = field(default_factory=dict, init=False)

    def constants(self, chip: Chip, units: str) -> Constants:
        """The chip's own where it has them. The others are borrowed."""
        wanted = Fit.of(chip, units, {})
        if (key := tuple(wanted.traits.values())) not in self._known:
            names = dict.fromkeys(name for fit in self.fits for name in fit.constants)
            self._known[key] = {name: self._constant(wanted, name) for name in names}
        return self._known[key]

    def _constant(self, wanted: Fit, name: str) -> float:
        """A ridge regression of its logarithm on the traits of the fits that have it."""
        having = [fit for fit in self.fits if name in fit.constants]
        alike = [fit for fit in having if fit.backend == wanted.backend]
        relatives = alike or [fit for fit in having if fit.backend == "gpu"] or having
        if own := [fit for fit in relatives if fit.traits == wanted.traits]:
            return own[0].constants[name]
        logs = np.log([fit.constants[name] for fit in relatives])
        likeness = _likeness([*relatives, wanted])
        among = likeness[:-1, :-1] + RIDGE * np.eye(len(logs))
        found = logs.mean() + likeness[-1, :-1] @ np.linalg.solve(among, logs - logs.mean())
        return float(np.exp(np.clip(found, logs.min(), logs.max())))

    def stack(self, chip: Chip, software: Software) -> Constants:
        """Our own step has no factors, but is taken to use its links as training stacks do."""
        training = self.stacks.get(Software.TRAINING, {}).get(chip.backend)
        found = training.constants if training else _NO_OVERLAP
        links = {name: found[name] for name in _NO_OVERLAP}
        by_backend = self.stacks.get(software, {})
        if own := by_backend.get(chip.backend):
            return links | own.constants
        # A server's time on the host is much the same on any device. Its kernels are not.
        borrowed = by_backend["gpu"].constants if by_backend else {}
        return links | {name: each for name, each in borrowed.items() if "factor" not in name}

    def kinship(self, chip: Chip, units: str) -> str:
        """`own` if the chip's matmuls were timed, `relative` if those of its make were."""
        timed = [fit for fit in self.fits if "rate_share" in fit.constants]
        if any(fit.traits == Fit.of(chip, units, {}).traits for fit in timed):
            return "own"
        makes = {fit.traits["chip"].split()[0] for fit in timed}
        return "relative" if chip.name.split()[0] in makes else "distant"

    def margin(self, chip: Chip, units: str, software: Software) -> float:
        """Each step away from the timings adds the error of a GPU that is left out of them."""
        distance = ("own", "relative", "distant").index(self.kinship(chip, units))
        if software != Software.OURS:
            is_timed = any(chip.name in each.chips for each in self.stacks[software].values())
            distance = 0 if is_timed else max(distance, 1)
        return float(np.hypot(self.margins[software], distance * self.margins["borrowing"]))


def _likeness(fits: list[Fit]) -> Floats:
    """For each two of them, the sum of the weights of the traits that they share."""
    traits = np.array([[fit.traits[name] for name in _TRAIT_WEIGHTS] for fit in fits])
    return np.asarray((traits[:, None] == traits) @ np.array(list(_TRAIT_WEIGHTS.values())))


@cache
def shipped() -> Fitted:
    stored: dict[str, Any] = json.loads(FILE.read_text(encoding="utf-8"))
    stacks = {
        software: {backend: Stack(**stack) for backend, stack in by_backend.items()}
        for software, by_backend in stored["stacks"].items()
    }
    return Fitted([Fit(**fit) for fit in stored["fits"]], stacks, stored["margins"])
