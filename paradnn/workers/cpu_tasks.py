"""Questions about families that need JAX but no device, put to a worker on the CPU."""

import sys
from collections.abc import Callable, Container, Sequence
from contextlib import suppress
from pathlib import Path

from pydantic import TypeAdapter

from paradnn.costs.closed_forms import closed_form
from paradnn.costs.totals import Costs
from paradnn.errors import InputError, ParadnnError
from paradnn.protocol import CountCosts, DescribePlugin, Failure, StepInfo
from paradnn.resources import cache_folder
from paradnn.spec.plugin import Plugin, Source
from paradnn.spec.sweep import Sweep, SweepLike, read_sweep
from paradnn.spec.validity import why_no_model
from paradnn.spec.variant import Variant
from paradnn.store.files import write_whole
from paradnn.store.records import Cause
from paradnn.textfile import encodable
from paradnn.units import duration
from paradnn.workers.launch import plan_launch
from paradnn.workers.process import ProcessWorker

TASK_SECONDS = 300
_CACHED = TypeAdapter(StepInfo)


def describe_plugin(source: Source, seconds: float = TASK_SECONDS) -> Plugin:
    """In a worker of its own, so that the user's code can start JAX, print or crash."""
    with ProcessWorker(plan_launch("cpu")) as worker:
        try:
            return worker.call(DescribePlugin(source), seconds)
        except Failure as failure:
            if failure.cause == Cause.TIME_LIMIT:
                raise InputError(
                    f"importing {source.file or source.module or source.name} did not end within "
                    f"{duration(seconds)}. Check its top-level code for a hang, or allow more with "
                    "--timeout and --budget."
                ) from None
            raise InputError(encodable(failure.detail)) from None


def open_sweep(sweep: SweepLike, seconds: float = TASK_SECONDS) -> Sweep:
    """`seconds` is how long a plug-in may take to import."""
    found = read_sweep(sweep, lambda source: describe_plugin(source, seconds))
    for notice in found.notices:
        print(notice, file=sys.stderr)
    return found


def _cache_file(variant: Variant) -> Path:
    code = variant.plugin.digest if variant.plugin else "built-in"
    return cache_folder() / f"{code}-{variant.id}-{variant['dtype']}-{variant['devices']}.json"


def costs_of(
    variants: Sequence[Variant], announce: Callable[[str], None], quiet_ids: Container[str] = ()
) -> list[Costs]:
    """From the closed forms where there are any, and otherwise traced once and cached.

    Why a variant has no costs is announced, unless its id is among `quiet_ids`.
    """
    with ProcessWorker(plan_launch("cpu")) as worker:
        return [
            costs
            if (costs := closed_form(variant, with_work=False)).params
            else _traced(variant, worker, (lambda _: None) if variant.id in quiet_ids else announce)
            for variant in variants
        ]


def _traced(variant: Variant, worker: ProcessWorker, announce: Callable[[str], None]) -> Costs:
    if reason := why_no_model(variant):
        announce(f"{variant}: invalid: {reason}")
        return Costs()
    file = _cache_file(variant)
    try:
        step = _CACHED.validate_json(file.read_bytes())
    except (OSError, ValueError):
        try:
            step = worker.call(CountCosts(variant), TASK_SECONDS)
        except Failure as failure:
            announce(f"{variant}: {failure.cause.status}: {failure}")
            return Costs()
        with suppress(ParadnnError):
            write_whole(file, _CACHED.dump_json(step))
    if step.costs.flops is None:
        announce(f"{variant}: {step.note}")
    return step.costs
