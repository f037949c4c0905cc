"""What each array of a graph depends on, and which of them are attention's scores."""

from collections import defaultdict
from collections.abc import Callable

import jax.numpy as jnp

from paradnn.costs.operations import Band
from paradnn.engine.tracing.graph import MATMULS, Graph, Node, reach
from paradnn.engine.tracing.masks import band_of
from paradnn.engine.tracing.matmuls import called_from, dot_dimensions

# These give some elements of their first operand, as they are.
WEIGHT_VIEWS = frozenset(
    {"convert_element_type", "transpose", "reshape", "squeeze", "broadcast_in_dim"}
    | {"slice", "dynamic_slice", "split", "gather", "stop_gradient"}
)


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
        # The two matmuls of each attention, with the length and the band of any mask.
        self.attention: dict[Node, tuple[int, Band | None]] = {}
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
        if matmul.name not in MATMULS or matmul.name.startswith("conv") or len(weights) != 1:
            return None
        node = weights[0]
        while node.name in WEIGHT_VIEWS or (node.name == "loop_read" and not node.hidden_parents):
            node = node.parents[0]
        is_matrix = node.name == "param" and node.aval.ndim > 1
        return node if is_matrix and jnp.issubdtype(node.aval.dtype, jnp.floating) else None

    def summed_dimension(self, matmul: Node) -> int:
        """Of a dense layer's parameter. It is the last but one, unless that is transposed."""
        side = int(self.is_weight(matmul.parents[1]))
        node, dimension = matmul.parents[side], dot_dimensions(matmul.equation)[0][side][-1:]
        from_end = dimension[0] - node.aval.ndim if dimension else -2
        while node.name != "param":
            if node.name == "transpose" and -from_end <= node.aval.ndim:
                from_end = node.equation.params["permutation"][from_end] - node.aval.ndim
            elif node.name == "reshape":
                from_end = -2
            node = node.parents[0]
        return int(max(node.aval.ndim + from_end, 0))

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
            # Latent attention adds two matmuls' scores. The later is taken for the first.
            firsts = [node for node in self.nodes if node in chain and node.name in MATMULS]
            if firsts and all(map(joins_activations, firsts)) and "exp" in {n.name for n in chain}:
                between = self._within(chain, firsts[-1:])
                self.attention |= dict.fromkeys((firsts[-1], second), self._mask(between))
                self.scores |= between
                return

    def _within(self, chain: set[Node], starts: list[Node]) -> set[Node]:
        """The part of `chain` that follows from `starts`, so without a mask that is an input."""
        return reach(starts, lambda node: chain.intersection(self._children[node]))

    def _mask(self, scores: set[Node]) -> tuple[int, Band | None]:
        """As an `Operation` states it."""
        others = {parent for node in scores if node.name not in MATMULS for parent in node.parents}
        shapes = (node.shape[-2:] for node in others - scores)
        length = max((s[0] for s in shapes if len(s) == 2 and s[0] == s[1]), default=0)
        band = band_of(others - scores, self.is_constant, length) if length > 1 else None
        if band is None:
            return 0, None
        return length, None if band == Band(length - 1, 0) else band


def _passes_gradient(node: Node) -> bool:
    is_inexact = jnp.issubdtype(getattr(node.aval, "dtype", int), jnp.inexact)
    return node.name != "stop_gradient" and bool(is_inexact)
