"""Which scores a constant mask of attention leaves visible.

A long sequence's mask is too large to compute, so only a few of its rows are.
"""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from paradnn.arrays import Indices
from paradnn.costs.operations import Band
from paradnn.engine.tracing.graph import Node

# An additive mask hides a score with a number below this.
HIDING = -1e4
_ELEMENTWISE: dict[str, Callable[..., Any]] = {
    **dict(add=np.add, sub=np.subtract, mul=np.multiply, neg=np.negative, abs=np.abs),
    **dict(ge=np.greater_equal, gt=np.greater, le=np.less_equal, lt=np.less),
    **dict(eq=np.equal, ne=np.not_equal, min=np.minimum, max=np.maximum),
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "not": np.invert,
    **dict.fromkeys(("convert_element_type", "copy", "stop_gradient"), np.asarray),
    "select_n": lambda which, *cases: np.choose(which.astype(int), cases),
}


class _Unknown(Exception):
    """The value of a node cannot be found."""


def band_of(sources: Iterable[Node], is_fixed: Callable[[Node], bool], length: int) -> Band | None:
    """What is left of `length` × `length` scores by all the masks that lead to `sources`."""
    bands, waiting = [], list(sources)
    seen = set(waiting)
    while waiting:
        node = waiting.pop()
        if is_fixed(node) and node.shape[-2:] == (length, length):
            try:
                bands.append(_band(node, length))
                continue
            except _Unknown:
                pass
        if node.name != "dot_general":
            waiting += [parent for parent in node.parents if parent not in seen]
            seen.update(node.parents)
    whole = Band(length - 1, length - 1)
    band = Band(*map(min, zip(whole, *filter(None, bands), strict=True)))
    return None if band == whole else band


def _band(mask: Node, length: int) -> Band | None:
    """None for a mask of another form. A position is taken to see itself."""
    rows = np.linspace(0, length - 1, min(length, 7), dtype=np.intp)[:, None]
    columns = np.arange(length)
    leading = [np.zeros((), np.intp)] * (mask.aval.ndim - 2)
    values = _value_at(mask, np.broadcast_arrays(*leading, rows, columns)).astype(float)
    is_visible = values > HIDING
    if is_visible.all():
        is_visible = values == np.take_along_axis(values, rows, 1)
    band = Band(int(is_visible[-1].sum()) - 1, int(is_visible[0].sum()) - 1)
    is_within = (rows - columns <= band.before) & (columns - rows <= band.after)
    return band if min(band) >= 0 and np.array_equal(is_visible, is_within) else None


def _value_at(node: Node, places: Iterable[Indices]) -> Any:
    """`places` has an array of indices for each of the node's dimensions."""
    places, shape = tuple(places), node.aval.shape
    params = node.equation.params if node.equation else {}

    def of_parent(parent: Node, own: Iterable[Indices]) -> Any:
        """Along a dimension of size 1 it is broadcast. A scalar has none."""
        pairs = zip(own, parent.aval.shape, strict=False)
        return _value_at(parent, [index * (size > 1) for index, size in pairs])

    if node.value is not None:
        values = np.asarray(node.value)[places]
    elif node.name == "iota":
        values = places[params["dimension"]]
    elif node.name in _ELEMENTWISE:
        with np.errstate(all="ignore"):
            values = _ELEMENTWISE[node.name](*(of_parent(each, places) for each in node.parents))
    elif node.name == "broadcast_in_dim":
        values = of_parent(node.parents[0], [places[n] for n in params["broadcast_dimensions"]])
    elif node.name == "transpose":
        values = of_parent(node.parents[0], [places[n] for n in np.argsort(params["permutation"])])
    elif node.name == "slice" and not params["strides"]:
        values = of_parent(node.parents[0], map(np.add, places, params["start_indices"]))
    elif node.name in ("reshape", "squeeze") and shape and node.parents[0].aval.ndim:
        flat = np.ravel_multi_index(places, shape)
        values = of_parent(node.parents[0], np.unravel_index(flat, node.parents[0].aval.shape))
    else:
        raise _Unknown
    values = np.asarray(values).astype(node.aval.dtype)
    return np.broadcast_to(values, places[0].shape) if places else values
