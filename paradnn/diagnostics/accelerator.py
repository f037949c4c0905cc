"""The accelerator check: whether a device computes, fails and recovers as the runner expects."""

import math
from collections.abc import Callable, Iterator
from functools import cache, partial

from paradnn.error_text import shorten
from paradnn.hardware.catalogue import Peak, UserPeaks, bandwidth_peak, chip_of_kind, compute_peak
from paradnn.hardware.host import Memory
from paradnn.number_formats import DTYPES, NUMBER_FORMATS
from paradnn.protocol import Check, Failure, Job, Measure, RunProbe, Train
from paradnn.runner.calibration import Calibration
from paradnn.spec.families import FAMILIES
from paradnn.spec.variant import Variant
from paradnn.units import si
from paradnn.workers.base import Worker

EXAMPLES = tuple(Variant.example(name) for name, row in FAMILIES.items() if row.check_learning_rate)
STEPS = 4
# The fall of the loss is what shows that gradients and updates are right.
FALL_TOLERANCE = 0.25
# A throttled T4 stays far under its peak, and a boosting card passes it a little.
CEILING_RANGE = (0.25, 1.1)
TASK_SECONDS = 60


def judge_losses(found: list[float], expected: list[float], tolerance: float) -> tuple[bool, str]:
    if not all(map(math.isfinite, found)):
        return False, f"losses {found}"
    error = max(abs(a / b - 1) for a, b in zip(found, expected, strict=True))
    fall, expected_fall = found[0] - found[-1], expected[0] - expected[-1]
    passed = error <= tolerance and abs(fall - expected_fall) <= FALL_TOLERANCE * abs(expected_fall)
    return (
        passed,
        f"within {error:.1e} of the reference; fell by {fall:.4f} against {expected_fall:.4f}",
    )


def _losses(worker: Worker, variant: Variant) -> list[float]:
    rate = FAMILIES[variant.family].check_learning_rate or 0
    return worker.call(Train(Job(variant.having(optimizer="sgd")), STEPS, rate), TASK_SECONDS)


def _tolerance(calibration: Calibration, dtype: str) -> float:
    formats = dtype, calibration.arithmetics[dtype].name
    return max(NUMBER_FORMATS[name].loss_tolerance for name in formats)


def _failed(name: str, failure: Failure) -> Check:
    return Check(name, False, f"{failure.cause.status}: {shorten(failure.detail)}")


def _check_training(
    name: str, worker: Worker, variant: Variant, expected: Callable[[], list[float]], within: float
) -> Check:
    """`expected` trains the reference, whose failure fails this check too."""
    try:
        reference = expected()
        return Check(name, *judge_losses(_losses(worker, variant), reference, within))
    except Failure as failure:
        return _failed(name, failure)


def check_losses(
    worker: Worker, cpu: Worker, calibration: Calibration, variants: tuple[Variant, ...] = EXAMPLES
) -> Iterator[Check]:
    for variant in variants:
        expected = cache(partial(_losses, cpu, variant.having(dtype="float32")))
        for dtype in DTYPES:
            name, tolerance = f"{variant.family} loss in {dtype}", _tolerance(calibration, dtype)
            yield _check_training(name, worker, variant.having(dtype=dtype), expected, tolerance)


def check_several_devices(worker: Worker, calibration: Calibration) -> Iterator[Check]:
    """Each way of spreading a model, against the same model on one device."""
    count = calibration.device.count or 1
    single = Variant.example("fc").having(layers=2 * count, batch_size=16 * count, dtype="float32")
    ways: dict[str, dict[str, object]] = {
        "recomputation": {"remat": True},
        "host feeding": {"feed": "host"},
    }
    if count > 1:
        ways |= {
            f"{way} on {count} devices": {
                "devices": count,
                "parallelism": way,
                "microbatches": parts,
            }
            for way, parts in (("data", 1), ("fsdp", 1), ("pipeline", 4))
        }
    else:
        yield Check("several devices", None, "there is one device")
    tolerance = _tolerance(calibration, "float32")
    expected = cache(partial(_losses, worker, single))
    for name, axes in ways.items():
        yield _check_training(name, worker, single.having(**axes), expected, tolerance)
    if count > 1:
        try:
            rate = worker.call(RunProbe("all_reduce", 2**22, "float32"), TASK_SECONDS).rate
            yield Check("all-reduce", True, f"{si(rate, 'B/s')} of bus bandwidth")
        except Failure as failure:
            yield _failed("all-reduce", failure)


def check_recovery(worker: Worker, calibration: Calibration) -> Iterator[Check]:
    """Have the device itself refuse an allocation, then measure on it again."""
    memory = calibration.device.memory_bytes or Memory().total
    # Few weights and small inputs, but logits of several times the memory.
    classes = 2**17
    batch = math.ceil(4 * memory / (4 * classes))
    huge = Variant.of(
        "fc",
        layers=1,
        nodes=8,
        input_size=8,
        output_size=classes,
        batch_size=batch,
        dtype="float32",
    )
    for name, variant, wanted in (
        ("out of memory", huge, "oom"),
        ("recovery", Variant.example("fc"), "ok"),
    ):
        job = Job(calibration.resolve(variant), TASK_SECONDS, memory_bytes=None)
        try:
            worker.call(Measure(job), TASK_SECONDS)
            status, evidence = "ok", "the variant was measured"
        except Failure as failure:
            status, evidence = (
                failure.cause.status,
                f"{failure.cause.status}: {shorten(failure.detail, 160)}",
            )
        yield Check(name, status == wanted, evidence)


def check_ceilings(calibration: Calibration) -> Iterator[Check]:
    chip = chip_of_kind(calibration.device.kind)
    for dtype, rate in calibration.ceilings.matmul_flops_per_second.items():
        peak = compute_peak(chip, calibration.arithmetics[dtype].name, UserPeaks())
        yield _check_ceiling(f"{dtype} ceiling", rate, "FLOP/s", peak)
    bandwidth = calibration.ceilings.bytes_per_second
    yield _check_ceiling("bandwidth ceiling", bandwidth, "B/s", bandwidth_peak(chip, UserPeaks()))


def _check_ceiling(name: str, rate: float, unit: str, peak: Peak | None) -> Check:
    if peak is None:
        return Check(name, None, f"{si(rate, unit)}; the catalogue has no figure")
    share = rate / peak.value
    evidence = f"{si(rate, unit)}, {share:.0%} of the catalogue's {si(peak.value, unit)}"
    return Check(name, CEILING_RANGE[0] <= share <= CEILING_RANGE[1], evidence)
