"""Batch norm with its gradient written out: two sums and one pass each way."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from flax import linen as nn

from paradnn.engine.formulations.rule import Formulation, Target


def batch_norm(
    module: nn.Module, method: str, args: tuple[Any, ...], kwargs: dict[str, Any], target: Target
) -> Formulation | None:
    if not isinstance(module, nn.BatchNorm) or method != "__call__":
        return None
    given = dict(zip(("x", "use_running_average"), args, strict=False)) | kwargs
    x, modes = given["x"], {module.use_running_average, given.get("use_running_average")}
    is_flaxs_own = type(module).__call__ is nn.BatchNorm.__call__ and given.get("mask") is None
    over_channels = module.axis in (-1, x.ndim - 1) and module.axis_name is None
    if not (is_flaxs_own and over_channels and modes == {False, None}):
        return None

    def apply(*_: Any, **__: Any) -> jax.Array:
        params = module.variables.get("params", {})
        scale = params["scale"] if module.use_scale else jnp.ones(x.shape[-1])
        bias = params["bias"] if module.use_bias else jnp.zeros(x.shape[-1])
        wide = (each.astype(jnp.float32) for each in (x, scale, bias))
        y, mean, variance = _jitted_normalise(*wide, module.epsilon)
        for name, value in (("mean", mean), ("var", variance)):
            running = module.momentum * module.get_variable("batch_stats", name)
            fresh = (1 - module.momentum) * jax.lax.stop_gradient(value)
            module.put_variable("batch_stats", name, running + fresh)
        return y.astype(module.dtype or jnp.result_type(x, *params.values()))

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
    x_grad = grad * slope + x * x_factor - (slope * mean_grad + x_factor * mean)
    # Without the barrier XLA computes this anew in each of its users. In DenseNet, those of a
    # block's last layer are all of the block's layers, which took a minute to compile.
    return jax.lax.optimization_barrier(x_grad), mean_grad_normalised * count, mean_grad * count


_normalise.defvjp(_forward, _backward)
# Layers of one shape then share a trace.
_jitted_normalise = jax.jit(_normalise, static_argnums=3)
