"""Long matmuls on a CPU.

XLA gives a matmul to YNNPACK, which is quickest on small ones but falls behind Eigen once the
inner dimension outgrows the cache. A convolution of width 1 is the same matmul, and goes to Eigen.
"""

import math
import platform
from functools import cache, partial
from typing import Any

import jax
import jax.numpy as jnp

from paradnn.engine.formulations.rule import Formulation

LONG = 768
FEWEST_ROWS = 128
FEWEST_MULTIPLY_ADDS = 10**8
# With a right operand this large, Eigen is ahead even on a few rows.
UNCACHED_ELEMENTS = 2 * 10**6
# That way a transposed operand is copied, which pays once each element is used this often.
USES_PER_COPY = 1024
# A kernel's gradient sums over the rows, and over this many YNNPACK falls to half its rate.
TALL_ROWS = 1024
TALL_MULTIPLY_ADDS = 10**7


def dense(equation: Any, jaxpr: Any) -> Formulation | None:
    """A float32 matmul that sums over the last axes of `x` and the first of a kernel."""
    (x, kernel), result = (var.aval for var in equation.invars), equation.outvars[0].aval
    summed, batch = equation.params["dimension_numbers"]
    count = len(summed[0])
    in_order = [(x.ndim - count + axis, axis) for axis in range(count)]
    is_plain = sorted(zip(*summed, strict=True)) == in_order and not any(batch)
    is_float32 = x.dtype == kernel.dtype == result.dtype == jnp.float32
    # Any other precision is an algorithm, which may multiply in fewer bits.
    is_float32 &= isinstance(equation.params["precision"], tuple | None)
    if not (is_plain and is_float32 and result.size):
        return None
    inner = math.prod(kernel.shape[:count])
    rows, width = math.prod(x.shape[: x.ndim - count]), math.prod(kernel.shape[count:])
    # The forward matmul, and those that give the gradients of the input and of the kernel.
    shapes = (rows, inner, width, None), (rows, width, inner, rows), (inner, rows, width, width)
    if not (any(_gains(*shape) for shape in shapes) or _is_tall(rows, inner, width)):
        return None
    # XLA folds a transpose, such as a tied embedding's, into its matmul. Here it would be a copy.
    transposes = (each for each in jaxpr.eqns if each.primitive.name == "transpose")
    if any(each.outvars[0] is equation.invars[1] for each in transposes):
        return None
    return Formulation("long-product", partial(_flattened, count=count))


@partial(jax.jit, static_argnames="count")
def _flattened(x: jax.Array, kernel: jax.Array, count: int) -> jax.Array:
    inner = math.prod(kernel.shape[:count])
    y = matmul(x.reshape(-1, inner), kernel.reshape(inner, -1))
    return y.reshape(*x.shape[: x.ndim - count], *kernel.shape[count:])


def _gains(rows: int, inner: int, columns: int, uses_per_copy: int | None = None) -> bool:
    long = inner >= LONG and rows >= FEWEST_ROWS and rows * inner * columns >= FEWEST_MULTIPLY_ADDS
    copy_pays = uses_per_copy is None or uses_per_copy >= USES_PER_COPY
    return (long or inner * columns >= UNCACHED_ELEMENTS) and copy_pays and reaches_eigen()


def _is_tall(rows: int, inner: int, width: int) -> bool:
    return rows >= TALL_ROWS and rows * inner * width >= TALL_MULTIPLY_ADDS and reaches_eigen()


@cache
def reaches_eigen() -> bool:
    """Whether this XLA has both libraries, and chooses between them as described."""
    square = jax.ShapeDtypeStruct((LONG, LONG), jnp.float32)
    plain, other = (
        str(jax.jit(function).lower(square, square).compile().as_text())
        for function in (jnp.matmul, convolved)
    )
    goes_apart = "ynn_fusion" in plain and "ynn_fusion" not in other and " dot(" in other
    return goes_apart and platform.machine() == "x86_64"


def convolved(left: jax.Array, right: jax.Array) -> jax.Array:
    layout = ("NWC", "WIO", "NWC")
    return jax.lax.conv_general_dilated(
        left[:, None], right[None], (1,), "VALID", dimension_numbers=layout
    )[:, 0]


def multiply(left: jax.Array, right: jax.Array, uses_per_copy: int | None = None) -> jax.Array:
    """`left @ right`. If one is a transpose, `uses_per_copy` is the other's outer dimension."""
    gains = left.dtype == jnp.float32 and _gains(
        len(left), len(right), right.shape[1], uses_per_copy
    )
    return convolved(left, right) if gains else left @ right


def kernel_gradient(x: jax.Array, grad: jax.Array) -> jax.Array:
    """`x.T @ grad`. Over many rows, only the narrower of the two is transposed."""
    if x.dtype != jnp.float32 or not _is_tall(len(x), x.shape[1], grad.shape[1]):
        return multiply(x.T, grad, grad.shape[1])
    # Without the barriers, XLA would fuse what gave an operand into its slow transpose, and would
    # swap the operands back.
    x, grad = jax.lax.optimization_barrier((x, grad))
    if x.shape[1] <= grad.shape[1]:
        return convolved(x.T, grad)
    swapped: jax.Array = jax.lax.optimization_barrier(convolved(grad.T, x))
    return swapped.T


@jax.custom_vjp
def matmul(x: jax.Array, kernel: jax.Array) -> jax.Array:
    """`x @ kernel`, with each of its three matmuls in the library that suits it."""
    return multiply(x, kernel)


def _backward(saved: Any, grad: jax.Array) -> tuple[jax.Array, jax.Array]:
    x, kernel = saved
    return multiply(grad, kernel.T, len(grad)), kernel_gradient(x, grad)


matmul.defvjp(lambda x, kernel: (multiply(x, kernel), (x, kernel)), _backward)
