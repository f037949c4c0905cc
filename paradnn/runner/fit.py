"""Which variants fit a TPU, by the real TPU compiler on a machine without one."""

import importlib.util
from collections.abc import Iterator, Sequence
from importlib import metadata
from typing import Any, NamedTuple

from paradnn.errors import InputError, RunError, suggest
from paradnn.hardware.catalogue import catalogue
from paradnn.protocol import Failure, Job, brief
from paradnn.runner.environment import plan_tpu_compiler
from paradnn.runner.progress import Display
from paradnn.runner.worker import Worker
from paradnn.spec.closed_forms import closed_form
from paradnn.spec.costs import state_bytes
from paradnn.spec.validity import is_at_least, why_invalid
from paradnn.spec.variant import Variant
from paradnn.units import si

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


def resolve_for(variant: Variant, target: Target) -> Variant:
    reduced = variant.plugin is None or variant.plugin.takes_dtype
    dtype = variant["dtype"].replace("auto", "bfloat16" if reduced else "float32")
    devices = target.devices if variant["devices"] == "all" else variant["devices"]
    return variant.having(dtype=dtype, devices=devices)


def fit_on(
    variants: Sequence[Variant], target: Target, display: Display
) -> Iterator[dict[str, Any]]:
    """For each resolved variant: `fits` (None if unknown), `memory_bytes` per device, `detail`."""
    chip = next(chip for chip in catalogue() if chip.name == target.chip)
    memory = chip.memory_gb * _GIBI / chip.devices_per_chip
    misfits: list[Variant] = []
    with Worker(plan_tpu_compiler(), display.tick) as worker:
        for number, variant in enumerate(variants, 1):
            needed = state_bytes(variant, closed_form(variant).params or 0)
            if reason := why_invalid(variant, target.devices):
                yield {"detail": f"invalid: {reason}"}
            elif needed > memory:
                yield {
                    "fits": False,
                    "detail": f"the weights and optimizer state take {si(needed, 'B')}",
                }
            elif misfit := next((m for m in misfits if is_at_least(variant, m)), None):
                yield {"fits": False, "detail": f"no smaller than {misfit.id}"}
            else:
                display.announce(f"[{number}/{len(variants)}] compiling {variant}")
                try:
                    fields = worker.call(
                        "fit", Job(variant), target.topology, seconds=COMPILE_SECONDS
                    )
                    yield {"fits": True, "memory_bytes": fields["memory_bytes"]}
                except Failure as failure:
                    refused = failure.status == "oom" and "RESOURCE_EXHAUSTED" in failure.detail
                    misfits += [variant] * refused
                    yield {
                        "fits": False if refused else None,
                        "detail": brief(failure.detail)[:200],
                    }
