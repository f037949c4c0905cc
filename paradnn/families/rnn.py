"""Stacked recurrent networks that predict a token at every position."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import linen as nn

# Arrays of shape (batch, width). The first is the cell's output.
State = tuple[jax.Array, ...]


class Cell(NamedTuple):
    """`update` takes the state, the input's product (with the bias) and the output's product."""

    gates: int
    states: int
    update: Callable[[State, jax.Array, jax.Array], State]


def _basic(state: State, driven: jax.Array, recurrent: jax.Array) -> State:
    return (jnp.tanh(driven + recurrent),)


def _lstm(state: State, driven: jax.Array, recurrent: jax.Array) -> State:
    admit, keep, candidate, emit = jnp.split(driven + recurrent, 4, axis=-1)
    memory = nn.sigmoid(keep) * state[1] + nn.sigmoid(admit) * jnp.tanh(candidate)
    return nn.sigmoid(emit) * jnp.tanh(memory), memory


def _gru(state: State, driven: jax.Array, recurrent: jax.Array) -> State:
    # The reset gate acts after the product, as in cuDNN, PyTorch and Flax.
    x_reset, x_keep, x_new = jnp.split(driven, 3, axis=-1)
    h_reset, h_keep, h_new = jnp.split(recurrent, 3, axis=-1)
    keep = nn.sigmoid(x_keep + h_keep)
    candidate = jnp.tanh(x_new + nn.sigmoid(x_reset + h_reset) * h_new)
    return (candidate + keep * (state[0] - candidate),)


CELLS = {"basic": Cell(1, 1, _basic), "lstm": Cell(4, 2, _lstm), "gru": Cell(3, 1, _gru)}


class Recurrent(nn.Module):
    """One layer of cells as wide as its input, with one bias per gate."""

    cell: str
    dtype: Any = jnp.float32

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        """(length, batch, width) -> (length, batch, width)"""
        width, gates = x.shape[-1], CELLS[self.cell].gates
        driven = nn.Dense(gates * width, dtype=self.dtype, name="input")(x)
        kernel = self.param("recurrent", nn.initializers.lecun_normal(), (width, gates * width))
        return self.unroll(driven, kernel.astype(self.dtype))

    def unroll(self, driven: jax.Array, kernel: jax.Array) -> jax.Array:
        """(length, batch, gates * width), (width, gates * width) -> (length, batch, width)"""
        cell = CELLS[self.cell]

        def advance(state: State, driven_now: jax.Array) -> tuple[State, jax.Array]:
            state = cell.update(state, driven_now, state[0] @ kernel)
            return state, state[0]

        rest = jnp.zeros((driven.shape[1], len(kernel)), driven.dtype)
        return jax.lax.scan(advance, (rest,) * cell.states, driven)[1]


class Rnn(nn.Module):
    """An embedding, `layers` recurrent layers and a dense layer back to the vocabulary."""

    cell: str
    layers: int
    embedding_size: int
    length: int
    vocab_size: int
    dtype: Any = jnp.float32

    @nn.compact
    def __call__(self, tokens: jax.Array) -> jax.Array:
        """(batch, length) -> (batch, length, vocab_size)"""
        x = nn.Embed(self.vocab_size, self.embedding_size, dtype=self.dtype)(tokens.T)
        for _ in range(self.layers):
            x = Recurrent(self.cell, self.dtype)(x)
        return nn.Dense(self.vocab_size, dtype=self.dtype)(x).swapaxes(0, 1)

    def inputs(self, key: jax.Array, batch_size: int) -> jax.Array:
        return jax.random.randint(key, (batch_size, self.length), 0, self.vocab_size)
