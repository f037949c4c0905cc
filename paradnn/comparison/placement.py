"""Where a platform stands among the reference runs and other chips, and whether it is healthy."""

import math
from dataclasses import dataclass
from functools import cache

import pandas as pd

from paradnn.comparison import score
from paradnn.comparison.estimated import EstimatedSpeed, estimate_speeds
from paradnn.comparison.sides import Side
from paradnn.comparison.verdict import Basis, Speedup, judge, noise_between, on_variants
from paradnn.hardware.chip_names import chip_called, find_chips
from paradnn.resources import reference_runs
from paradnn.spec.axes import PLATFORM_AXES
from paradnn.store.platforms import Platform, group_by_platform
from paradnn.store.reader import ResultsFile, read_folder
from paradnn.store.records import TIMING_METHOD, Header
from paradnn.table.axes import as_text, finished
from paradnn.table.noise import noise_floor
from paradnn.table.rows import to_table
from paradnn.table.warnings import is_virtual, was_waiting

# Two sound machines with one kind of chip differ by up to this factor, noise aside.
HEALTHY_WITHIN = 1.2
# Every platform is set beside estimates of these, which Colab rents.
USUAL_CHIPS = ("T4", "A100 SXM4 40GB", "H100", "v5e")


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

    @property
    def is_faulty(self) -> bool:
        return min(self.ratios) < self.least

    @property
    def is_sound(self) -> bool:
        """Noise can leave it open. So does a reference that other software made."""
        return min(self.ratios) >= 1 / HEALTHY_WITHIN and not self.reference.header.imported_from


@dataclass(frozen=True)
class Placement:
    """The `standings` are all conclusive, and the fastest reference comes first."""

    standings: list[Standing]
    health: list[Health]
    estimates: list[EstimatedSpeed]


@cache
def _reference_files() -> list[ResultsFile]:
    """Without those of an earlier timing method, whose steps were not today's."""
    files = (file for folder in reference_runs().values() for file in read_folder(folder, []))
    return [f for f in files if f.header.imported_from or f.header.timing_method == TIMING_METHOD]


def place(platform: Platform, table: pd.DataFrame) -> Placement:
    """`table` has the platform's rows."""
    table = _while_busy(platform, table)
    standings, health = _beside_references(platform, table, _reference_files())
    measured = [platform, *(each.reference for each in standings)]
    seen = [chip_called(each.header.device.kind) for each in measured]
    chips = [chip for chip in find_chips(USUAL_CHIPS) if chip not in seen]
    return Placement(standings, health, estimate_speeds(platform, table, chips))


def health_of(platform: Platform, table: pd.DataFrame) -> list[Health]:
    """That part of its placement alone, which is far quicker to find."""
    files = [file for file in _reference_files() if _is_same_chip(platform.header, file.header)]
    return _beside_references(platform, _while_busy(platform, table), files)[1] if files else []


def _beside_references(
    platform: Platform, table: pd.DataFrame, files: list[ResultsFile]
) -> tuple[list[Standing], list[Health]]:
    """A reference run is not set beside itself."""
    own = {header.origin for header in platform.headers}
    files = [file for file in files if file.header.origin not in own]
    known = {record.variant_id for file in files for record in file.records} | score.rung_ids()
    ours = Side(platform.name, table[table["variant_id"].isin(known)])
    ids = set(ours.ids)
    wanted = ids | score.rung_ids() if ids & score.rung_ids() else ids
    standings, health = [], []
    for name in dict.fromkeys(file.header.platform for file in files):
        # Each run is judged on its own, as `compare` would. The best evidence stands for them all.
        runs = dict.fromkeys(file.run for file in files if file.header.platform == name)
        references = [
            reference.only(key for key in reference.records if key[0] in wanted)
            for run in runs
            for reference in group_by_platform(file for file in files if file.run == run)
            if reference.name == name
        ]
        sharing = [each for each in references if each.records] or references[:1]
        reference, theirs, speedup = max((_beside(ours, each) for each in sharing), key=_evidence)
        if speedup and speedup.is_conclusive:
            standings.append(Standing(reference, speedup))
        if _is_same_chip(platform.header, reference.header):
            health.append(_health(platform, ours, reference, theirs))
    standings.sort(key=lambda each: each.speedup.ratio)
    return standings, [each for each in health if each.ratios]


def _while_busy(platform: Platform, table: pd.DataFrame) -> pd.DataFrame:
    """A step that waited for its input says nothing of its chip. A climb gets past such steps."""
    table = table[~is_virtual(table)]
    return table if platform.header.has_ladders else table[~was_waiting(table)]


def _beside(ours: Side, reference: Platform) -> tuple[Platform, Side, Speedup | None]:
    theirs = Side(reference.name, _while_busy(reference, to_table([reference])))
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
    steps = on_variants(there, here)
    return Health(
        reference,
        steps=steps if steps and steps.is_conclusive else None,
        matmul_rates={name: rates[name] / known[name] for name in fastest},
        bandwidth=bandwidth,
        least=math.exp(-math.hypot(math.log(HEALTHY_WITHIN), noise)),
    )
