"""A vector times a matrix on a CPU, which is most of decoding one sequence."""

import math
from typing import Any

import jax
import jax.numpy as jnp

from paradnn.costs.tuning import SPLIT_MATVEC
from paradnn.engine.formulations.rule import Formulation

BLOCKS = 16
FEWEST_WEIGHTS = 2**17


def split_matvec(equation: Any, jaxpr: Any) -> Formulation | None:
    """XLA gives each core some columns. With blocks of rows, a core reads its memory in order."""
    (x, kernel), result = (var.aval for var in equation.invars), equation.outvars[0].aval
    is_matvec = (
        kernel.ndim == 2
        and math.prod(x.shape[:-1]) == 1
        and equation.params["dimension_numbers"] == (((x.ndim - 1,), (0,)), ((), ()))
        and x.dtype == kernel.dtype == result.dtype
        and jnp.issubdtype(x.dtype, jnp.floating)
    )
    if not is_matvec or kernel.size < FEWEST_WEIGHTS or kernel.shape[0] % BLOCKS:
        return None
    # XLA folds a transpose, such as a tied embedding's, into its matmul. Here it would be a copy.
    transposes = (each for each in jaxpr.eqns if each.primitive.name == "transpose")
    if any(each.outvars[0] is equation.invars[1] for each in transposes):
        return None
    return Formulation(SPLIT_MATVEC, _in_blocks)


@jax.jit
def _in_blocks(x: jax.Array, kernel: jax.Array) -> jax.Array:
    rows = kernel.reshape(BLOCKS, -1, kernel.shape[1])
    parts = jnp.einsum("bk,bkn->bn", x.reshape(BLOCKS, -1), rows)
    return parts.sum(0, dtype=jnp.float32).astype(x.dtype).reshape(*x.shape[:-1], -1)
