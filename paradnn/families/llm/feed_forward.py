"""A layer's feed-forward: a dense one, or a mixture of experts."""

from collections.abc import Callable
from typing import Protocol

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn

from paradnn.arrays import Indices
from paradnn.families.initialisers import BIAS, Normal
from paradnn.families.llm.parts import ADAPTER, ADAPTER_VARIANCE, Linear, Part
from paradnn.spec.llm_sizes import LlmSizes

# The names of a layer's experts, and within them of the matrices that no token is routed to.
EXPERTS, IDLE = "experts", "idle"

# Gives the function that a matrix computes, from its name and its numbers of inputs and outputs.
Matrices = Callable[[str, int, int], Callable[[jax.Array], jax.Array]]


def _feed_forward(x: jax.Array, sizes: LlmSizes, ffn: int, matrix: Matrices) -> jax.Array:
    activation = nn.silu if sizes.activation == "swiglu" else nn.gelu
    if sizes.is_gated:
        hidden = activation(matrix("gate", sizes.width, ffn)(x)) * matrix("up", sizes.width, ffn)(x)
    else:
        hidden = activation(matrix("up", sizes.width, ffn)(x))
    return matrix("down", ffn, sizes.width)(hidden)


class FeedForward(Part):
    ffn: int

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        return _feed_forward(x, self.sizes, self.ffn, self.linear)


def draw_experts(sizes: LlmSizes, batch: int, tokens: int, touched: int) -> Indices:
    """The experts of each token, as (batch * tokens, active_experts).

    The tokens are shuffled with a fixed seed, and then dealt to the experts in turn. Training
    shuffles each sequence on its own, so that no layout changes the result.
    """
    groups = batch if sizes.mode == "train" else sizes.replicas
    places = np.arange(batch * tokens).reshape(groups, -1)
    turns = places[:, np.random.default_rng(0).permutation(places.shape[1])].reshape(-1, 1)
    return (turns * sizes.active_experts + np.arange(sizes.active_experts)) % touched


class Routing(Protocol):
    """How tokens reach their experts, as rows, and how the results return."""

    def dispatch(self, x: jax.Array) -> jax.Array:
        """(tokens, width) -> rows"""

    def multiply(self, rows: jax.Array, matrices: jax.Array) -> jax.Array:
        """Each row by the matrix of its expert."""

    def for_rows(self, biases: jax.Array) -> jax.Array:
        """(experts, size) -> what can be added to the rows"""

    def collect(self, rows: jax.Array) -> jax.Array:
        """rows -> (tokens, active_experts, width)"""


class SortedRouting:
    """The rows are sorted by expert, for JAX's grouped matmul."""

    def __init__(self, chosen: Indices, touched: int) -> None:
        self._chosen = chosen
        self._order = np.argsort(chosen, axis=None, kind="stable")
        self._loads = np.bincount(chosen.ravel(), minlength=touched).astype(np.int32)

    def dispatch(self, x: jax.Array) -> jax.Array:
        return x[self._order // self._chosen.shape[1]]

    def multiply(self, rows: jax.Array, matrices: jax.Array) -> jax.Array:
        return jax.lax.ragged_dot(rows, matrices, jnp.asarray(self._loads))

    def for_rows(self, biases: jax.Array) -> jax.Array:
        return biases[self._chosen.ravel()[self._order]]

    def collect(self, rows: jax.Array) -> jax.Array:
        return rows[np.argsort(self._order).reshape(self._chosen.shape)]


class Experts(Part):
    """The routing is drawn beforehand, and the router's scores weigh each token's experts.

    To a random router all experts are alike, so the `touched` ones are the first. They have arrays
    of their own, which a matmul can read whole and in place.
    """

    touched: int

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        sizes = self.sizes
        chosen = draw_experts(sizes, len(x), x.shape[1], self.touched)
        routing, tokens = self.routing(chosen), x.reshape(-1, sizes.width)
        scores = Linear(sizes.width, sizes.experts, self.dtype, sizes.biases, name="router")(tokens)
        scores = jax.vmap(lambda own, experts: own[experts])(scores, chosen)
        shares = nn.softmax(scores.astype(jnp.float32)).astype(self.dtype)

        def matrix(name: str, inputs: int, outputs: int) -> Callable[[jax.Array], jax.Array]:
            own = _ExpertLinear(sizes, self.dtype, self.touched, outputs, name=name)
            return lambda rows: own(rows, routing)

        results = _feed_forward(routing.dispatch(tokens), sizes, sizes.ffn, matrix)
        return (routing.collect(results) * shares[..., None]).sum(1).reshape(x.shape)

    def routing(self, chosen: Indices) -> Routing:
        return SortedRouting(chosen, self.touched)


class _ExpertLinear(Part):
    touched: int
    outputs: int

    @nn.compact
    def __call__(self, rows: jax.Array, routing: Routing) -> jax.Array:
        sizes, inputs, outputs = self.sizes, rows.shape[-1], self.outputs

        def times(x: jax.Array, name: str, columns: int, variance: float) -> jax.Array:
            matrices = self.param(name, Normal(variance), (self.touched, x.shape[-1], columns))
            return routing.multiply(x, matrices.astype(self.dtype))

        if idle := sizes.experts - self.touched:
            self.param(IDLE, Normal(1 / inputs), (idle, inputs, outputs))
        y = times(rows, "kernel", outputs, 1 / inputs)
        if sizes.biases:
            biases = self.param("bias", BIAS, (sizes.experts, outputs))
            y += routing.for_rows(biases.astype(self.dtype))
        if sizes.lora_rank:
            thin = times(rows, f"first_{ADAPTER}", sizes.lora_rank, 1 / inputs)
            y += times(thin, f"second_{ADAPTER}", outputs, ADAPTER_VARIANCE)
        return y
