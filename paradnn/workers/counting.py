"""Variants' costs without measuring them: from closed forms, or traced by a worker on the CPU."""

from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from pydantic import TypeAdapter

from paradnn.costs.batches import by_batch_size
from paradnn.costs.closed_forms import closed_form
from paradnn.costs.operations import ForwardPass
from paradnn.costs.step import Execution
from paradnn.costs.totals import Costs, total_costs
from paradnn.errors import ParadnnError
from paradnn.protocol import CountCosts, Failure, StepInfo
from paradnn.resources import cache_folder
from paradnn.spec.validity import why_no_model
from paradnn.spec.variant import Key, Variant
from paradnn.store.files import write_whole
from paradnn.workers.cpu_tasks import TASK_SECONDS
from paradnn.workers.launch import plan_launch
from paradnn.workers.process import ProcessWorker

# A model is traced at the far batch size, and at the near ones in turn until two give a line.
# The near ones are odd, so that a model which pads its batch gives none.
NEAR_BATCHES, FAR_BATCH = (1, 3, 61), 1024
_CACHED = TypeAdapter(StepInfo)


def costs_of(variants: Sequence[Variant], announce: Callable[[str], None]) -> list[Costs]:
    """Why a variant has no costs is announced."""
    with counting(announce) as count:
        return count(variants)


@contextmanager
def counting(
    announce: Callable[[str], None], optional_ids: Container[str] = ()
) -> Iterator[Callable[[Sequence[Variant]], list[Costs]]]:
    """A `costs_of` that keeps one worker for all of its calls.

    Those of `optional_ids` fail silently, and are not tried if the rest of their model fails.
    """

    def count(variants: Sequence[Variant]) -> list[Costs]:
        found = {variant.key: closed_form(variant, with_work=False) for variant in variants}
        models: dict[Key, list[Variant]] = {}
        for variant in variants:
            if not found[variant.key].params:
                models.setdefault(variant.having(batch_size=None).key, []).append(variant)
        for sizes in models.values():
            found.update(of_one_model(sizes))
        return [found[variant.key] for variant in variants]

    def of_one_model(sizes: list[Variant]) -> Iterator[tuple[Key, Costs]]:
        smallest, line = _line(sizes[0], worker) if len(sizes) > 2 else (0, None)
        counted = []
        for variant in sorted(sizes, key=lambda each: each.id in optional_ids):
            batch, is_optional = variant.pass_batch_size, variant.id in optional_ids
            if line and batch >= smallest and not why_no_model(variant):
                counted.append(total_costs(variant, line(batch), Execution()))
            elif is_optional and counted and not any(costs.params for costs in counted):
                counted.append(Costs())
            else:
                counted.append(_traced(variant, worker, None if is_optional else announce))
            yield variant.key, counted[-1]

    with ProcessWorker(plan_launch("cpu")) as worker:
        yield count


def _line(model: Variant, worker: ProcessWorker) -> tuple[int, Callable[[int], ForwardPass] | None]:
    """The forward pass by batch size, and from which size on. It is the same on any devices."""
    # Only a Flax family of the user's own could tell the two 16-bit types apart.
    if model["dtype"] == "float16" and not (model.plugin and model.plugin.framework.is_flax):
        model = model.having(dtype="bfloat16")
    model = model.having(devices=1, accumulation=1)
    far = _traced(model.having(batch_size=FAR_BATCH), worker)
    # A model that states its own FLOPs has no count of its matmuls, and is asked each time.
    if far.forward and far.products:
        for batch in NEAR_BATCHES:
            near = _traced(model.having(batch_size=batch), worker).forward
            if near and (line := by_batch_size((batch, near), (FAR_BATCH, far.forward))):
                return batch, line
    return 0, None


def _cache_file(variant: Variant) -> Path:
    code = variant.plugin.digest if variant.plugin else "built-in"
    return cache_folder() / f"{code}-{variant.id}-{variant['dtype']}-{variant['devices']}.json"


def _traced(
    variant: Variant, worker: ProcessWorker, announce: Callable[[str], None] | None = None
) -> Costs:
    announce = announce or (lambda _: None)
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
