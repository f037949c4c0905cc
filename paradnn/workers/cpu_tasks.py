"""Questions about families that need JAX but no device, put to a worker on the CPU."""

import sys
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from paradnn.costs.batches import by_batch_size
from paradnn.costs.closed_forms import closed_form
from paradnn.costs.step import Execution
from paradnn.costs.totals import Costs, total_costs
from paradnn.errors import InputError, ParadnnError
from paradnn.hardware import host
from paradnn.protocol import CountCosts, DescribePlugin, Failure, StepInfo
from paradnn.resources import cache_folder
from paradnn.spec.one_model import read_model
from paradnn.spec.plugin import Plugin, Source
from paradnn.spec.sweep import Sweep, SweepLike, read_sweep
from paradnn.spec.validity import why_no_model
from paradnn.spec.variant import Key, Variant
from paradnn.store.files import write_whole
from paradnn.store.records import Cause
from paradnn.textfile import encodable
from paradnn.units import duration
from paradnn.workers.launch import plan_launch
from paradnn.workers.process import ProcessWorker

TASK_SECONDS = 300
FAR_BATCH = 1024
_CACHED = TypeAdapter(StepInfo)


def describe_plugin(source: Source, seconds: float = TASK_SECONDS) -> Plugin:
    """In a worker of its own, so that the user's code can start JAX, print or crash."""
    launch = plan_launch("cpu")
    # The code may ask PyTorch for a GPU as soon as it is imported.
    launch.variables.update(host.NO_ACCELERATOR)
    with ProcessWorker(launch) as worker:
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


def open_sweep(
    sweep: SweepLike | None,
    seconds: float = TASK_SECONDS,
    *,
    model: Any = None,
    axes: Mapping[str, Any] | None = None,
) -> Sweep:
    """A sweep, or else that of one `model`. `seconds` is how long a plug-in may take to import."""
    if model is not None and sweep is not None:
        raise InputError("--model takes the place of a sweep. Give one of the two.")
    if model is None and axes:
        raise InputError("--axis sets an axis of --model. For a sweep, set it in the file.")
    describe = partial(describe_plugin, seconds=seconds)
    if model is not None:
        found = read_model(model, axes or {}, describe)
    elif sweep is not None:
        found = read_sweep(sweep, describe)
    else:
        raise InputError("Name a sweep, or a model with --model, such as --model net.py:Net.")
    frameworks = {grid.plugin.framework for grid in found.grids if grid.plugin}
    for notice in (*found.notices, *(each.caveat for each in sorted(frameworks) if each.caveat)):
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
    found = [closed_form(variant, with_work=False) for variant in variants]
    models: dict[Key, list[int]] = {}
    for place, variant in enumerate(variants):
        if not found[place].params:
            models.setdefault(variant.having(batch_size=None).key, []).append(place)
    with ProcessWorker(plan_launch("cpu")) as worker:

        def traced(variant: Variant) -> Costs:
            return _traced(
                variant, worker, (lambda _: None) if variant.id in quiet_ids else announce
            )

        for places in models.values():
            places.sort(key=lambda place: variants[place]["batch_size"])
            sizes = [variants[place] for place in places]
            for place, costs in zip(places, _at_each_batch(sizes, traced, worker), strict=True):
                found[place] = costs
    return found


def _at_each_batch(
    sizes: list[Variant], traced: Callable[[Variant], Costs], worker: ProcessWorker
) -> Iterator[Costs]:
    """`sizes` is one model at rising batch sizes. It is traced until a line gives the rest."""
    far = None
    for number, variant in enumerate(sizes, 1):
        yield (costs := traced(variant))
        rest, batch = sizes[number:], variant["batch_size"]
        # A model that states its own FLOPs has no count of its matmuls, and is asked each time.
        if len(rest) < 2 or batch > FAR_BATCH // 16 or not (costs.forward and costs.products):
            continue
        far = far or _traced(variant.having(batch_size=FAR_BATCH), worker, lambda _: None)
        if far.forward and (
            line := by_batch_size((batch, costs.forward), (FAR_BATCH, far.forward))
        ):
            yield from (total_costs(each, line(each["batch_size"]), Execution()) for each in rest)
            return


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
