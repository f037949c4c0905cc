"""A traced matmul, done with a narrow weight.

Activations are scaled as they come: by row for int8, and as a whole for fp8, which is what cuBLAS
takes.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from paradnn.engine.step.narrow_weights import Quantized, quantize
from paradnn.engine.tracing.matmuls import dot_dimensions
from paradnn.number_formats import MOST_INT4_ROWS, matmul_format
from paradnn.spec.variant import Variant


def multiply(
    equation: Any, side: int, variant: Variant, x: jax.Array, weight: Quantized, *rest: Any
) -> jax.Array:
    """The weight is the left (0) or the right (1) operand. `rest` are a grouped matmul's sizes."""
    format = matmul_format(variant["quantization"])
    ragged = equation.params.get("ragged_dot_dimension_numbers")
    dimensions = dot_dimensions(equation)

    def matmul(x: jax.Array, values: jax.Array, sums: Any) -> jax.Array:
        pair = (x, values) if side else (values, x)
        if ragged:
            return lax.ragged_dot_general(*pair, rest[0], ragged, preferred_element_type=sums)
        return lax.dot_general(*pair, dimensions, preferred_element_type=sums)

    inner, batch = (axes[1 - side] for axes in dimensions)
    free = [axis for axis in range(x.ndim) if axis not in (*inner, *batch)]
    if weight.has_groups:
        is_few = math.prod(x.shape[axis] for axis in free) <= MOST_INT4_ROWS * variant.replicas
        if is_few and side and not ragged and _sums_groups(weight, dimensions[0][1]):
            result = _by_group(x, weight, dimensions, free)
        else:
            result = matmul(x, weight.widened(x.dtype), x.dtype)
    elif format is None:
        result = matmul(x, weight.values.astype(x.dtype), jnp.float32) * weight.scale
    elif format == "fp8":
        values, scale = quantize(x, "fp8")
        result = matmul(values, weight.values, jnp.float32) * (scale * weight.scale)
    else:
        values, scale = quantize(x, "int8", inner)
        sums = matmul(values, weight.values, jnp.int32)
        # A result has the batch's dimensions, then the left's others, and then the right's.
        kept = sorted([*batch, *free])
        scale = scale.transpose([kept.index(axis) for axis in (*batch, *free)])
        first = len(batch) if side else sums.ndim - len(free)
        places = (*range(len(batch)), *range(first, first + len(free)))
        result = sums * lax.broadcast_in_dim(scale * weight.scale, sums.shape, places)
    narrowed: jax.Array = result.astype(equation.outvars[0].aval.dtype)
    return narrowed


def _sums_groups(weight: Quantized, summed: tuple[int, ...]) -> bool:
    """Whether the groups lie along the one dimension that is summed over."""
    sizes = enumerate(zip(weight.values.shape, weight.scale.shape, strict=True))
    return len(summed) == 1 and all(n in summed or a == b for n, (a, b) in sizes)


def _by_group(x: jax.Array, weight: Quantized, dimensions: Any, free: list[int]) -> jax.Array:
    """Each group's sum is scaled afterwards.

    XLA fuses a cast into a matmul, but would write out the whole weight to apply its scales.
    """
    ((x_inner,), (inner,)), (x_batch, batch) = dimensions
    order = (*batch, inner, *(n for n in range(weight.values.ndim) if n not in (*batch, inner)))
    values, scale = (part.transpose(order) for part in weight)
    x = x.transpose(*x_batch, *free, x_inner)
    shape = (*x.shape[:-1], *values.shape[len(batch) + 1 :])
    count, groups = math.prod(x.shape[: len(batch)]), scale.shape[len(batch)]
    x = x.reshape(count, -1, groups, x.shape[-1] // groups)
    rows = x.shape[1]
    # It fuses nothing into a matmul of a single row.
    x = jnp.pad(x, ((0, 0), (0, rows == 1), (0, 0), (0, 0)))
    values = values.reshape(count, groups, x.shape[-1], -1).astype(x.dtype)
    sums = lax.dot_general(x, values, (((3,), (2,)), ((0, 2), (0, 1))))[:, :, :rows]
    scaled: jax.Array = sums.astype(jnp.float32) * scale.reshape(count, groups, 1, -1)
    return scaled.sum(1).reshape(shape)
