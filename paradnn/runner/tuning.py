"""Choosing a platform's candidates by timing them. The choices are cached, and kept by a run."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from statistics import geometric_mean

import numpy as np
from pydantic import TypeAdapter

from paradnn.comparison.verdict import Verdict, direction, margin_of
from paradnn.costs.closed_forms import closed_form
from paradnn.costs.operations import Kind
from paradnn.costs.tuning import CANDIDATES, XLA, ProbedKind
from paradnn.errors import ParadnnError
from paradnn.protocol import REFERENCE, Entrant, Failure, TimeCandidates, Trial
from paradnn.resources import cache_folder
from paradnn.spec.variant import Variant
from paradnn.store.files import write_whole
from paradnn.store.records import Choice, Header
from paradnn.workers.base import Worker

# A smaller gain on a probe says little about other shapes.
LEAST_GAIN = 1.05
TRIAL_SECONDS = 120
_CHOICES = TypeAdapter(list[Choice])
# The probes that only a model with such an operation needs.
_ONLY_WITH = {
    ProbedKind.CONVOLUTION: Kind.CONVOLUTION,
    ProbedKind.SHORT_ATTENTION: Kind.ATTENTION,
    ProbedKind.LONG_ATTENTION: Kind.ATTENTION,
}

# A kind of operation, and whether it is trained.
Case = tuple[ProbedKind, bool]


def cases_of(variants: Iterable[Variant], backend: str) -> set[Case]:
    """Those that the variants' steps may turn out to be. A traced model may have any."""
    examples = {(variant.family, variant["mode"] == "train"): variant for variant in variants}
    cases = set()
    for (family, training), variant in examples.items():
        present = set(Kind)
        if variant.has_closed_form:
            present = {kind for kind, *_ in closed_form(Variant.example(family)).work}
        for kind in CANDIDATES.get(backend, ()):
            is_possible = kind not in _ONLY_WITH or _ONLY_WITH[kind] in present
            if is_possible and not (training and kind == ProbedKind.MATVEC):
                cases.add((kind, training))
    return cases


def tune(
    worker: Worker, header: Header, cases: Collection[Case], dtypes: Collection[str]
) -> tuple[Choice, ...]:
    """The header's own choices, and any others that are needed: from the cache, or else timed."""
    file = cache_folder() / f"tuning-{header.stack}.json"
    cached: list[Choice] = []
    with suppress(OSError, ValueError):
        cached = _CHOICES.validate_json(file.read_bytes())
    chosen = {choice.key: choice for choice in header.tuning}
    for kind, training in sorted(cases):
        wanted = {(kind, training, dtype) for dtype in dtypes}
        chosen = {choice.key: choice for choice in cached if choice.key in wanted} | chosen
        if missing := sorted(dtype for *_, dtype in wanted - chosen.keys()):
            new = _time_case(worker, header, kind, training, missing)
            chosen |= {choice.key: choice for choice in new}
            # What a failure left at its default is timed again by the next run.
            cached += [choice for choice in new if choice.speedups]
            with suppress(ParadnnError):
                write_whole(file, _CHOICES.dump_json(cached))
    return tuple(chosen.values())


def _time_case(
    worker: Worker, header: Header, kind: ProbedKind, training: bool, dtypes: Sequence[str]
) -> list[Choice]:
    backend, formulations = str(header.device.backend), "formulations" not in header.settings
    candidates = CANDIDATES[backend][kind] if formulations else (XLA,)
    own = (Entrant(dtype, candidate) for dtype in dtypes for candidate in candidates)
    # Float32's default shows whether 16 bits are any faster.
    entrants = tuple(dict.fromkeys([*own, REFERENCE, Entrant("float32", candidates[0])]))
    try:
        trial = worker.call(TimeCandidates(kind, training, entrants, formulations), TRIAL_SECONDS)
    except Failure:
        # That shows no one candidate to be at fault. A real step will, if the default is.
        trial = Trial({}, {})
    return [choose(trial, kind, training, dtype, candidates) for dtype in dtypes]


def choose(
    trial: Trial, kind: ProbedKind, training: bool, dtype: str, candidates: Sequence[str]
) -> Choice:
    samples = _samples(trial, dtype, candidates)
    rejected = {each.candidate: why for each, why in trial.rejected.items() if each.dtype == dtype}
    choice = Choice(
        kind=kind, training=training, dtype=dtype, winner=candidates[0], rejected=rejected
    )
    if not samples:
        return choice
    winner, first = _winner(samples), next(iter(samples.values()))
    speedups = {name: _compare(first, times)[0] for name, times in samples.items()}
    choice = choice.having(winner=winner, speedups=speedups)
    if dtype != "float32" and (wide := _samples(trial, "float32", candidates)):
        speedup, verdict = _compare(wide[_winner(wide)], samples[winner])
        choice = choice.having(over_float32=speedup, loses_to_float32=verdict == Verdict.SLOWER)
    return choice


def _samples(trial: Trial, dtype: str, candidates: Sequence[str]) -> dict[str, list[float]]:
    """Of the candidates that gave the right results, in their order."""
    entrants = (Entrant(dtype, candidate) for candidate in candidates)
    return {each.candidate: trial.samples[each] for each in entrants if each in trial.samples}


def _winner(samples: Mapping[str, list[float]]) -> str:
    """The first candidate, unless others are faster beyond the noise."""
    default = next(iter(samples))
    compared = {name: _compare(samples[default], times) for name, times in samples.items()}
    faster = {
        name: ratio for name, (ratio, verdict) in compared.items() if verdict == Verdict.FASTER
    }
    return max(faster, key=faster.__getitem__, default=default)


def _compare(baseline: list[float], other: list[float]) -> tuple[float, Verdict]:
    """The speedup of `other`, from the rounds that both took part in."""
    ratios = np.array([here / there for here, there in zip(baseline, other, strict=False)])
    speedup = geometric_mean(ratios)
    return round(speedup, 3), direction(speedup, margin_of(ratios), math.log(LEAST_GAIN))
