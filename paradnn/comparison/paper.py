"""Retesting the findings of Wang, Wei and Brooks (MLSys 2020) on whatever runs there are.

A finding is made of claims, and a claim is one controlled comparison. Each finding is tested on
every platform, or every set of platforms, that it is about.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from packaging.version import InvalidVersion, Version

from paradnn.arrays import Floats
from paradnn.comparison import effects
from paradnn.comparison.effects import Effect, Outcome, Pairs, along, per_flop, twins
from paradnn.comparison.verdict import FEWEST_SHARED, Verdict
from paradnn.hardware.chip_names import chip_called
from paradnn.number_formats import HALF_DTYPES
from paradnn.store.platforms import Platform
from paradnn.table.axes import commonest, finished, geometric_mean, numbers
from paradnn.table.warnings import is_virtual, was_waiting

WIDTHS = {"fc": "nodes", "cnn": "filters", "rnn": "embedding_size"}
DEPTHS = {"fc": "layers", "cnn": "blocks", "rnn": "layers"}
# "Much of its step" is a fifth of it.
LEAST_FEEDING_COST = 1.25
# Depth is usually multiplied by eight or more. As much width or batch gives several times this.
MOST_DEPTH_EFFECT = 1.5
# "Many models" are this share of them.
MANY = 0.2
# So many platforms of one kind are set against each other kind.
MOST_RIVALS = 3


class Claim(Enum):
    BATCH = auto()
    WIDTH = auto()
    DEPTH = auto()
    DEPTH_WHEN_BUSY = auto()
    CNN_OVER_FC = auto()
    CNN_OVER_RNN = auto()
    MEMORY = auto()
    MEMORY_OF_CNNS = auto()
    FEED = auto()
    PRECISION = auto()
    CHIPS_LOSE = auto()
    FC_LOSES_MORE = auto()
    SMALL_BATCH_LOSES_MORE = auto()
    TPU_GAINS_WITH_BATCH = auto()
    GPU_GAINS_WITH_WIDTH = auto()
    TPU_LEADS = auto()
    TPU_GAINS_WITH_SIZE = auto()
    FITS_ONLY_CPU = auto()
    GPU_FITS_MORE = auto()
    NEWER_IS_FASTER = auto()


class Doubt(Enum):
    """Why an effect that looks right does not show its claim."""

    FEW_ARE_MEMORY_BOUND = auto()
    NO_AXIS_MATTERS = auto()


class Evidence(NamedTuple):
    """It has an effect, or else the `counts` of the models for and against the claim."""

    claim: Claim
    outcome: Outcome
    effect: Effect | None = None
    counts: tuple[int, int] | None = None
    # A claim that only adds detail can refute its finding, but the finding need not wait for it.
    is_detail: bool = False
    doubt: Doubt | None = None
    # The TPU's speed over the GPU's: on all pairs, or at the far end of the axis that is varied.
    tpu_lead: float | None = None


@dataclass(frozen=True, eq=False)
class Subject:
    """A platform, with its rows of the paper's families in training."""

    platform: Platform
    tried: pd.DataFrame

    @cached_property
    def backend(self) -> str | None:
        device = self.platform.header.device
        chip = chip_called(device.kind)
        return device.backend or (chip.backend if chip else None)

    @cached_property
    def done(self) -> pd.DataFrame:
        return finished(self.tried[~is_virtual(self.tried)])

    @cached_property
    def usual(self) -> pd.DataFrame:
        """With the batch on the device, and in the commonest dtype and number of devices."""
        rows = self.done[self.done["feed"] == "device"]
        setups = rows["dtype"].astype(str) + " " + rows["devices"].astype(str)
        return rows[setups == commonest(setups)]

    @property
    def chips(self) -> float:
        """In its usual rows. It is NaN if that is unknown."""
        return float(next(iter(numbers(self.usual["chips"])), math.nan))

    def of(self, family: str) -> pd.DataFrame:
        return self.usual[self.usual["family"] == family]


class Test(NamedTuple):
    """One finding on one platform, or on one set of them."""

    platforms: tuple[Platform, ...]
    chips: tuple[float, ...]
    evidence: tuple[Evidence, ...]
    # A CPU is put through the findings about accelerators too, but cannot settle them.
    counts_for_the_finding: bool = True

    @property
    def outcome(self) -> Outcome:
        if any(each.outcome == Outcome.DOES_NOT_HOLD for each in self.evidence):
            return Outcome.DOES_NOT_HOLD
        main = {each.outcome for each in self.evidence if not each.is_detail}
        return Outcome.HOLDS if main == {Outcome.HOLDS} else Outcome.INCONCLUSIVE


class Finding(NamedTuple):
    name: str
    tests: tuple[Test, ...]

    @property
    def outcome(self) -> Outcome:
        """One platform on which it fails is enough to refute it."""
        outcomes = {test.outcome for test in self.tests if test.counts_for_the_finding}
        order = Outcome.DOES_NOT_HOLD, Outcome.HOLDS, Outcome.INCONCLUSIVE
        return next((each for each in order if each in outcomes), Outcome.NOT_TESTED)


def _claim(
    claim: Claim, pairs: Pairs, least: float = effects.LEAST_EFFECT, is_detail: bool = False
) -> Evidence:
    effect = Effect.of(pairs)
    outcome = effect.is_at_least(least) if effect else Outcome.NOT_TESTED
    return Evidence(claim, outcome, effect, is_detail=is_detail)


def _along_own(subject: Subject, axes: dict[str, str]) -> Pairs:
    return effects.joined(*(along(per_flop(subject.of(name)), axes[name]) for name in axes))


def _batch_and_width(subject: Subject) -> Iterator[Evidence]:
    yield _claim(Claim.BATCH, along(per_flop(subject.usual), "batch_size"))
    yield _claim(Claim.WIDTH, _along_own(subject, WIDTHS))


def _depth(subject: Subject) -> Iterator[Evidence]:
    shallow, deep = _along_own(subject, DEPTHS)
    if effect := Effect.of((shallow, deep)):
        found = Evidence(Claim.DEPTH, effect.is_below(MOST_DEPTH_EFFECT), effect)
        # The finding sets depth apart from the other axes. Pure noise would show no effect either.
        others = [each.effect for each in _batch_and_width(subject) if each.effect]
        is_flat = bool(others) and all(each.speedup.verdict != Verdict.FASTER for each in others)
        if is_flat and found.outcome == Outcome.HOLDS:
            found = found._replace(outcome=Outcome.INCONCLUSIVE, doubt=Doubt.NO_AXIS_MATTERS)
        yield found
        # While a device waits for something else, more layers are free. This tells if it did.
        is_busy = ~was_waiting(shallow)
        busy = None if is_busy.all() else Effect.of((shallow[is_busy], deep[is_busy]))
        if busy and found.outcome == Outcome.DOES_NOT_HOLD:
            yield Evidence(
                Claim.DEPTH_WHEN_BUSY, busy.is_below(MOST_DEPTH_EFFECT), busy, None, True
            )


def _cnn_utilisation(subject: Subject) -> Iterator[Evidence]:
    for claim, family in ((Claim.CNN_OVER_FC, "fc"), (Claim.CNN_OVER_RNN, "rnn")):
        sides = per_flop(subject.of(family)), per_flop(subject.of("cnn"))
        yield _claim(claim, effects.nearest_in_work(*sides))


def _memory_bound(subject: Subject) -> Iterator[Evidence]:
    """The models that move many bytes for their FLOPs must be those that use less of the peak."""
    rows = per_flop(subject.usual).dropna(subset=["bytes", "bound"])
    intensity = numbers(rows["flops"]) / numbers(rows["bytes"])
    is_low = intensity < (np.median(intensity) if len(rows) else 0)
    found = _claim(Claim.MEMORY, effects.nearest_in_work(rows[is_low], rows[~is_low]))
    if found.outcome == Outcome.HOLDS and (rows["bound"] == "memory").mean() < MANY:
        is_refuted = (rows["bound"] == "compute").mean() > 1 - MANY
        outcome = Outcome.DOES_NOT_HOLD if is_refuted else Outcome.INCONCLUSIVE
        found = found._replace(outcome=outcome, doubt=Doubt.FEW_ARE_MEMORY_BOUND)
    yield found
    cnns = subject.of("cnn")
    bounded = int((cnns["bound"] == "memory").sum())
    outcome = Outcome.HOLDS if bounded else Outcome.INCONCLUSIVE
    counts = (bounded, len(cnns) - bounded) if len(cnns) else None
    yield Evidence(Claim.MEMORY_OF_CNNS, outcome, counts=counts, is_detail=True)


def _input_feed(subject: Subject) -> Iterator[Evidence]:
    fed, resident = (subject.done[subject.done["feed"] == feed] for feed in ("host", "device"))
    # A fed step is also timed with its batch left on the device, and so needs no twin.
    is_paired = numbers(fed["feed_loss"]) < 1
    own = fed[is_paired]
    unfed = effects.costing(own, own["step_seconds"] * (1 - own["feed_loss"]))
    pairs = effects.joined((own, unfed), twins(fed[~is_paired], resident, "feed"))
    # The finding is about fast models, so only the half that takes in the most per second counts.
    rates = _input_values(pairs[1]) / numbers(pairs[1]["step_seconds"])
    fast = np.argsort(-rates)[: max(len(rates) // 2, FEWEST_SHARED)]
    yield _claim(Claim.FEED, (pairs[0].iloc[fast], pairs[1].iloc[fast]), LEAST_FEEDING_COST)


def _input_values(rows: pd.DataFrame) -> Floats:
    """In a batch."""
    sizes = rows.reindex(columns=["input_size", "image_size", "length"]).astype(float)
    each = sizes["input_size"].fillna(3 * sizes["image_size"] ** 2).fillna(sizes["length"])
    return numbers(each * rows["batch_size"])


def _precision(subject: Subject) -> Iterator[Evidence]:
    rows = subject.done
    narrow = rows["dtype"].isin(HALF_DTYPES) & ~rows["emulated"].fillna(False)
    yield _claim(Claim.PRECISION, twins(rows[rows["dtype"] == "float32"], rows[narrow], "dtype"))


def _communication(subject: Subject) -> Iterator[Evidence]:
    """Each chip has the same batch as the single one, so that only the exchange is added."""
    rows = subject.done[subject.done["parallelism"] == "data"].dropna(subset="devices")
    single, several = rows[rows["devices"] == 1], rows[rows["devices"] > 1]
    if several.empty:
        return
    each_chip = rows.assign(batch_size=rows["batch_size"] // rows["devices"])
    each_chip = each_chip.sort_values("devices", ascending=False)
    pairs = twins(each_chip[each_chip["devices"] > 1], single, "devices")
    if pairs[0].empty:
        # Without such pairs, the chips share one batch, and the cost is in chip-seconds.
        shared = effects.costing(several, several["step_seconds"] * several["devices"])
        pairs = twins(shared.sort_values("devices", ascending=False), single, "devices")
    yield _claim(Claim.CHIPS_LOSE, pairs)
    losses = effects.as_ratios(pairs)
    fc, cnn = (losses[losses["family"] == family] for family in ("fc", "cnn"))
    yield _claim(Claim.FC_LOSES_MORE, effects.nearest_in_work(fc, cnn), is_detail=True)
    yield _claim(Claim.SMALL_BATCH_LOSES_MORE, along(losses, "batch_size"), is_detail=True)


def _shared(family: str, leader: Subject, other: Subject) -> Pairs:
    """Their ratio is the leader's lead."""
    return twins(other.of(family), leader.of(family), "dtype", "devices")


def _growth(claim: Claim, pairs: Pairs, axis: str) -> tuple[Evidence, float | None]:
    """Whether the pairs' ratio grows along an axis, and what it is at the far end."""
    least, most = along(effects.as_ratios(pairs), axis)
    return _claim(claim, (most, least)), geometric_mean(most["step_seconds"]) if len(most) else None


def _tpu_large_batch(tpu: Subject, gpu: Subject) -> Iterator[Evidence]:
    found, lead = _growth(Claim.TPU_GAINS_WITH_BATCH, _shared("fc", tpu, gpu), "batch_size")
    yield found._replace(tpu_lead=lead)


def _gpu_large_fc(tpu: Subject, gpu: Subject) -> Iterator[Evidence]:
    found, gpu_lead = _growth(Claim.GPU_GAINS_WITH_WIDTH, _shared("fc", gpu, tpu), "nodes")
    yield found._replace(tpu_lead=gpu_lead and 1 / gpu_lead)


def _tpu_leads(family: str, tpu: Subject, gpu: Subject) -> Iterator[Evidence]:
    found = _claim(Claim.TPU_LEADS, pairs := _shared(family, tpu, gpu))
    yield found._replace(tpu_lead=found.effect.speedup.ratio if found.effect else None)
    if family == "cnn":
        yield _growth(Claim.TPU_GAINS_WITH_SIZE, pairs, "filters")[0]._replace(is_detail=True)


def _cpu_largest(tpu: Subject, gpu: Subject, cpu: Subject) -> Iterator[Evidence]:
    on_tpu, on_gpu, on_cpu = map(_fitting, (tpu, gpu, cpu))
    only_cpu = on_cpu.fit & on_gpu.too_large & on_tpu.too_large
    not_cpu = on_cpu.too_large & (on_gpu.fit | on_tpu.fit)
    yield _counted(Claim.FITS_ONLY_CPU, only_cpu, not_cpu)
    yield _counted(
        Claim.GPU_FITS_MORE, on_gpu.fit & on_tpu.too_large, on_tpu.fit & on_gpu.too_large
    )


class _Fitting(NamedTuple):
    """The ids of `fc` variants."""

    fit: set[str]
    too_large: set[str]


def _fitting(subject: Subject) -> _Fitting:
    rows = subject.tried[subject.tried["family"] == "fc"]
    # A step that compiled within the memory fits, even if it was too slow to time.
    has_room = numbers(rows["memory_bytes"]) <= numbers(rows["device_memory_bytes"])
    fit = set(
        rows["variant_id"][(rows["status"] == "ok") | (rows["status"] == "timeout") & has_room]
    )
    return _Fitting(fit, set(rows["variant_id"][rows["status"] == "oom"]) - fit)


def _counted(claim: Claim, supporting: set[str], opposing: set[str]) -> Evidence:
    """What fits is free of noise, so one model is enough."""
    lead = len(supporting) - len(opposing)
    outcome = Outcome.HOLDS if lead > 0 else Outcome.DOES_NOT_HOLD if lead else Outcome.INCONCLUSIVE
    return Evidence(claim, outcome, counts=(len(supporting), len(opposing)))


def _software(newer: Subject, older: Subject) -> Iterator[Evidence]:
    yield _claim(Claim.NEWER_IS_FASTER, twins(older.done, newer.done))


def _is_newer(newer: Subject, older: Subject) -> bool:
    """On the same hardware and timed alike, with no library older and at least one newer."""
    new, old = newer.platform.header, older.platform.header
    if not new.device.kind or not new.differences(old).keys() <= {*new.software, *old.software}:
        return False
    names = new.software.keys() & old.software.keys()
    try:
        versions = [(Version(new.software[name]), Version(old.software[name])) for name in names]
    except InvalidVersion:
        return False
    return all(a >= b for a, b in versions) and any(a > b for a, b in versions)


class Needs(Enum):
    ACCELERATOR = auto()
    SEVERAL_CHIPS = auto()
    TPU_AND_GPU = auto()
    CPU_TOO = auto()
    TWO_STACKS = auto()


FINDINGS: dict[str, tuple[Needs, Callable[..., Iterator[Evidence]]]] = {
    "batch-and-width": (Needs.ACCELERATOR, _batch_and_width),
    "depth": (Needs.ACCELERATOR, _depth),
    "cnn-utilisation": (Needs.ACCELERATOR, _cnn_utilisation),
    "memory-bound": (Needs.ACCELERATOR, _memory_bound),
    "input-feed": (Needs.ACCELERATOR, _input_feed),
    "precision": (Needs.ACCELERATOR, _precision),
    "communication": (Needs.SEVERAL_CHIPS, _communication),
    "tpu-large-batch": (Needs.TPU_AND_GPU, _tpu_large_batch),
    "gpu-large-fc": (Needs.TPU_AND_GPU, _gpu_large_fc),
    "tpu-cnn": (Needs.TPU_AND_GPU, partial(_tpu_leads, "cnn")),
    "tpu-rnn": (Needs.TPU_AND_GPU, partial(_tpu_leads, "rnn")),
    "cpu-largest": (Needs.CPU_TOO, _cpu_largest),
    "software": (Needs.TWO_STACKS, _software),
}


def retest(platforms: Sequence[Platform], table: pd.DataFrame) -> list[Finding]:
    """All of the findings, in the order of `FINDINGS`. `table` has the rows of `platforms`."""
    rows = table[table["family"].isin(WIDTHS) & (table["mode"] == "train")]
    subjects = [Subject(each, rows[rows["platform"] == each.name]) for each in platforms]
    subjects = [subject for subject in subjects if len(subject.tried)]
    return [
        Finding(name, tuple(_tests(needs, gather, subjects)))
        for name, (needs, gather) in FINDINGS.items()
    ]


def _tests(
    needs: Needs, gather: Callable[..., Iterator[Evidence]], subjects: list[Subject]
) -> Iterator[Test]:
    for group in _groups(needs, subjects):
        evidence = tuple(gather(*group))
        is_about_it = needs != Needs.ACCELERATOR or group[0].backend in ("gpu", "tpu")
        # What cannot settle a finding is worth showing only if it is conclusive in itself.
        if any(
            (each.effect and (is_about_it or each.effect.speedup.is_conclusive))
            or (any(each.counts or ()) and not each.is_detail)
            for each in evidence
        ):
            platforms, chips = zip(*((s.platform, s.chips) for s in group), strict=True)
            yield Test(platforms, chips, evidence, is_about_it)


def _groups(needs: Needs, subjects: list[Subject]) -> list[tuple[Subject, ...]]:
    if needs in (Needs.ACCELERATOR, Needs.SEVERAL_CHIPS):
        return [(subject,) for subject in subjects]
    if needs == Needs.TWO_STACKS:
        return [pair for pair in itertools.permutations(subjects, 2) if _is_newer(*pair)]
    backends = ("tpu", "gpu", "cpu") if needs == Needs.CPU_TOO else ("tpu", "gpu")
    by_size = sorted(subjects, key=lambda subject: -len(subject.tried))
    rivals = ([s for s in by_size if s.backend == backend][:MOST_RIVALS] for backend in backends)
    return list(itertools.product(*rivals))
