"""Fully connected networks."""

from typing import Any

import jax
import jax.numpy as jnp
from flax import linen as nn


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
        for _ in range(self.layers):
            x = nn.relu(nn.Dense(self.nodes, dtype=self.dtype)(x))
        return nn.Dense(self.output_size, dtype=self.dtype)(x)

    def inputs(self, key: jax.Array, batch_size: int) -> jax.Array:
        return jax.random.normal(key, (batch_size, self.input_size))
