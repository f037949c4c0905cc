"""The plans that a search tries, for the axes that the user left open."""

import math
from collections.abc import Collection, Iterable, Iterator
from typing import Any

from paradnn.estimation.plans.goals import Goal, Serving, Training
from paradnn.estimation.plans.steps import variant_key
from paradnn.spec.axes import COMMON_AXES
from paradnn.spec.llm_axes import AXES
from paradnn.spec.validity import why_invalid
from paradnn.spec.variant import Variant

Choice = dict[str, Any]

MOST_SERVING_DEVICES, MOST_TRAINING_DEVICES = 64, 16384
# Of training. A server may split its layers among all of its devices.
MOST_TENSOR_DEVICES = 16
# On one server.
REQUESTS = sorted({size << shift for size in (1, 3) for shift in range(11)})
# A narrower cache goes with narrower weights. `int8-weights` would never beat `int4-weights`.
PRECISIONS = [
    dict(quantization="none", cache_dtype="auto"),
    dict(quantization="fp8", cache_dtype="fp8"),
    dict(quantization="int8", cache_dtype="int8"),
    dict(quantization="int4-weights", cache_dtype="int8"),
]
# How many devices split a layer beside each way of splitting the batch.
TENSOR_DEVICES = {"data": (1, 2, 4, 8), "fsdp": (1, 2, 4, 8), "expert": (1, 8)}
# A group of devices gains nothing from more tokens at once than these.
MOST_PASS_TOKENS = 2**15
# Few runs have larger batches or fewer steps, since they would learn less from each token.
MOST_BATCH_TOKENS, FEWEST_STEPS = 2**22, 1000
# The largest runs go this far, to give each of their devices a sequence.
MOST_TOKENS_OF_CLUSTER = 2**24


def device_counts(goal: Goal) -> list[int]:
    most = MOST_SERVING_DEVICES if isinstance(goal, Serving) else MOST_TRAINING_DEVICES
    return _powers_of_two(most)


def open_axes_of(goal: Goal, plan: Variant, stated: Collection[str]) -> set[str]:
    """The axes to search: those that neither the user nor a `config` has set."""
    axes = AXES | COMMON_AXES
    unstated = (axis for axis in goal.searched if axis in plan.axes and axis not in stated)
    found = {axis for axis in unstated if axes[axis].default in (None, plan[axis])}
    # A narrow cache is tried only beside narrow weights.
    return found if "quantization" in found else found - {"cache_dtype"}


def choices(goal: Goal, plan: Variant, open_axes: Collection[str]) -> list[Variant]:
    """The valid plans on as many devices as `plan` has, with the plainer ones first."""

    def varied(plans: Iterable[Variant], options: Any) -> list[Variant]:
        found = {}
        for each in plans:
            for choice in options(each):
                own = {axis: value for axis, value in choice.items() if axis in open_axes}
                changed = each.having(**own)
                found[variant_key(changed)] = changed
        return list(found.values())

    plans = varied([plan], lambda each: _layouts(goal, each, open_axes))
    if isinstance(goal, Serving):
        plans = varied(
            plans, lambda each: ({"batch_size": n * each.device_groups} for n in REQUESTS)
        )
        plans = varied(plans, lambda _: PRECISIONS)
    else:
        plans = varied(plans, lambda each: _batches(goal, each, open_axes))
        plans = varied(plans, lambda _: [{"remat": False}, {"remat": True}])
        narrow = ["none", "int4-weights"] if plan.has_adapters else ["none"]
        plans = varied(plans, lambda _: ({"quantization": each} for each in narrow))
    return [each for each in plans if not why_invalid(each, each.device_count)]


def _layouts(goal: Goal, plan: Variant, open_axes: Collection[str]) -> Iterator[Choice]:
    devices, is_training = plan.device_count, isinstance(goal, Training)
    if devices <= MOST_TENSOR_DEVICES or not is_training:
        yield dict(parallelism="tensor" if devices > 1 else "data", tensor_devices=1)
    is_useful = {
        # Copies of a server do no more for each chip than one does, if its size is free.
        "data": is_training or not {"devices", "batch_size", "tensor_devices"} <= {*open_axes},
        "fsdp": is_training,
        "expert": plan.axes.get("experts", 1) > 1,
    }
    for way in filter(is_useful.get, is_useful):
        # Weights that are too large to copy are better sharded than split by layer.
        counts = (1,) if is_training and way == "data" else TENSOR_DEVICES[way]
        yield from (dict(parallelism=way, tensor_devices=n) for n in counts if n < devices)


def _batches(goal: Training, plan: Variant, open_axes: Collection[str]) -> Iterator[Choice]:
    length = plan["length"]
    in_pass = [plan.device_groups * n for n in _powers_of_two(MOST_PASS_TOKENS // length)]
    if "batch_size" not in open_axes:
        batch = plan["batch_size"]
        parts = [n for n in range(1, min(batch, MOST_PASS_TOKENS) + 1) if batch % n == 0]
        yield from ({"accumulation": n} for n in parts if n == 1 or batch // n <= in_pass[-1])
        return
    most = min(MOST_BATCH_TOKENS, goal.tokens / FEWEST_STEPS) / length
    smallest = in_pass[0] if in_pass[0] * length <= max(MOST_TOKENS_OF_CLUSTER, length) else 0
    for size in (size for size in in_pass if size <= max(most, smallest)):
        # More passes spread the update over more tokens, and take no more memory.
        passes = _powers_of_two(most / size)[-1] if "accumulation" in open_axes else plan.passes
        yield dict(batch_size=size * passes, accumulation=passes)


def _powers_of_two(most: float) -> list[int]:
    """From 1 on, which is there in any case."""
    return [2**n for n in range(math.floor(math.log2(max(most, 1))) + 1)]
