"""What would make a variant faster, found by timing its neighbours."""

import math
from collections.abc import Iterator
from statistics import geometric_mean, median
from typing import Any, NamedTuple

from paradnn.comparison.verdict import Verdict, direction
from paradnn.hardware.catalogue import chip_of_kind
from paradnn.number_formats import DTYPES, QUANTIZATIONS, matmul_format
from paradnn.protocol import Failure, Measure, Measurement, MeasureReference
from paradnn.runner.calibration import Calibration
from paradnn.runner.fallback import KernelFallback
from paradnn.runner.measuring import MOST_STEPS_PER_CALL
from paradnn.runner.progress import Display
from paradnn.spec.columns import public_names
from paradnn.spec.validity import why_invalid
from paradnn.spec.variant import Variant
from paradnn.store.records import Cause
from paradnn.table.noise import spread_of_repeats
from paradnn.workers.base import Worker

# Sizes are rounded up to a multiple of this. A TPU's is the side of its matrix unit.
MULTIPLES = {"cpu": 16, "gpu": 64}
# Rounding may enlarge a size by this factor at most.
MOST_ROUNDING = 1.5
# These count the parts of a model, and are no dimension of a matmul.
_COUNTS = {"layers", "depth", "blocks", "heads", "kv_heads", "experts", "tables", "rows", "lookups"}
_COUNTS |= {"dense_layers", "full_layers"}
SAMPLING_SECONDS = 1.0
FEWEST_BASELINES = 6


class Neighbour(NamedTuple):
    """The axes that differ from a variant's. Other sizes or rounded weights are another model."""

    axes: dict[str, Any]
    changes_model: bool = False

    def __str__(self) -> str:
        words = (
            (name, str(value).lower() if isinstance(value, bool) else value)
            for name, value in public_names(self.axes).items()
        )
        return " ".join(f"{name}={value}" for name, value in words)


class Gain(NamedTuple):
    neighbour: Neighbour
    # In examples per second.
    speedup: float
    memory_bytes: int | None


class Advice(NamedTuple):
    baseline: Measurement
    # The share by which noise alone can move a speedup.
    noise: float
    # The best first.
    gains: list[Gain]
    no_gain: list[Neighbour]
    failed: list[tuple[Neighbour, Failure]]


def neighbours(variant: Variant, calibration: Calibration) -> list[Neighbour]:
    """The changes that might help on this device, and that make a valid variant."""
    device = calibration.device
    return [
        neighbour
        for neighbour in (*_other_sizes(variant, calibration), *_other_ways(variant, calibration))
        if variant.having(**neighbour.axes) != variant
        and not why_invalid(variant.having(**neighbour.axes), device.count or 1, device.hosts)
    ]


def _other_sizes(variant: Variant, calibration: Calibration) -> Iterator[Neighbour]:
    chip = chip_of_kind(calibration.device.kind)
    multiple = MULTIPLES.get(str(calibration.device.backend), chip.matrix_side if chip else 128)
    batch = variant["batch_size"]
    for size in sorted({multiple * math.ceil(batch / multiple), 2 * batch, 4 * batch}):
        if size <= 4 * batch:
            yield Neighbour({"batch_size": size})
    rounded = {
        name: size
        for name, value in variant.own_axes.items()
        if type(value) is int and name not in _COUNTS
        if value < (size := multiple * math.ceil(value / multiple)) <= MOST_ROUNDING * value
    }
    for name, size in rounded.items():
        yield Neighbour({name: size}, changes_model=True)
    if len(rounded) > 1:
        yield Neighbour(rounded, changes_model=True)


def _other_ways(variant: Variant, calibration: Calibration) -> Iterator[Neighbour]:
    def is_native(name: str | None) -> bool:
        return name is None or not calibration.arithmetics[name].emulated

    if variant.plugin is None or variant.plugin.takes_dtype:
        # Even without units of its own, bfloat16 halves the bytes that a step moves.
        dtypes = (dtype for dtype in DTYPES if dtype == "bfloat16" or is_native(dtype))
        yield from (Neighbour({"dtype": dtype}) for dtype in dtypes)
    for name in ("none", *QUANTIZATIONS):
        if is_native(matmul_format(name)):
            yield Neighbour({"quantization": name}, changes_model=True)
    if variant["mode"] == "train":
        yield Neighbour({"remat": not variant["remat"]})
    # Virtual CPU devices share their cores.
    if calibration.device.backend != "cpu":
        yield Neighbour({"devices": calibration.device.count or 1})


def advise(
    worker: Worker, calibration: Calibration, variant: Variant, seconds: float, display: Display
) -> Advice:
    """The variant is timed before and after each neighbour, so that the machine's drift cancels.

    Raises `Failure` if the variant itself cannot be run.
    """
    changes = neighbours(variant, calibration)
    display.working_on("finding the fastest kernels")
    calibration = calibration.tuned(worker, [variant.having(**each.axes) for each in changes])
    fallback = KernelFallback(display.announce)

    def timed(task: type[Measure | MeasureReference], of: Variant) -> Measurement:
        display.working_on(of)
        job = calibration.job(
            of,
            seconds=seconds,
            memory_bytes=worker.free_bytes(),
            speeds=calibration.speeds(of),
            steps_per_call=MOST_STEPS_PER_CALL if of["feed"] == "device" else 1,
            loop_only_if_short=True,
            sampling_seconds=SAMPLING_SECONDS,
        )
        return fallback.call(worker, task(job), seconds)

    baseline = timed(MeasureReference, variant)
    baselines, tried, failed = [median(baseline.samples)], [], []
    for neighbour in changes:
        other = variant.having(**neighbour.axes)
        try:
            found = timed(Measure, other)
        except Failure as failure:
            failed.append((neighbour, failure))
            continue
        if found.finite is False:
            failed.append((neighbour, Failure(Cause.MODEL_ERROR, "its results are not finite")))
            continue
        baselines.append(median(timed(MeasureReference, variant).samples))
        speedup = geometric_mean(baselines[-2:]) / median(found.samples)
        examples = other["batch_size"] / variant["batch_size"]
        tried.append(Gain(neighbour, speedup * examples, found.step.memory_bytes))
    while len(baselines) < FEWEST_BASELINES:
        baselines.append(median(timed(MeasureReference, variant).samples))
    noise = _noise(baselines)
    gains = [g for g in tried if direction(g.speedup, 0, math.log1p(noise)) == Verdict.FASTER]
    no_gain = [each.neighbour for each in tried if each not in gains]
    return Advice(baseline, noise, sorted(gains, key=lambda g: -g.speedup), no_gain, failed)


def _noise(baselines: list[float]) -> float:
    """The spread of the speedups that the variant itself would get in a neighbour's place."""
    threes = zip(baselines, baselines[1:], baselines[2:], strict=False)
    return spread_of_repeats([math.sqrt(before * after) / own for before, own, after in threes])
