"""The accelerator check: whether a device computes, fails and recovers as the runner expects."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from paradnn.hardware.catalogue import UserPeaks, bandwidth_peak, chip_of_kind, compute_peak
from paradnn.protocol import Failure, Job, brief
from paradnn.runner.bench import Bench
from paradnn.runner.worker import Worker
from paradnn.spec.axes import DTYPES
from paradnn.spec.variant import Variant
from paradnn.units import si

SMALL = (
    Variant.of("fc", layers=4, nodes=128, input_size=200, output_size=50, batch_size=64),
    Variant.of(
        "cnn", block="bottleneck", blocks=1, filters=8, image_size=64, output_size=50, batch_size=16
    ),
    Variant.of(
        "rnn", cell="lstm", layers=2, embedding_size=64, length=10, vocab_size=32, batch_size=16
    ),
    Variant.of(
        "transformer",
        layers=2,
        width=64,
        heads=2,
        length=32,
        vocab_size=64,
        causal=True,
        batch_size=16,
    ),
)
STEPS = 4
# Each makes the loss fall by far more than rounding moves it.
LEARNING_RATES = {"fc": 0.05, "cnn": 0.003, "rnn": 1.0, "transformer": 0.03}
# How far a loss may lie from the CPU's float32 one, by the arithmetic that ran.
LOSS_TOLERANCE = {"float32": 1e-3, "tf32": 5e-3, "float16": 1e-2, "bfloat16": 3e-2}
# The fall of the loss is what shows that gradients and updates are right.
FALL_TOLERANCE = 0.25
# A throttled T4 stays far under its peak, and a boosting card passes it a little.
CEILING_RANGE = (0.25, 1.1)
TASK_SECONDS = 60


class Result(NamedTuple):
    """`passed` is None where there is nothing to check against."""

    name: str
    passed: bool | None
    evidence: str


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
    plain = variant.having(optimizer="sgd")
    return list(
        worker.call("losses", plain, STEPS, LEARNING_RATES[variant.family], seconds=TASK_SECONDS)
    )


def _failed(name: str, failure: Failure) -> Result:
    return Result(name, False, f"{failure.status}: {brief(failure.detail)}")


def check_losses(
    worker: Worker, cpu: Worker, bench: Bench, variants: tuple[Variant, ...] = SMALL
) -> Iterator[Result]:
    for variant in variants:
        expected = None
        for dtype in DTYPES:
            name = f"{variant.family} loss in {dtype}"
            tolerance = max(LOSS_TOLERANCE[dtype], LOSS_TOLERANCE[bench.arithmetics[dtype].name])
            try:
                expected = expected or _losses(cpu, variant.having(dtype="float32"))
                yield Result(
                    name,
                    *judge_losses(
                        _losses(worker, variant.having(dtype=dtype)), expected, tolerance
                    ),
                )
            except Failure as failure:
                yield _failed(name, failure)


def check_several_devices(worker: Worker, bench: Bench) -> Iterator[Result]:
    """Each way of spreading a model, against the same model on one device."""
    count = bench.header.device.count or 1
    single = SMALL[0].having(layers=2 * count, batch_size=16 * count, dtype="float32")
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
        yield Result("several devices", None, "there is one device")
    tolerance, expected = LOSS_TOLERANCE[bench.arithmetics["float32"].name], None
    for name, axes in ways.items():
        try:
            expected = expected or _losses(worker, single)
            yield Result(
                name, *judge_losses(_losses(worker, single.having(**axes)), expected, tolerance)
            )
        except Failure as failure:
            yield _failed(name, failure)
    if count > 1:
        try:
            _, rate = worker.call("probe", "all_reduce", 2**22, "float32", seconds=TASK_SECONDS)
            yield Result("all-reduce", True, f"{si(rate, 'B/s')} of bus bandwidth")
        except Failure as failure:
            yield _failed("all-reduce", failure)


def check_recovery(worker: Worker, bench: Bench) -> Iterator[Result]:
    """Have the device itself refuse an allocation, then measure on it again."""
    memory = bench.header.device.memory_bytes or worker.memory.total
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
    for name, variant, wanted in (("out of memory", huge, "oom"), ("recovery", SMALL[0], "ok")):
        job = Job(bench.resolve(variant), TASK_SECONDS, memory_bytes=None)
        try:
            worker.call("measure", job, seconds=TASK_SECONDS)
            status, evidence = "ok", "the variant was measured"
        except Failure as failure:
            status, evidence = failure.status, f"{failure.status}: {brief(failure.detail)[:160]}"
        yield Result(name, status == wanted, evidence)


def check_ceilings(bench: Bench) -> Iterator[Result]:
    chip = chip_of_kind(bench.header.device.kind)
    measured = [
        (
            f"{dtype} ceiling",
            rate,
            "FLOP/s",
            compute_peak(chip, bench.arithmetics[dtype].name, UserPeaks()),
        )
        for dtype, rate in bench.ceilings.matmul_flops_per_second.items()
    ]
    bandwidth = bench.ceilings.bytes_per_second
    measured.append(("bandwidth ceiling", bandwidth, "B/s", bandwidth_peak(chip, UserPeaks())))
    for name, rate, unit, peak in measured:
        if peak is None:
            yield Result(name, None, f"{si(rate, unit)}; the catalogue has no figure")
        else:
            share = rate / peak.value
            evidence = f"{si(rate, unit)}, {share:.0%} of the catalogue's {si(peak.value, unit)}"
            yield Result(name, CEILING_RANGE[0] <= share <= CEILING_RANGE[1], evidence)
