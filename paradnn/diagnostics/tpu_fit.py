"""Which variants fit a TPU, by the real TPU compiler on a machine without one."""

import importlib.util
from collections.abc import Iterator, Sequence
from importlib import metadata
from typing import NamedTuple

from paradnn.costs.closed_forms import state_bytes
from paradnn.error_text import shorten
from paradnn.errors import InputError, RunError, suggest
from paradnn.hardware.catalogue import catalogue
from paradnn.protocol import CompileForTpu, Failure, Job
from paradnn.runner.progress import Display
from paradnn.spec.validity import is_at_least, why_invalid
from paradnn.spec.variant import Variant
from paradnn.store.records import Cause
from paradnn.units import si
from paradnn.workers.launch import plan_tpu_compiler
from paradnn.workers.process import ProcessWorker

COMPILE_SECONDS = 900
# The catalogue's gigabytes of a TPU's memory are binary ones.
_GIBI = 2**30


class Target(NamedTuple):
    """One host's worth of a TPU generation."""

    chip: str
    topology: str
    devices: int


TARGETS = {
    "v2": Target("TPU v2", "v2:2x2", 8),
    "v3": Target("TPU v3", "v3:2x2", 8),
    "v4": Target("TPU v4", "v4:2x2x1", 4),
    "v5e": Target("TPU v5e", "v5e:2x4", 8),
    "v5p": Target("TPU v5p", "v5p:2x2x1", 4),
    "v6e": Target("TPU v6e", "v6e:2x4", 8),
}


def find_target(name: str) -> Target:
    short = name.lower().removeprefix("tpu").strip()
    if short not in TARGETS:
        raise InputError(f"--fit: unknown TPU {name!r}. {suggest(short, TARGETS)}")
    if importlib.util.find_spec("libtpu") is None:
        raise RunError(
            "--fit needs the TPU compiler, but no TPU. Install it with: "
            f"pip install 'jax[tpu]=={metadata.version('jax')}'"
        )
    return TARGETS[short]


class Fit(NamedTuple):
    """`fits` is None where that is unknown. `memory_bytes` is per device."""

    fits: bool | None
    memory_bytes: int | None = None
    detail: str | None = None


def fit_on(variants: Sequence[Variant], target: Target, display: Display) -> Iterator[Fit]:
    """One result for each resolved variant."""
    chip = next(chip for chip in catalogue() if chip.name == target.chip)
    memory = chip.memory_gb * _GIBI / chip.devices_per_chip
    refused: list[Variant] = []
    with ProcessWorker(plan_tpu_compiler(), display.tick) as worker:
        for number, variant in enumerate(variants, 1):
            needed = state_bytes(variant)
            if reason := why_invalid(variant, target.devices):
                yield Fit(None, detail=f"invalid: {reason}")
            elif needed > memory:
                yield Fit(False, detail=f"the weights and optimizer state take {si(needed, 'B')}")
            elif smaller := next((other for other in refused if is_at_least(variant, other)), None):
                yield Fit(False, detail=f"no smaller than {smaller.id}")
            else:
                display.announce(f"[{number}/{len(variants)}] compiling {variant}")
                try:
                    step = worker.call(
                        CompileForTpu(Job(variant), target.topology), COMPILE_SECONDS
                    )
                    yield Fit(True, step.memory_bytes)
                except Failure as failure:
                    is_too_large = failure.cause == Cause.DEVICE_MEMORY
                    if is_too_large:
                        refused.append(variant)
                    yield Fit(False if is_too_large else None, detail=shorten(failure.detail, 200))
