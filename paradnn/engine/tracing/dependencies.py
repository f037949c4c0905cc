"""What each array of a graph depends on, and which of them are attention's scores."""

from collections import defaultdict
from collections.abc import Callable

import jax.numpy as jnp
import numpy as np

from paradnn.engine.tracing.graph import MATMULS, Graph, Node, reach
from paradnn.engine.tracing.jaxprs import is_inexact
from paradnn.engine.tracing.matmuls import called_from

# These give some elements of their first operand, as they are.
WEIGHT_VIEWS = frozenset(
    {"convert_element_type", "transpose", "reshape", "squeeze", "broadcast_in_dim"}
    | {"slice", "dynamic_slice", "split", "gather"}
)
_COMPARISONS = ("ge", "gt", "le", "lt")


class Dependencies:
    """Gradients flow from the first `trained_outputs` outputs, and the rest are state."""

    def __init__(self, graph: Graph, trained_outputs: int) -> None:
        # The compiler drops what nothing uses.
        used = reach(graph.outputs, lambda node: node.all_parents)
        self.nodes = [node for node in graph.nodes if node in used]
        self._children: dict[Node, list[Node]] = defaultdict(list)
        for node in self.nodes:
            for parent in node.all_parents:
                self._children[parent].append(node)
        self._from_input = self._downstream("input")
        self._varying = self._from_input | self._downstream("param") | self._downstream("state")
        self._learned = self._downstream("param", _passes_gradient)
        self._trained = reach(
            filter(_passes_gradient, graph.outputs[:trained_outputs]),
            lambda node: filter(_passes_gradient, node.all_parents),
        )
        # The two matmuls of each attention, with the length of its causal mask, or 0.
        self.attention: dict[Node, int] = {}
        self.scores: set[Node] = set()
        for node in filter(self.is_matmul, self.nodes):
            self._find_attention(node)

    def _downstream(self, role: str, through: Callable[[Node], bool] = lambda _: True) -> set[Node]:
        starts = (node for node in self.nodes if node.name == role and through(node))
        return reach(starts, lambda node: filter(through, self._children[node]))

    def is_constant(self, node: Node) -> bool:
        return node not in self._varying

    def is_weight(self, node: Node) -> bool:
        return node in self._varying and node not in self._from_input

    def has_gradient(self, operand: Node, user: Node) -> bool:
        return operand in self._learned and user in self._trained

    def is_matmul(self, node: Node) -> bool:
        """JAX writes a resize as matmuls by constants, but it is no matmul of the model's."""
        if node.name not in MATMULS:
            return False
        return not (
            any(map(self.is_constant, node.parents)) and called_from(node, "_scale_and_translate")
        )

    def dense_weight(self, matmul: Node) -> Node | None:
        """The floating-point parameter that a dense layer multiplies its activations by."""
        weights = [parent for parent in matmul.parents if self.is_weight(parent)]
        if matmul.name != "dot_general" or len(weights) != 1:
            return None
        node = weights[0]
        while node.name in WEIGHT_VIEWS or (node.name == "loop_read" and not node.hidden_parents):
            node = node.parents[0]
        is_matrix = node.name == "param" and node.aval.ndim > 1
        return node if is_matrix and jnp.issubdtype(node.aval.dtype, jnp.floating) else None

    def multiplies_weights(self, matmul: Node) -> bool:
        """Be they stored, computed from stored ones, or picked from a stack of experts."""

        def is_picked(node: Node) -> bool:
            while node.name in WEIGHT_VIEWS:
                node = node.parents[0]
            return node.name == "param" and bool(node.aval.ndim > 2)

        is_dot = self.is_matmul(matmul) and not matmul.name.startswith("conv")
        return is_dot and any(self.is_weight(p) or is_picked(p) for p in matmul.parents[:2])

    def _find_attention(self, second: Node) -> None:
        """A matmul of activations, a softmax, and then `second`."""

        def joins_activations(node: Node) -> bool:
            return node.name == "dot_general" and not any(map(self.is_weight, node.parents))

        def of_scores(node: Node) -> list[Node]:
            is_end = node.name in MATMULS or node.name.startswith("loop_")
            same_size = (parent for parent in node.parents if parent.elements == node.elements)
            return [] if is_end else [parent for parent in same_size if parent in self._from_input]

        for operand in second.parents if joins_activations(second) else ():
            chain = reach([operand], of_scores)
            firsts = [node for node in chain if node.name in MATMULS]
            if (
                len(firsts) == 1
                and joins_activations(firsts[0])
                and any(node.name == "exp" for node in chain)
            ):
                between = self._within(chain, firsts)
                masks = [parent for node in between - set(firsts) for parent in node.parents]
                length = max(map(self._triangle_side, masks), default=0)
                self.attention |= dict.fromkeys((firsts[0], second), length)
                self.scores |= between
                return

    def _within(self, chain: set[Node], starts: list[Node]) -> set[Node]:
        """The part of `chain` that follows from `starts`, so without a mask that is an input."""
        return reach(starts, lambda node: chain.intersection(self._children[node]))

    def _triangle_side(self, mask: Node) -> int:
        """Of a mask that comes from comparing row and column numbers, or from such a constant."""

        def before_scores(node: Node) -> list[Node]:
            return [] if node in self._learned else node.parents

        def counts_up(node: Node) -> bool:
            sources = reach([node], lambda each: each.parents)
            return self.is_constant(node) and any(each.name == "iota" for each in sources)

        for node in reach([mask], before_scores):
            shape = list(getattr(node.aval, "shape", ()))
            if len(shape) < 2 or not shape[-1] == shape[-2] > 1:
                continue
            if node.name in _COMPARISONS and all(map(counts_up, node.parents)):
                return int(shape[-1])
            if node.value is not None:
                square = np.asarray(node.value).reshape(-1, *shape[-2:])[0]
                if np.array_equal(square == square[-1, 0], np.tri(shape[-1], dtype=bool)):
                    return int(shape[-1])
        return 0


def _passes_gradient(node: Node) -> bool:
    return node.name != "stop_gradient" and is_inexact(node)
