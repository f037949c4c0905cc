"""Fully connected networks."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from flax import linen as nn

from paradnn.families.initialisers import Dense
from paradnn.families.layers import Stack


class Hidden(nn.Module):
    nodes: int
    dtype: Any = jnp.float32

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        return nn.relu(Dense(self.nodes, dtype=self.dtype)(x))


class Fc(nn.Module):
    """`layers` dense ReLU layers of `nodes` units, then a dense output layer."""

    layers: int
    nodes: int
    input_size: int
    output_size: int
    dtype: Any = jnp.float32

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        """(batch, input_size) -> (batch, output_size)"""
        hidden = partial(Hidden, self.nodes, self.dtype)
        x = Stack(hidden, self.layers - 1, name="stack")(hidden(name="input")(x))
        return Dense(self.output_size, dtype=self.dtype, name="output")(x)

    def inputs(self, key: jax.Array, batch_size: int) -> jax.Array:
        return jax.random.normal(key, (batch_size, self.input_size))
