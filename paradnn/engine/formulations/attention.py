"""cuDNN's fused attention, which never stores the matrix of scores."""

from functools import partial
from typing import Any

import jax
from flax import linen as nn

from paradnn.engine.compat import compute_capability
from paradnn.engine.formulations.rule import Formulation
from paradnn.families.layers import Attention

AMPERE = 8.0
WIDEST_HEAD = 128


def fused_attention(
    module: nn.Module, method: str, args: tuple[Any, ...], kwargs: dict[str, Any], device: Any
) -> Formulation | None:
    if not isinstance(module, Attention) or method != "__call__" or kwargs:
        return None
    query, key, _ = args
    has_kernel = (compute_capability(device) or 0) >= AMPERE and query.dtype.itemsize == 2
    head_fits = query.shape[-1] % 8 == 0 and query.shape[-1] <= WIDEST_HEAD
    lengths_are_even = query.shape[1] % 2 == key.shape[1] % 2 == 0
    if not (has_kernel and head_fits and lengths_are_even):
        return None
    fused = partial(jax.nn.dot_product_attention, is_causal=module.causal, implementation="cudnn")
    return Formulation("cudnn-attention", fused)
