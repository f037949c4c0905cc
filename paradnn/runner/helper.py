"""Questions about families that need JAX but no device, put to a worker on the CPU."""

import json
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from paradnn.errors import InputError, ParadnnError
from paradnn.protocol import Failure
from paradnn.runner.environment import plan_launch
from paradnn.runner.worker import Worker
from paradnn.spec.closed_forms import closed_form
from paradnn.spec.costs import Costs
from paradnn.spec.plugin import Plugin, Source
from paradnn.spec.sweep import Sweep, SweepLike, read_sweep
from paradnn.spec.variant import Variant
from paradnn.store.files import write_whole
from paradnn.version import __version__

TASK_SECONDS = 300


def describe_plugin(source: Source) -> Plugin:
    """In a worker of its own, so that the user's code can start JAX, print or crash."""
    with Worker(plan_launch("cpu")) as worker:
        try:
            plugin: Plugin = worker.call("describe", source, seconds=TASK_SECONDS)
        except Failure as failure:
            raise InputError(failure.detail) from None
    return plugin


def open_sweep(sweep: SweepLike) -> Sweep:
    return read_sweep(sweep, describe_plugin)


def _cache_file(variant: Variant) -> Path:
    folder = Path(os.getenv("XDG_CACHE_HOME") or Path.home() / ".cache") / "paradnn" / __version__
    code = variant.plugin.digest if variant.plugin else "built-in"
    return folder / f"{code}-{variant.id}-{variant['dtype']}.json"


def costs_of(variants: Sequence[Variant], announce: Callable[[str], None]) -> list[Costs]:
    """From the closed forms where there are any, and otherwise traced once and cached."""
    with Worker(plan_launch("cpu")) as worker:
        return [
            costs if (costs := closed_form(variant)).params else _traced(variant, worker, announce)
            for variant in variants
        ]


def _traced(variant: Variant, worker: Worker, announce: Callable[[str], None]) -> Costs:
    file = _cache_file(variant)
    try:
        fields: dict[str, Any] = dict(json.loads(file.read_bytes()))
    except (OSError, ValueError, TypeError):
        try:
            fields = worker.call("count", variant, seconds=TASK_SECONDS)
        except Failure as failure:
            announce(f"{variant}: {failure.status}: {failure.detail}")
            return Costs()
        with suppress(ParadnnError):
            write_whole(file, json.dumps(fields).encode())
    if fields.get("flops") is None:
        announce(f"{variant}: {fields.get('detail')}")
    return Costs(**{name: fields.get(name) for name in vars(Costs())})
