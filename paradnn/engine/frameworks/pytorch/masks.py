"""Attention masks that hide nothing or only the future, so that a kernel can do without them."""

from collections.abc import Mapping
from functools import cache
from typing import Any

import jax
import jax.numpy as jnp

from paradnn.engine.frameworks.pytorch.graph import Call, Name
from paradnn.engine.frameworks.pytorch.layers import ATTENTION
from paradnn.engine.frameworks.pytorch.operations import RANDOM
from paradnn.engine.frameworks.pytorch.translating import Tensor, evaluate, names_in
from paradnn.engine.tracing.masks import HIDING


def without_plain_masks(calls: list[Call], constants: Mapping[Name, Any]) -> list[Call]:
    """Transformers gives its attention a whole mask whenever a model is exported."""
    is_constant, constant_calls = set(constants), []
    for call in calls:
        if call.operation not in RANDOM and is_constant.issuperset(names_in(call.arguments)):
            is_constant.update(call.results)
            constant_calls.append(call)
    masks = {call.arguments["attn_mask"] for call in calls if call.operation == ATTENTION}
    masks &= is_constant

    @cache
    def forms() -> dict[Name, Any]:
        def compute() -> list[Any]:
            given = {name: Tensor.plain(jnp.asarray(value)) for name, value in constants.items()}
            tensors = evaluate(needed_for(constant_calls, masks), given, jnp.float32)
            return [_form(tensors[mask].laid_out()) for mask in masks]

        return dict(zip(masks, jax.jit(compute)(), strict=True))

    def simplified(call: Call) -> Call:
        if call.operation != ATTENTION or call.arguments["attn_mask"] not in masks:
            return call
        shows_all, is_causal = map(bool, forms()[call.arguments["attn_mask"]])
        changed = {"attn_mask": None, "is_causal": not shows_all} if shows_all or is_causal else {}
        return call._replace(arguments=call.arguments | changed)

    return list(map(simplified, calls))


def _form(mask: Any) -> tuple[Any, Any]:
    """Whether it hides nothing, and whether it hides just the future."""
    shown, hidden = (mask, ~mask) if mask.dtype == bool else (mask == 0, mask <= HIDING)
    rows, columns = jnp.atleast_2d(mask).shape[-2:]
    is_causal = jnp.where(jnp.tri(rows, columns, dtype=bool), shown, hidden).all()
    return shown.all(), is_causal & (min(rows, columns) > 1)


def needed_for(calls: list[Call], wanted: set[Name]) -> list[Call]:
    wanted, needed = set(wanted), []
    for call in reversed(calls):
        if wanted.intersection(call.results):
            wanted.update(names_in(call.arguments))
            needed.append(call)
    return needed[::-1]
