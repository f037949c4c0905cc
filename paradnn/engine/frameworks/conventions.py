"""What a family's arguments and methods mean, in any framework. PyTorch's process imports this."""

import inspect
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from paradnn.protocol import Failure
from paradnn.spec.columns import public_names
from paradnn.spec.variant import Variant
from paradnn.store.records import Cause


class Stated(NamedTuple):
    """What a family's methods say of a forward pass."""

    flops: int | None
    bytes: int | None
    tokens: int | None


def arguments_of(variant: Variant) -> dict[str, Any]:
    return public_names(variant.own_axes)


def require_no_decoding(variant: Variant) -> None:
    if variant["mode"] == "decode":
        detail = "only llm, ssm and Flax families can decode"
        raise Failure(Cause.INVALID, f'{detail}. Set mode = "train" or "infer"')


def parameters_of(function: Any) -> list[str]:
    return list(inspect.signature(function).parameters)


def stated_by(module: Any, batch_size: int) -> Stated:
    def optional(name: str) -> int | None:
        # A family may have a method `tokens` or `bytes` for a purpose of its own.
        with suppress(Exception):
            method = getattr(module, name)
            if inspect.ismethod(method) and np.ndim(number := method(batch_size)) == 0:
                return int(number)
        return None

    flops = getattr(module, "flops", None)
    counted = int(flops(batch_size)) if callable(flops) and parameters_of(flops) else None
    return Stated(counted, optional("bytes"), optional("tokens"))


def loss_arguments(method: Any, inputs: Any, labels: Any) -> tuple[Any, ...]:
    """What a family's `loss` takes after the outputs."""
    others = parameters_of(method)[1:]
    if others == ["labels"]:
        return (labels,)
    return (inputs,) if len(others) == 1 else tuple(inputs) if others else ()
