"""The marks that stand beside a figure, and the note behind each."""

from collections.abc import Iterable
from typing import NamedTuple

import pandas as pd

from paradnn.comparison.trust import Caveat
from paradnn.store.platforms import Platform
from paradnn.table.axes import finished
from paradnn.table.noise import ASSUMED_NOISE_FLOOR, noise_floor
from paradnn.table.warnings import was_waiting
from paradnn.text.caveats import import_note
from paradnn.text.wording import noise_in_words
from paradnn.units import counted


class Mark(NamedTuple):
    label: str
    note: str


_NOISY = Mark(
    "noisy",
    "Repeated timings on {name} can vary by {floor}, so smaller differences mean nothing.",
)
_MARKS = {
    Caveat.HELD_BACK: Mark(
        "held back",
        "{name} was far from busy on {waiting} of {variants}. It was probably waiting for its "
        "input or its host, so these figures understate the chip.",
    ),
    Caveat.SHARED_DEVICE: Mark(
        "shared", "Another process used {name} while it was timed, which slowed it."
    ),
    Caveat.VIRTUAL: Mark(
        "virtual", "The devices of {name} shared one CPU, so its times are no scaling results."
    ),
    Caveat.VERY_NOISY: _NOISY,
    Caveat.SLOW_CHIP: Mark(
        "slow chip",
        "{name} was slower than a reference run on the same kind of chip, so these figures may "
        "understate that chip.",
    ),
    Caveat.UNFINISHED: Mark(
        "unfinished", "{name} lacks the larger batches of some workloads, so it may be faster."
    ),
    Caveat.NOT_FINITE: Mark(
        "overflowed", "Some models' values overflowed on {name}, which can change their speed."
    ),
    Caveat.THROTTLED: Mark(
        "throttled", "{name} held its clock down for power or heat. Check its cooling."
    ),
    Caveat.NOISY: _NOISY,
    Caveat.IMPORTED: Mark("imported", "{import_note}"),
    Caveat.OLD_METHOD: Mark(
        "outdated", "An earlier paradnn timed {name}, and its steps were not quite today's."
    ),
    Caveat.NOISE_UNKNOWN: Mark(
        "short run",
        "The run on {name} was too short to measure its noise, so "
        f"±{ASSUMED_NOISE_FLOOR:.0%} is assumed.",
    ),
    Caveat.SMALL_MODELS: Mark(
        "small models", "The budget of {name} left out its slowest variants, which are the largest."
    ),
}


def marks_of(platform: Platform, rows: pd.DataFrame, caveats: Iterable[Caveat]) -> list[Mark]:
    """`rows` are those that the caveats were found in."""
    done = finished(rows)
    facts = {
        "name": platform.name,
        "floor": noise_in_words(noise_floor(platform) or 0),
        "waiting": f"{was_waiting(done).sum():,}",
        "variants": counted(len(done), "variant"),
        "import_note": import_note(platform),
    }
    return [Mark(_MARKS[each].label, _MARKS[each].note.format(**facts)) for each in caveats]
