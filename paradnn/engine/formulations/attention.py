"""Attention that never holds the whole matrix of scores: a library's kernel, or else in blocks.

Arrays are (batch, length, heads, head_dim), and the keys and values may have fewer heads.
"""

import math
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from flax import linen as nn

from paradnn.costs.attention import (
    BLOCK,
    CUDNN,
    IN_BLOCKS,
    KERNELS,
    LONG_SEQUENCE,
    PALLAS,
    PALLAS_TILE,
    choose_attention,
)
from paradnn.costs.tuning import Tuned
from paradnn.engine.compat import compute_capability
from paradnn.engine.formulations.blocked_attention import attend_in_blocks
from paradnn.engine.formulations.rule import Formulation, Target
from paradnn.families.layers import Attention

# cuDNN's kernel cannot be compiled without its GPU. Blocks this small need as little memory.
STAND_IN_BLOCK = 64


def attention(
    module: nn.Module, method: str, args: tuple[Any, ...], kwargs: dict[str, Any], target: Target
) -> Formulation | None:
    if not isinstance(module, Attention) or method != "__call__" or kwargs:
        return None
    (query, key, _), device, causal = args, target.device, module.causal
    lengths = query.shape[1], key.shape[1]
    kind = Tuned.LONG_ATTENTION if min(lengths) >= LONG_SEQUENCE else Tuned.SHORT_ATTENTION
    name = choose_attention(
        device.platform,
        compute_capability(device),
        query.dtype.name,
        lengths,
        query.shape[-1],
        {*target.without, *(KERNELS - {target.winner(kind)})},
    )
    if name == CUDNN and target.is_absent:
        return Formulation(name, partial(attend_in_blocks, causal, STAND_IN_BLOCK))
    if name == CUDNN and any(length % 2 for length in lengths):
        return Formulation(name, target.placement.on_each_device(partial(attend_padded, causal)))
    if name == CUDNN:
        kernel = partial(jax.nn.dot_product_attention, is_causal=causal, implementation="cudnn")
        return Formulation(name, kernel)
    if name == PALLAS:
        return Formulation(name, target.placement.on_each_device(partial(attend_by_pallas, causal)))
    if name == IN_BLOCKS:
        return Formulation(name, partial(attend_in_blocks, causal, BLOCK))
    return None


def attend_padded(
    causal: bool, query: jax.Array, key: jax.Array, value: jax.Array, kernel: Any = "cudnn"
) -> jax.Array:
    """JAX trains with cuDNN's kernel only at even lengths, and a ViT has 197 positions."""
    queries, keys, values = (
        jnp.pad(x, ((0, 0), (0, x.shape[1] % 2), (0, 0), (0, 0))) for x in (query, key, value)
    )
    attended = jax.nn.dot_product_attention(
        queries,
        keys,
        values,
        is_causal=causal,
        query_seq_lengths=jnp.full(len(query), query.shape[1], jnp.int32),
        key_value_seq_lengths=jnp.full(len(key), key.shape[1], jnp.int32),
        implementation=kernel,
    )
    return attended[:, : query.shape[1]]


def attend_by_pallas(
    causal: bool, query: jax.Array, key: jax.Array, value: jax.Array, interpret: bool = False
) -> jax.Array:
    """JAX's splash attention for TPUs. With `interpret` it runs on any device."""
    from jax.experimental.pallas.ops.tpu import splash_attention as splash

    _, queries, heads, head_dim = query.shape
    lengths = queries, key.shape[1]
    mask = splash.CausalMask(lengths) if causal else splash.FullMask(lengths)
    rows, columns = (math.gcd(length, BLOCK) for length in lengths)
    blocks = splash.BlockSizes(
        block_q=rows,
        block_q_dq=rows,
        block_q_dkv=rows,
        block_kv=columns,
        block_kv_dq=columns,
        block_kv_dkv=columns,
    )
    kernel = splash.make_splash_mha_single_device(
        splash.MultiHeadMask([mask] * heads), block_sizes=blocks, interpret=interpret
    )
    # The matrix unit would pad a narrow head anyway, and older kernels refuse one.
    padding = [(0, 0)] * 3 + [(0, -head_dim % PALLAS_TILE)]
    by_head = (jnp.pad(x, padding).swapaxes(1, 2) for x in (query * head_dim**-0.5, key, value))
    return jax.vmap(kernel)(*by_head).swapaxes(1, 2)[..., :head_dim]
