"""The smallest change that makes a plan fit."""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

from paradnn.estimation.notes import Remedy
from paradnn.estimation.plans.choices import Choice, device_counts
from paradnn.estimation.plans.figures import Plans
from paradnn.estimation.plans.goals import Goal, Serving
from paradnn.estimation.plans.steps import PassesOf
from paradnn.spec.validity import why_invalid
from paradnn.spec.variant import Variant

LORA_RANK = 16
# How many plans are tried at once.
_TURN = 32


class _Option(NamedTuple):
    """The weights rank the changes: what only costs time, then accuracy, chips, and the job."""

    changes: Choice
    weight: float


def smallest_changes(
    goal: Goal, plan: Variant, capacity: float, auto_dtype: str, passes_of: PassesOf
) -> Iterator[Remedy]:
    """The smallest, and if that takes more devices, the smallest on the same ones.

    `capacity` is the bytes that one device offers.
    """
    unchanged = _Option({}, 0)
    ways = product(*([unchanged, *options] for options in _options(goal, plan)))
    ordered = sorted(ways, key=lambda options: sum(each.weight for each in options))
    changed = (plan.having(**{k: v for o in way for k, v in o.changes.items()}) for way in ordered)
    valid = [each for each in changed if not why_invalid(each, each.device_count)]

    def first_that_fits(plans: list[Variant]) -> Iterator[Remedy]:
        for start in range(0, len(plans), _TURN):
            some = plans[start : start + _TURN]
            needs = Plans(goal, some, passes_of, auto_dtype).memory.sum(axis=1)
            for each, need in zip(some, needs, strict=True):
                if need <= capacity:
                    yield Remedy({k: v for k, v in each.axes.items() if plan[k] != v}, need)
                    return

    for remedy in first_that_fits(valid):
        yield remedy
        if "devices" in remedy.changes:
            yield from first_that_fits([v for v in valid if v["devices"] == plan["devices"]])


def _options(goal: Goal, plan: Variant) -> Iterator[list[_Option]]:
    """Lists of changes, of each of which at most one is made."""
    batch, halvings = plan["batch_size"], range(1, plan.pass_batch_size.bit_length())
    narrow = [
        _Option({"quantization": "int8-weights"}, 3),
        _Option({"quantization": "int4-weights"}, 4),
    ]
    if isinstance(goal, Serving):
        yield [_Option({"batch_size": batch >> n}, 1 + n / 10) for n in halvings]
        yield [_Option({"cache_dtype": "int8"}, 2.5)] * ("cache_dtype" in plan.axes)
        yield narrow
        layouts = ["tensor", "expert"]
    else:
        yield [_Option({"accumulation": plan.passes << n}, 1 + n / 100) for n in halvings]
        yield [_Option({"remat": True}, 1.5)]
        lora = {} if plan.has_adapters else {"lora_rank": LORA_RANK}
        adapted = [
            _Option(lora | o.changes, 20 * bool(lora) + o.weight) for o in [_Option({}, 0), *narrow]
        ]
        yield adapted * ("lora_rank" in plan.axes)
        layouts = ["fsdp", "tensor"]
    counts = [count for count in device_counts(goal) if count > plan.device_count]
    yield [
        _Option(
            {"devices": count, "parallelism": layout, "tensor_devices": 1}
            | ({"batch_size": count} if count > batch and layout != "tensor" else {}),
            5 + doublings if doublings else 0.5,
        )
        for doublings, count in enumerate([plan.device_count, *counts])
        for layout in layouts
        if count > 1
    ]
