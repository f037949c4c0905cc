"""What each array of a graph depends on, and which of them are attention's scores."""

from collections import defaultdict
from collections.abc import Callable

import numpy as np

from paradnn.engine.tracing.graph import MATMULS, Graph, Node, reach
from paradnn.engine.tracing.jaxprs import is_inexact
from paradnn.engine.tracing.matmuls import called_from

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
        # The two matmuls of each attention, with whether its mask is causal.
        self.attention: dict[Node, bool] = {}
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
                is_causal = any(map(self._is_triangular, masks))
                self.attention |= dict.fromkeys((firsts[0], second), is_causal)
                self.scores |= between
                return

    def _within(self, chain: set[Node], starts: list[Node]) -> set[Node]:
        """The part of `chain` that follows from `starts`, so without a mask that is an input."""
        return reach(starts, lambda node: chain.intersection(self._children[node]))

    def _is_triangular(self, mask: Node) -> bool:
        """Whether it comes from comparing row and column numbers, or from such a constant."""

        def before_scores(node: Node) -> list[Node]:
            return [] if node in self._learned else node.parents

        def counts_up(node: Node) -> bool:
            sources = reach([node], lambda each: each.parents)
            return self.is_constant(node) and any(each.name == "iota" for each in sources)

        for node in reach([mask], before_scores):
            shape = list(getattr(node.aval, "shape", ()))
            if len(shape) < 2 or shape[-1] != shape[-2]:
                continue
            if node.name in _COMPARISONS and all(map(counts_up, node.parents)):
                return True
            if node.value is not None and shape[-1] > 1:
                square = np.asarray(node.value).reshape(-1, *shape[-2:])[0]
                if np.array_equal(square == square[-1, 0], np.tri(shape[-1], dtype=bool)):
                    return True
        return False


def _passes_gradient(node: Node) -> bool:
    return node.name != "stop_gradient" and is_inexact(node)
