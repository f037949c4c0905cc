"""The shape and the precision of a traced matmul or convolution."""

import math
import re
from typing import Any

import jax.numpy as jnp

from paradnn.costs.operations import Shape
from paradnn.engine.tracing.graph import Node
from paradnn.number_formats import SPELLINGS

# A complex multiply-add is four real ones.
COMPLEX_FACTOR = 4
_PRECISIONS = {"HIGHEST": "float32", "HIGH": "tf32", "TF32": "tf32"}


def called_from(node: Node, function: str) -> bool:
    """A jaxpr does not say what JAX wrote an operation for, but its traceback does."""
    frames = getattr(node.equation.source_info.traceback, "frames", ())
    return any(frame.function_name == function for frame in frames)


def matmul_shape(node: Node) -> Shape:
    """(batch, rows, inner, columns), whose product is the real multiply-adds."""
    shape = {"dot_general": _dot, "conv_general_dilated": _convolution}.get(node.name, _ragged)
    batch, rows, inner, columns = shape(node)
    if jnp.issubdtype(node.aval.dtype, jnp.complexfloating):
        batch *= COMPLEX_FACTOR
    return batch, rows, inner, columns


def _size(shape: tuple[int, ...], axes: Any, keep: bool = True) -> int:
    return math.prod(size for axis, size in enumerate(shape) if (axis in axes) == keep)


def dot_dimensions(equation: Any) -> Any:
    """Of each operand, the dimensions that are summed over, and then those of the batch."""
    ragged = equation.params.get("ragged_dot_dimension_numbers")
    return ragged.dot_dimension_numbers if ragged else equation.params["dimension_numbers"]


def _dot(node: Node) -> Shape:
    left, right = (var.aval.shape for var in node.equation.invars)
    (left_inner, right_inner), (left_batch, right_batch) = node.equation.params["dimension_numbers"]
    rows = _size(left, (*left_inner, *left_batch), keep=False)
    columns = _size(right, (*right_inner, *right_batch), keep=False)
    return _size(left, left_batch), rows, _size(left, left_inner), columns


def _ragged(node: Node) -> Shape:
    """Each row meets the matrix of its own group alone."""
    left, right = (var.aval.shape for var in node.equation.invars[:2])
    numbers = node.equation.params["ragged_dot_dimension_numbers"]
    (left_inner, right_inner), (_, right_batch) = numbers.dot_dimension_numbers
    columns = _size(right, (*right_inner, *right_batch, *numbers.rhs_group_dimensions), keep=False)
    return 1, _size(left, left_inner, keep=False), _size(left, left_inner), columns


def _convolution(node: Node) -> Shape:
    params = node.equation.params
    image, kernel = (var.aval.shape for var in node.equation.invars)
    image_axes, kernel_axes, result_axes = params["dimension_numbers"]
    before, after = _size(image, image_axes[2:]), _size(node.aval.shape, result_axes[2:])
    # A transposed convolution surrounds its input with zeros, which are no model work.
    is_transposed = max(params["lhs_dilation"], default=1) > 1 or (
        after > before and called_from(node, "conv_transpose")
    )
    pixels = node.aval.shape[result_axes[0]] * (before if is_transposed else after)
    groups, features = params["feature_group_count"], kernel[kernel_axes[0]]
    return groups, pixels, _size(kernel, kernel_axes[:1], keep=False), features // groups


def operand_dtype(node: Node) -> str:
    """That of the wider operand. A complex number is multiplied in the type of its parts."""
    dtype = max((var.aval.dtype for var in node.equation.invars[:2]), key=lambda d: d.itemsize)
    return "float32" if dtype.name == "complex64" else str(dtype.name)


def requested_precision(node: Node) -> str | None:
    """The format of 8-bit operands, or that which a float32 matmul's `precision` asks for."""
    if eight_bits := re.match(r"u?int8|float8", operand_dtype(node)):
        return "fp8" if eight_bits[0] == "float8" else "int8"
    precision = node.equation.params.get("precision")
    if precision is None or operand_dtype(node) != "float32":
        return None
    first = precision[0] if type(precision) is tuple else precision
    # A preset is named after its operands and its accumulator, as in BF16_BF16_F32.
    word = str(getattr(first, "name", "")).split("_")[0]
    return _PRECISIONS.get(word) or SPELLINGS.get(word.lower())
