"""Where a platform stands among the reference runs, and whether its chip is healthy."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import pandas as pd

from paradnn.comparison import score
from paradnn.comparison.sides import Side
from paradnn.comparison.verdict import Basis, Speedup, judge, noise_between, on_variants
from paradnn.hardware.chip_names import chip_called
from paradnn.resources import reference_runs
from paradnn.spec.axes import PLATFORM_AXES
from paradnn.store.platforms import Platform, group_by_platform
from paradnn.store.reader import ResultsFile, read_folder
from paradnn.store.records import Header
from paradnn.table.axes import as_text, finished
from paradnn.table.noise import noise_floor
from paradnn.table.rows import to_table
from paradnn.table.warnings import is_virtual

# Two sound machines with one kind of chip differ by up to this factor, noise aside.
HEALTHY_WITHIN = 1.2


@dataclass(frozen=True)
class Standing:
    """A platform's speedup over that of a reference run."""

    reference: Platform
    speedup: Speedup


@dataclass(frozen=True)
class Health:
    """A platform's figures as multiples of those of a reference run on the same chip."""

    reference: Platform
    # On the variants that both ran in the same dtype and on as many devices.
    steps: Speedup | None
    # For the fastest number format that both measured, if there is one.
    matmul_rates: dict[str, float]
    bandwidth: float | None
    # A ratio below this is a fault.
    least: float

    @property
    def ratios(self) -> list[float]:
        ratios = [self.steps and self.steps.ratio, *self.matmul_rates.values(), self.bandwidth]
        return [ratio for ratio in ratios if ratio]


@dataclass(frozen=True)
class Placement:
    platform: Platform
    standings: list[Standing]
    health: list[Health]


@cache
def _reference_files() -> list[ResultsFile]:
    return [file for folder in reference_runs().values() for file in read_folder(folder, [])]


def is_reference(platform: Platform) -> bool:
    shipped = {file.header.origin for file in _reference_files()}
    return all(header.origin in shipped for header in platform.headers)


def place(platform: Platform, table: pd.DataFrame, beside: Sequence[Platform] = ()) -> Placement:
    """`table` has the platform's rows. The platform itself and those `beside` it are left out."""
    own = {header.origin for each in (platform, *beside) for header in each.headers}
    files = [file for file in _reference_files() if file.header.origin not in own]
    known = {record.variant_id for file in files for record in file.records} | score.rung_ids()
    ours = Side(platform.name, table[table["variant_id"].isin(known) & ~is_virtual(table)])
    ids = set(ours.ids)
    wanted = ids | score.rung_ids() if ids & score.rung_ids() else ids
    standings, health = [], []
    for name in dict.fromkeys(file.header.platform for file in files):
        # Each run is judged on its own, as `compare` would. The best evidence stands for them all.
        runs = dict.fromkeys(file.run for file in files if file.header.platform == name)
        candidates = [
            _beside(ours, reference.only(key for key in reference.records if key[0] in wanted))
            for run in runs
            for reference in group_by_platform(file for file in files if file.run == run)
            if reference.name == name
        ]
        reference, theirs, speedup = max(candidates, key=_evidence)
        if speedup:
            standings.append(Standing(reference, speedup))
        if _is_same_chip(platform.header, reference.header):
            health.append(_health(platform, ours, reference, theirs))
    standings.sort(key=lambda each: (not each.speedup.is_conclusive, -each.speedup.ratio))
    return Placement(platform, standings, [each for each in health if each.ratios])


def _beside(ours: Side, reference: Platform) -> tuple[Platform, Side, Speedup | None]:
    theirs = Side(reference.name, to_table([reference]))
    speedup = judge(theirs, ours) or on_variants(_fastest(theirs), _fastest(ours), PLATFORM_AXES)
    return reference, theirs, speedup


def _evidence(candidate: tuple[Platform, Side, Speedup | None]) -> tuple[bool, bool, int, str]:
    reference, _, speedup = candidate
    if speedup is None:
        return False, False, 0, reference.header.created
    is_by_score = speedup.is_conclusive and speedup.basis == Basis.WORKLOADS
    return is_by_score, speedup.is_conclusive, speedup.count, reference.header.created


def _fastest(side: Side) -> Side:
    """Each variant once, in its fastest dtype and device count."""
    done = finished(side.table).sort_values("step_seconds")
    return Side(side.name, done.drop_duplicates("variant_id"))


def _is_same_chip(here: Header, there: Header) -> bool:
    if chip := chip_called(here.device.kind):
        return chip == chip_called(there.device.kind)
    return here.device.kind is not None and here.hardware_facts() == there.hardware_facts()


def _health(platform: Platform, ours: Side, reference: Platform, theirs: Side) -> Health:
    def setups(side: Side) -> pd.Series:
        return (
            side.table["variant_id"] + as_text(side.table["dtype"]) + as_text(side.table["devices"])
        )

    here, there = (
        Side(side.name, side.table[setups(side).isin(setups(opposite))])
        for side, opposite in ((ours, theirs), (theirs, ours))
    )
    rates, known = (side.newest_run.matmul_ceilings() for side in (platform, reference))
    fastest = sorted(sorted(rates.keys() & known.keys()), key=known.__getitem__)[-1:]
    bandwidth = None
    own, usual = (side.newest_run.bandwidth_ceiling() for side in (platform, reference))
    if own and usual:
        bandwidth = own / usual
    noise = noise_between(*(noise_floor(side) or math.nan for side in (platform, reference)))
    return Health(
        reference,
        steps=on_variants(there, here),
        matmul_rates={name: rates[name] / known[name] for name in fastest},
        bandwidth=bandwidth,
        least=math.exp(-math.hypot(math.log(HEALTHY_WITHIN), noise)),
    )
