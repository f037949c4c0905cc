"""State-space language models: Dao and Gu's Mamba-2, with one group of heads."""

import math
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import linen as nn

from paradnn.families.initialisers import BIAS, LECUN, ONES, Dense, Normal, RMSNorm
from paradnn.families.layers import layers_with_cache

CHUNK, TAPS, WIDEST_HEAD = 64, 4, 64
Linear = partial(Dense, use_bias=False, kernel_init=LECUN)


class Cache(NamedTuple):
    """One layer's. Its size does not depend on the length."""

    # The last inputs of the convolution: (batch, TAPS - 1, channels).
    recent: jax.Array
    # (batch, heads, head_dim, state_size)
    state: jax.Array


def chunked_scan(x: jax.Array, log_decay: jax.Array, b: jax.Array, c: jax.Array) -> Any:
    """The outputs `state @ c` of `state = decay * state + outer(x, b)`, and the last state.

    `x` is (batch, length, heads, head_dim), `log_decay` lacks the last of those, and `b` and `c`
    are (batch, length, state_size). Within a chunk it is matmuls, and only the chunks are scanned.
    """
    length, dtype = x.shape[1], x.dtype
    size = min(CHUNK, length)

    def chunks(array: jax.Array) -> jax.Array:
        padding = [(0, 0), (0, -length % size)] + [(0, 0)] * (array.ndim - 2)
        return jnp.pad(array, padding).reshape(len(array), -1, size, *array.shape[2:])

    x, b, c = map(chunks, (x, b, c))
    faded = jnp.cumsum(chunks(log_decay), axis=2).swapaxes(2, 3)
    between = jnp.where(jnp.tri(size, dtype=bool), faded[..., None] - faded[..., None, :], -jnp.inf)
    mixing = jnp.einsum("bcln,bcsn->bcls", c, b)[:, :, None] * jnp.exp(between).astype(dtype)
    within = jnp.einsum("bchls,bcshp->bclhp", mixing, x)

    def by_position(log_factor: jax.Array) -> jax.Array:
        return jnp.exp(log_factor).swapaxes(2, 3)[..., None].astype(dtype)

    added = jnp.einsum("bcshp,bcsn->cbhpn", x * by_position(faded[..., -1:] - faded), b)
    kept = jnp.exp(faded[..., -1]).swapaxes(0, 1)[..., None, None].astype(dtype)
    last, entering = jax.lax.scan(
        lambda state, chunk: (chunk[0] * state + chunk[1], state),
        jnp.zeros_like(added[0]),
        (kept, added),
    )
    y = within + jnp.einsum("cbhpn,bcln->bclhp", entering, c) * by_position(faded)
    return y.reshape(len(y), -1, *y.shape[3:])[:, :length], last


class Layer(nn.Module):
    state_size: int
    decode: bool
    dtype: Any = jnp.float32

    @nn.compact
    def __call__(self, x: jax.Array, cache: Cache | None) -> tuple[jax.Array, Cache | None]:
        """`x` is (batch, tokens, width): sequences from their start, or one token to decode."""
        (batch, length, width), earlier = x.shape, cache if self.decode else None
        inner, channels = 2 * width, 2 * width + 2 * self.state_size
        heads = inner // math.gcd(inner, WIDEST_HEAD)
        normed = RMSNorm(dtype=self.dtype, name="norm")(x)
        projected = Linear(inner + channels + heads, dtype=self.dtype, name="input")(normed)
        gate, raw, step = jnp.split(projected, [inner, inner + channels], axis=-1)

        before = earlier.recent if earlier else jnp.zeros((batch, TAPS - 1, channels), self.dtype)
        window = jnp.concatenate([before, raw], axis=1)
        taps = self.param("taps", LECUN, (TAPS, channels)).astype(self.dtype)
        bias = self.param("bias", BIAS, (channels,)).astype(self.dtype)
        mixed = nn.silu(sum((window[:, n : n + length] * taps[n] for n in range(TAPS)), bias))
        values, b, c = jnp.split(mixed, [inner, inner + self.state_size], axis=-1)
        values = values.reshape(batch, length, heads, -1)

        step_bias = self.param("step_bias", Normal(1, mean=-4), (heads,))
        step = nn.softplus(step.astype(jnp.float32) + step_bias)
        log_decay = -step * jnp.exp(self.param("log_rate", Normal(0.25, mean=1), (heads,)))
        scaled = values * step[..., None].astype(self.dtype)
        if earlier:
            decay = jnp.exp(log_decay[:, 0, :, None, None]).astype(self.dtype)
            state = decay * earlier.state + scaled[:, 0, ..., None] * b[:, None]
            y = jnp.einsum("bhpn,bln->blhp", state, c)
        else:
            y, state = chunked_scan(scaled, log_decay, b, c)
        y += values * self.param("skip", ONES, (heads,))[:, None].astype(self.dtype)
        y = RMSNorm(dtype=self.dtype, name="gated_norm")(y.reshape(gate.shape) * nn.silu(gate))
        x += Linear(width, dtype=self.dtype, name="output")(y)
        return x, cache and Cache(window[:, length:], state)


class Ssm(nn.Module):
    """Training keeps no cache. Otherwise the logits are those of the last position alone."""

    layers: int
    width: int
    state_size: int
    length: int
    vocab_size: int
    dtype: Any = jnp.float32

    @nn.compact
    def __call__(self, tokens: jax.Array, train: bool, decode: bool = False) -> jax.Array:
        # The embedding is the output layer too, and the logits are to be of order 1.
        small, inner = Normal(1 / self.width), 2 * self.width
        embed = nn.Embed(self.vocab_size, self.width, self.dtype, embedding_init=small, name="tied")
        head_dim, batch = math.gcd(inner, WIDEST_HEAD), len(tokens)
        empty = Cache(
            jnp.zeros((batch, TAPS - 1, inner + 2 * self.state_size), self.dtype),
            jnp.zeros((batch, inner // head_dim, head_dim, self.state_size), self.dtype),
        )
        layer = Layer(
            self.state_size, decode and not self.is_initializing(), self.dtype, parent=None
        )
        layers = [(layer, None if train else empty)] * self.layers
        x = layers_with_cache(self, layers, embed(tokens))
        return embed.attend(RMSNorm(dtype=self.dtype, name="norm")(x if train else x[:, -1]))

    def inputs(self, key: jax.Array, batch_size: int) -> jax.Array:
        return jax.random.randint(key, (batch_size, self.length), 0, self.vocab_size)

    def decode_inputs(self, key: jax.Array, batch_size: int) -> jax.Array:
        return jax.random.randint(key, (batch_size, 1), 0, self.vocab_size)

    def tokens(self, batch_size: int) -> int:
        return batch_size * self.length
