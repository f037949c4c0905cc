"""Stacked recurrent networks that predict a token at every position."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import linen as nn

from paradnn.families.initialisers import LECUN, Dense, Normal

# Arrays of shape (batch, width). The first is the cell's output.
State = tuple[jax.Array, ...]


class Cell(NamedTuple):
    """`update` takes the state and the projections of the input and of the last output."""

    gates: int
    states: int
    update: Callable[[State, jax.Array, jax.Array], State]


def _basic(state: State, projected_input: jax.Array, recurrent: jax.Array) -> State:
    return (jnp.tanh(projected_input + recurrent),)


def _lstm(state: State, projected_input: jax.Array, recurrent: jax.Array) -> State:
    input_gate, forget_gate, candidate, output_gate = jnp.split(
        projected_input + recurrent, 4, axis=-1
    )
    memory = nn.sigmoid(forget_gate) * state[1] + nn.sigmoid(input_gate) * jnp.tanh(candidate)
    return nn.sigmoid(output_gate) * jnp.tanh(memory), memory


def _gru(state: State, projected_input: jax.Array, recurrent: jax.Array) -> State:
    # The reset gate acts after the matmul, as in cuDNN, PyTorch and Flax.
    x_reset, x_update, x_new = jnp.split(projected_input, 3, axis=-1)
    h_reset, h_update, h_new = jnp.split(recurrent, 3, axis=-1)
    update_gate = nn.sigmoid(x_update + h_update)
    candidate = jnp.tanh(x_new + nn.sigmoid(x_reset + h_reset) * h_new)
    return (candidate + update_gate * (state[0] - candidate),)


CELLS = {
    "basic": Cell(1, 1, _basic),
    "lstm": Cell(4, 2, _lstm),
    "gru": Cell(3, 1, _gru),
    # Only PyTorch's models have this one.
    "relu": Cell(
        1, 1, lambda _, projected_input, recurrent: (nn.relu(projected_input + recurrent),)
    ),
}


def project(state: State, kernel: jax.Array, bias: jax.Array | None) -> jax.Array:
    return state[0] @ kernel if bias is None else state[0] @ kernel + bias


class Recurrent(nn.Module):
    """One layer of cells as wide as its input, with one bias per gate."""

    cell: str
    dtype: Any = jnp.float32

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        """(length, batch, width) -> (length, batch, width)"""
        width, gates = x.shape[-1], CELLS[self.cell].gates
        projected_input = Dense(gates * width, kernel_init=LECUN, dtype=self.dtype, name="input")(x)
        # With a gain above 1 the gradient through time would grow with the length.
        kernel = self.param("recurrent", Normal(0.5, per_input=True), (width, gates * width))
        zeros = (jnp.zeros((x.shape[1], width), projected_input.dtype),) * CELLS[self.cell].states
        return self.unroll(projected_input, kernel.astype(self.dtype), zeros, None)[0]

    def unroll(
        self, projected_input: jax.Array, kernel: jax.Array, first: State, bias: jax.Array | None
    ) -> tuple[jax.Array, State]:
        """The outputs, of (length, batch, width), and the last state.

        `projected_input` is (length, batch, gates * width), and `kernel` is (width, gates * width).
        """
        cell = CELLS[self.cell]

        def advance(state: State, input_now: jax.Array) -> tuple[State, jax.Array]:
            state = cell.update(state, input_now, project(state, kernel, bias))
            return state, state[0]

        last, outputs = jax.lax.scan(advance, first, projected_input)
        return outputs, last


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
        embed = nn.Embed(self.vocab_size, self.embedding_size, self.dtype, embedding_init=Normal(1))
        x = embed(tokens.T)
        for _ in range(self.layers):
            x = Recurrent(self.cell, self.dtype)(x)
        return Dense(self.vocab_size, dtype=self.dtype)(x).swapaxes(0, 1)

    def inputs(self, key: jax.Array, batch_size: int) -> jax.Array:
        return jax.random.randint(key, (batch_size, self.length), 0, self.vocab_size)

    def tokens(self, batch_size: int) -> int:
        return batch_size * self.length
