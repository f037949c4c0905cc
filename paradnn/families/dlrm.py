"""Recommenders in the form of DLRM (Naumov and others, 2019)."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn

from paradnn.families.fc import Hidden
from paradnn.families.initialisers import LECUN, Dense, Normal
from paradnn.families.layers import Stack

# As many as Criteo's click logs have.
DENSE_FEATURES = 13


class Dlrm(nn.Module):
    """Embedding bags and a bottom MLP, the dot product of each pair of those, and a top MLP."""

    tables: int
    rows: int
    embedding_size: int
    lookups: int
    layers: int
    nodes: int
    dtype: Any = jnp.float32

    @nn.compact
    def __call__(self, features: jax.Array, ids: jax.Array) -> jax.Array:
        """(batch, 13), (batch, tables, lookups) -> (batch, 2), the logits of a click and of none"""
        bottom = nn.relu(self._mlp("bottom", features, self.embedding_size))
        bags = [self._bag(*table) for table in self.touched_rows((features, ids)).items()]
        vectors = jnp.stack([bottom, *bags], axis=1)
        products = jnp.einsum("bie,bje->bij", vectors, vectors)
        pairs = products[:, *np.tril_indices(self.tables + 1, -1)]
        return self._mlp("top", jnp.concatenate([bottom, pairs], axis=-1), 2)

    def _mlp(self, name: str, x: jax.Array, outputs: int) -> jax.Array:
        hidden = partial(Hidden, self.nodes, self.dtype)
        x = Stack(hidden, self.layers - 1, name=f"{name}_stack")(hidden(name=f"{name}_input")(x))
        return Dense(outputs, kernel_init=LECUN, dtype=self.dtype, name=f"{name}_output")(x)

    def _bag(self, name: str, ids: jax.Array) -> jax.Array:
        # A bag's sum has a length of about 1, which keeps its dot products of order 1.
        initialiser = Normal(1 / (self.lookups * self.embedding_size))
        table = self.param(name, initialiser, (self.rows, self.embedding_size))
        # A training step gathers the rows itself, to get their gradient and not the table's.
        is_gathered = self.has_variable("rows", name)
        with jax.named_scope(name):
            rows = self.get_variable("rows", name) if is_gathered else table[ids]
            return rows.sum(axis=1).astype(self.dtype)

    def touched_rows(self, inputs: tuple[jax.Array, jax.Array]) -> dict[str, jax.Array]:
        """For each table, the rows that these inputs look up."""
        return {f"table_{number}": inputs[1][:, number] for number in range(self.tables)}

    def inputs(self, key: jax.Array, batch_size: int) -> tuple[jax.Array, jax.Array]:
        first, second = jax.random.split(key)
        ids = jax.random.randint(second, (batch_size, self.tables, self.lookups), 0, self.rows)
        return jax.random.normal(first, (batch_size, DENSE_FEATURES)), ids
