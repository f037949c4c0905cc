"""What qualifies a platform's figures, and how far they can be trusted."""

from collections.abc import Collection
from enum import Enum, StrEnum, auto

import pandas as pd

from paradnn.comparison import score
from paradnn.comparison.placement import Health
from paradnn.comparison.verdict import is_most
from paradnn.store.platforms import Platform
from paradnn.store.records import TIMING_METHOD
from paradnn.table.axes import finished, without_skipped
from paradnn.table.noise import MOST_NOISE, NOISY_FLOOR, measured_noise_floor, noise_floor
from paradnn.table.warnings import SHARED_DEVICE, WarningName, is_virtual, warned, was_waiting

# A warning qualifies the whole platform once it is on this share of its variants.
NOTABLE_SHARE = 0.2


class Caveat(Enum):
    """The most serious first."""

    HELD_BACK = auto()
    SHARED_DEVICE = auto()
    VIRTUAL = auto()
    VERY_NOISY = auto()
    SLOW_CHIP = auto()
    UNFINISHED = auto()
    NOT_FINITE = auto()
    THROTTLED = auto()
    NOISY = auto()
    IMPORTED = auto()
    OLD_METHOD = auto()
    NOISE_UNKNOWN = auto()
    SMALL_MODELS = auto()


class Trust(StrEnum):
    HIGH = "high"
    MEDIUM = "medium"
    LOW = "low"


# With one of these, a figure can be off by a factor.
_SERIOUS = {Caveat.HELD_BACK, Caveat.SHARED_DEVICE, Caveat.VIRTUAL, Caveat.VERY_NOISY}


def trust_in(caveats: Collection[Caveat]) -> Trust:
    if _SERIOUS.intersection(caveats):
        return Trust.LOW
    return Trust.MEDIUM if caveats else Trust.HIGH


def caveats_of(
    platform: Platform, rows: pd.DataFrame, best: pd.DataFrame, health: Collection[Health] = ()
) -> list[Caveat]:
    """`rows` are behind its figure, and `best` are its best rungs, if it set out to get a score."""
    counted = best if len(best) else finished(rows)
    if counted.empty:
        return []

    def is_common(*names: WarningName) -> bool:
        return bool(warned(counted["warnings"], *names).mean() > NOTABLE_SHARE)

    floor, is_imported = noise_floor(platform) or 0, bool(platform.header.imported_from)
    applies = {
        Caveat.HELD_BACK: is_most(was_waiting(counted)),
        Caveat.SHARED_DEVICE: is_common(*SHARED_DEVICE),
        Caveat.VIRTUAL: is_most(is_virtual(counted)),
        Caveat.VERY_NOISY: floor > MOST_NOISE,
        Caveat.SLOW_CHIP: any(each.is_faulty for each in health),
        Caveat.UNFINISHED: len(best) > 0 and len(score.climbed(best)) < len(best),
        Caveat.NOT_FINITE: is_common(WarningName.NON_FINITE),
        Caveat.THROTTLED: is_common(WarningName.THROTTLED),
        Caveat.NOISY: NOISY_FLOOR < floor <= MOST_NOISE,
        Caveat.IMPORTED: is_imported,
        Caveat.OLD_METHOD: not is_imported and platform.header.timing_method != TIMING_METHOD,
        Caveat.NOISE_UNKNOWN: not is_imported and measured_noise_floor(platform) is None,
        Caveat.SMALL_MODELS: best.empty and len(without_skipped(rows)) < len(rows),
    }
    return [caveat for caveat, holds in applies.items() if holds]
