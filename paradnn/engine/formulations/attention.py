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
    CUDNN,
    IN_BLOCKS,
    KERNELS,
    LONG_SEQUENCE,
    PALLAS,
    PALLAS_TILE,
    block_for,
    choose_attention,
)
from paradnn.costs.tuning import ProbedKind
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
    (query, key, value), device, causal = args, target.device, module.causal
    lengths = query.shape[1], key.shape[1]
    kind = (
        ProbedKind.LONG_ATTENTION if min(lengths) >= LONG_SEQUENCE else ProbedKind.SHORT_ATTENTION
    )
    name = choose_attention(
        device.platform,
        compute_capability(device),
        query.dtype.name,
        lengths,
        (query.shape[-1], value.shape[-1]),
        {*target.without, *(KERNELS - {target.winner(kind)})},
    )
    window, on_each_device = module.window, target.placement.on_each_device
    if name == CUDNN and target.is_absent:
        return Formulation(name, partial(attend_in_blocks, causal, STAND_IN_BLOCK, window=window))
    if name == CUDNN and any(length % 2 for length in lengths):
        return Formulation(name, on_each_device(partial(attend_padded, causal, window=window)))
    if name == CUDNN:
        return Formulation(name, partial(_by_jax, causal, window, "cudnn"))
    if name == PALLAS:
        return Formulation(name, on_each_device(partial(attend_by_pallas, causal, window=window)))
    if name == IN_BLOCKS:
        return Formulation(
            name, partial(attend_in_blocks, causal, block_for(window), window=window)
        )
    return None


def _by_jax(causal: bool, window: int, kernel: Any, *arrays: Any, **lengths: Any) -> jax.Array:
    reach = (window - 1, 0) if window else None
    return jax.nn.dot_product_attention(
        *arrays, is_causal=causal, local_window_size=reach, implementation=kernel, **lengths
    )


def attend_padded(
    causal: bool,
    query: jax.Array,
    key: jax.Array,
    value: jax.Array,
    kernel: Any = "cudnn",
    window: int = 0,
) -> jax.Array:
    """JAX trains with cuDNN's kernel only at even lengths, and a ViT has 197 positions."""
    queries, keys, values = (
        jnp.pad(x, ((0, 0), (0, x.shape[1] % 2), (0, 0), (0, 0))) for x in (query, key, value)
    )
    attended = _by_jax(
        causal,
        window,
        kernel,
        queries,
        keys,
        values,
        query_seq_lengths=jnp.full(len(query), query.shape[1], jnp.int32),
        key_value_seq_lengths=jnp.full(len(key), key.shape[1], jnp.int32),
    )
    return attended[:, : query.shape[1]]


def attend_by_pallas(
    causal: bool,
    query: jax.Array,
    key: jax.Array,
    value: jax.Array,
    interpret: bool = False,
    window: int = 0,
) -> jax.Array:
    """JAX's splash attention for TPUs. With `interpret` it runs on any device."""
    from jax.experimental.pallas.ops.tpu import splash_attention as splash

    _, queries, heads, head_dim = query.shape
    lengths = queries, key.shape[1]
    mask: Any = splash.CausalMask(lengths) if causal else splash.FullMask(lengths)
    if window:
        mask = splash.LocalMask(lengths, (window - 1, 0), offset=0)
    rows, columns = (math.gcd(length, block_for(window)) for length in lengths)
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
    by_head = (
        jnp.pad(x, [(0, 0)] * 3 + [(0, -x.shape[-1] % PALLAS_TILE)]).swapaxes(1, 2)
        for x in (query * head_dim**-0.5, key, value)
    )
    return jax.vmap(kernel)(*by_head).swapaxes(1, 2)[..., : value.shape[-1]]
