"""Batch norm with its gradient written out: two sums and one pass each way."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from flax import linen as nn

from paradnn.engine.formulations.rule import Formulation


def batch_norm(
    module: nn.Module, method: str, args: tuple[Any, ...], device: Any
) -> Formulation | None:
    if type(module) is not nn.BatchNorm or method != "__call__" or len(args) != 1:
        return None
    plain = module.axis == -1 and module.axis_name is None and module.use_scale and module.use_bias
    if not plain or module.use_running_average is not False:
        return None

    def apply() -> jax.Array:
        scale, bias = (module.variables["params"][name] for name in ("scale", "bias"))
        y, mean, variance = _normalise(args[0].astype(jnp.float32), scale, bias, module.epsilon)
        for name, value in (("mean", mean), ("var", variance)):
            running = module.momentum * module.get_variable("batch_stats", name)
            fresh = (1 - module.momentum) * jax.lax.stop_gradient(value)
            module.put_variable("batch_stats", name, running + fresh)
        return y.astype(module.dtype or jnp.result_type(args[0], scale))

    return Formulation("fused-batch-norm", apply)


def _mean(x: jax.Array) -> jax.Array:
    return x.mean(range(x.ndim - 1))


@partial(jax.custom_vjp, nondiff_argnums=(3,))
def _normalise(
    x: jax.Array, scale: jax.Array, bias: jax.Array, epsilon: float
) -> tuple[jax.Array, ...]:
    return _forward(x, scale, bias, epsilon)[0]


def _forward(
    x: jax.Array, scale: jax.Array, bias: jax.Array, epsilon: float
) -> tuple[tuple[jax.Array, ...], Any]:
    mean = _mean(x)
    variance = jnp.maximum(_mean(x * x) - mean * mean, 0)
    inverse = jax.lax.rsqrt(variance + epsilon)
    slope = scale * inverse
    return (x * slope + (bias - mean * slope), mean, variance), (x, mean, inverse, slope)


def _backward(epsilon: float, saved: Any, grads: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
    x, mean, inverse, slope = saved
    grad, count = grads[0], x.size // x.shape[-1]
    mean_grad = _mean(grad)
    mean_grad_normalised = (_mean(grad * x) - mean_grad * mean) * inverse
    x_factor = -slope * mean_grad_normalised * inverse
    return (
        grad * slope + x * x_factor - (slope * mean_grad + x_factor * mean),
        mean_grad_normalised * count,
        mean_grad * count,
    )


_normalise.defvjp(_forward, _backward)
