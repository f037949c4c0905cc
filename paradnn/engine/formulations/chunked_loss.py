"""A language model's loss, from the logits of one chunk of tokens at a time.

A chunk's gradients are taken as soon as its loss is, so no logits are kept or computed again.
"""

from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from flax import linen as nn

from paradnn.costs.loss import CHUNKED_LOSS, loss_chunks
from paradnn.engine.formulations.rule import Target
from paradnn.engine.tracing.model import Model, Tree, cross_entropies
from paradnn.families.llm.model import Llm


def with_chunked_loss(model: Model, target: Target, used: set[str]) -> Model:
    """Its `apply` gives the two operands of the logits' matmul, and its `loss` multiplies them."""
    variant = target.placement.variant
    if (chunks := loss_chunks(variant)) == 1 or CHUNKED_LOSS in target.without:
        return model
    used.add(CHUNKED_LOSS)

    def intercept(call: Any, args: Any, kwargs: Any, context: Any) -> Any:
        is_logits = isinstance(context.module, Llm) and context.method_name == "logits"
        return args if is_logits else call(*args, **kwargs)

    def apply(params: Tree, state: Tree, inputs: Tree) -> tuple[Tree, Tree]:
        with nn.intercept_methods(intercept):
            return model.apply(params, state, inputs)

    def loss(operands: Tree, inputs: Tree, labels: jax.Array) -> jax.Array:
        x, matrix = operands
        return chunked_cross_entropy(x, matrix, labels, chunks, variant.replicas)

    return replace(model, apply=apply, loss=loss)


def chunked_cross_entropy(
    x: jax.Array, matrix: jax.Array, labels: jax.Array, chunks: int, replicas: int
) -> jax.Array:
    """The mean cross-entropy of `x @ matrix`."""

    def in_chunks(array: jax.Array) -> jax.Array:
        """(batch, tokens, ...) -> (chunks, replicas, tokens of a chunk, ...), padded with zeros"""
        rest = array.shape[2:]
        array = array.reshape(replicas, -1, *rest)
        array = jnp.pad(array, [(0, 0), (0, -array.shape[1] % chunks), *[(0, 0)] * len(rest)])
        return array.reshape(replicas, chunks, -1, *rest).swapaxes(0, 1)

    is_token = jnp.ones(labels.shape, jnp.float32)
    return _summed(in_chunks(x), matrix, in_chunks(labels), in_chunks(is_token)) / labels.size


def _chunk_loss(x: jax.Array, matrix: jax.Array, labels: jax.Array, is_token: jax.Array) -> Any:
    return (cross_entropies(x @ matrix, labels) * is_token).sum()


@jax.custom_vjp
def _summed(x: jax.Array, matrix: jax.Array, labels: jax.Array, is_token: jax.Array) -> jax.Array:
    return _forward(x, matrix, labels, is_token)[0]


def _forward(
    x: jax.Array, matrix: jax.Array, labels: jax.Array, is_token: jax.Array
) -> tuple[jax.Array, Any]:
    # Each replica sums its own gradient of the matrix, so that devices exchange it only once.
    on_replicas = partial(jax.vmap, in_axes=(0, None, 0, 0))
    gradients = on_replicas(jax.value_and_grad(_chunk_loss, argnums=(0, 1)))

    def visit(total: jax.Array, chunk: Any) -> tuple[jax.Array, Any]:
        loss, (x_grad, matrix_grad) = gradients(chunk[0], matrix, *chunk[1:])
        return total + matrix_grad, (loss, x_grad)

    zeros = jnp.zeros((x.shape[1], *matrix.shape), jnp.float32)
    matrix_grads, (losses, x_grad) = jax.lax.scan(visit, zeros, (x, labels, is_token))
    return losses.sum(), (x_grad, matrix_grads)


def _backward(saved: Any, scale: jax.Array) -> tuple[Any, ...]:
    x_grad, matrix_grads = saved
    dtype = x_grad.dtype
    matrix_grad = jax.lax.reduce_sum((matrix_grads * scale).astype(dtype), (0,))
    return (x_grad * scale).astype(dtype), matrix_grad, None, None


_summed.defvjp(_forward, _backward)
