"""A model's forward pass at any batch size, from its traces at two."""

from collections.abc import Callable
from typing import Any

from paradnn.costs.operations import Array, ForwardPass, Kind


class _NoLine(Exception):
    pass


def by_batch_size(
    small: tuple[int, ForwardPass], large: tuple[int, ForwardPass]
) -> Callable[[int], ForwardPass] | None:
    """Each argument is a batch size with its pass. None if a size is no linear function of that.

    A line must have a whole slope and no negative offset. Between batch sizes that are far apart,
    a square or a size that saturates has neither.
    """
    (low, first), (high, last) = ((size, _in_order(forward)) for size, forward in (small, large))

    def between(a: Any, b: Any, batch: int) -> Any:
        if a == b:
            return a
        if type(a) is int and type(b) is int:
            slope, remainder = divmod(b - a, high - low)
            if not remainder and 0 < slope * low <= a:
                return a + slope * (batch - low)
        elif isinstance(a, tuple | list) and type(a) is type(b) and len(a) == len(b):
            parts = (between(*pair, batch) for pair in zip(a, b, strict=True))
            return getattr(type(a), "_make", type(a))(parts)
        raise _NoLine

    try:
        between(first, last, low)
    except _NoLine:
        return None
    return lambda batch: between(first, last, batch)


def _in_order(forward: ForwardPass) -> ForwardPass:
    """A trace sorts a pass's operands by their size, which changes with the batch."""

    def key(array: Array) -> tuple[int, ...]:
        return array.is_weight, array.has_gradient, array.bits, array.elements

    return forward._replace(
        operations=[
            each._replace(operands=tuple(sorted(each.operands, key=key)))
            if each.kind == Kind.ELEMENTWISE
            else each
            for each in forward.operations
        ]
    )
