"""cuDNN's fused attention, which never stores the matrix of scores."""

import re
from functools import partial
from typing import Any

import jax
from flax import linen as nn

from paradnn.engine.formulations.rule import Formulation
from paradnn.families.layers import Attention
from paradnn.hardware.arithmetic import AMPERE

WIDEST_HEAD = 128


def fused_attention(
    module: nn.Module, method: str, args: tuple[Any, ...], device: Any
) -> Formulation | None:
    if not isinstance(module, Attention) or method != "__call__":
        return None
    query, key, _ = args
    capability = str(getattr(device, "compute_capability", ""))
    head = query.shape[-1]
    if (
        not re.fullmatch(r"\d+\.\d+", capability)
        or float(capability) < AMPERE
        or query.dtype.itemsize != 2
        or head % 8
        or head > WIDEST_HEAD
        or query.shape[1] % 2
        or key.shape[1] % 2
    ):
        return None
    fused = partial(jax.nn.dot_product_attention, is_causal=module.causal, implementation="cudnn")
    return Formulation("cudnn-attention", lambda: fused(*args))
