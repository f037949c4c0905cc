"""The operations that a well-fused program would run for a graph.

An element-wise result costs nothing until something needs it in memory. It is then computed in one
pass from the stored arrays behind it, or joins the matmul that has just given one of those.
"""

import math
from collections.abc import Sequence
from typing import Any

from paradnn.costs.operations import Activation, Array, Kind, Operation
from paradnn.engine.tracing.dependencies import Dependencies
from paradnn.engine.tracing.graph import Graph, Node, reach
from paradnn.engine.tracing.jaxprs import layer_of
from paradnn.engine.tracing.matmuls import matmul_shape, operand_dtype, requested_precision

# These only give another view of an array's elements.
_VIEWS = {
    *("reshape", "transpose", "squeeze", "expand_dims", "broadcast_in_dim", "rev", "copy", "name"),
    *("convert_element_type", "stop_gradient", "sharding_constraint", "optimization_barrier"),
    *("pvary", "pbroadcast", "device_put", "reshard"),
}
_SLICES = {"slice", "split", "dynamic_slice", "unstack", "loop_read", "loop_result"}
_LINEAR = _VIEWS | {"add", "add_any", "sub", "mul", "div", "neg", "gather"}
_REDUCTIONS = {f"reduce_{how}" for how in ("sum", "max", "min", "prod", "and", "or")} | {
    "argmax",
    "argmin",
    "reduce",
}
# Passes that need their whole operand in memory, by the start of their names.
_OWN_PASSES = {
    Kind.REDUCTION: ("reduce_window", "cum", "sort", "top_k"),
    Kind.COLLECTIVE: (
        "psum",
        "pmax",
        "pmin",
        "all_gather",
        "all_to_all",
        "ppermute",
        "reduce_scatter",
    ),
}


def fuse(graph: Graph, dependencies: Dependencies, trained_outputs: int) -> list[Operation]:
    fuser = _Fuser(dependencies)
    for node in dependencies.nodes:
        fuser.visit(node)
    for output in graph.outputs[:trained_outputs]:
        fuser.store([output])
    return list(fuser.operations.values())


def _own_pass(primitive: str) -> Kind | None:
    return next(
        (kind for kind, starts in _OWN_PASSES.items() if primitive.startswith(starts)), None
    )


class _Fuser:
    def __init__(self, dependencies: Dependencies) -> None:
        self._facts = dependencies
        self.operations: dict[object, Operation] = {}
        # The arrays that are in memory, with the bits of an element there.
        self._stored: dict[Node, int] = {}
        # Arrays too small to count in a pass: constants, biases, and what reductions give.
        self._small: set[Node] = set()
        self._gathered: set[Node] = set()
        # The matmuls whose result nothing has read yet.
        self._open: list[Node] = []
        self._reduced: set[Node] = set()

    def visit(self, node: Node) -> None:
        name = node.name
        if name in ("param", "state", "input"):
            self._stored[node] = node.bits
            if name != "input" and len(node.shape) < 2:
                self._small.add(node)
        elif self._facts.is_matmul(node):
            self._matmul(node)
        elif node in self._facts.scores:
            self._stored[node] = node.bits
        elif name == "loop_read" and node.hidden_parents and not self._facts.is_constant(node):
            # A loop's state is in memory even if it starts as a constant.
            self.store(node.parents)
            self._stored[node] = node.bits
        elif not self._large_parents(node):
            self._small.add(node)
        elif name in _REDUCTIONS:
            self._reduction(node)
        elif name == "gather" and not self._facts.is_weight(node):
            self._gather(node)
        elif name.startswith(("scatter", "dynamic_update_slice")):
            self._update(node)
        elif name == "loop_write":
            self._loop_write(node)
        elif name in _SLICES or name == "gather":
            # What chooses among weights, such as an expert's, reads them where they lie.
            self._stored[node] = self._operand(node.parents[0], node).bits
        elif kind := _own_pass(name):
            operand = self._operand(node.parents[0], node)
            self._emit(node, kind, [operand], [Array(node.elements, node.bits)])
            self._stored[node] = node.bits

    def _large_parents(self, node: Node) -> list[Node]:
        large = (p for p in node.parents if p not in self._small and not self._facts.is_constant(p))
        return list(dict.fromkeys(large))

    def _emit(
        self,
        node: Node,
        kind: Kind,
        operands: Sequence[Array],
        results: Sequence[Array],
        key: object = None,
        **fields: Any,
    ) -> None:
        self.operations[key or node] = Operation(
            kind,
            tuple(operands),
            tuple(results),
            node.repeats,
            layer=layer_of(f"{node.scope}/{node.name}"),
            **fields,
        )

    def _array(self, node: Node, user: Node, elements: int, bits: int) -> Array:
        # Inside a `shard_map` the repeats already count each device's reading of a weight.
        is_weight = self._facts.is_weight(node) and user.shards == 1
        return Array(
            elements,
            bits,
            self._facts.has_gradient(node, user),
            is_weight,
            node in self._facts.scores,
        )

    def _behind_views(self, node: Node) -> tuple[Node, int]:
        """The array that `node` is a view of, and the fewest bits on the way there.

        Scaling by a constant is a view too, and so is any dequantising of a weight.
        """
        bits = node.bits
        while node not in self._stored and len(parents := self._large_parents(node)) == 1:
            is_scaled = node.name in ("mul", "div") and any(
                map(self._facts.is_constant, node.parents)
            )
            if not (node.name in _VIEWS or is_scaled or self._facts.is_weight(node)):
                break
            node = parents[0]
            bits = min(bits, self._stored.get(node, node.bits))
        return node, bits

    def _operand(self, node: Node, user: Node, elements: int | None = None) -> Array:
        """`node` as `user` reads it from memory."""
        self.store([node])
        root, bits = self._behind_views(node)
        self._close([root])
        return self._array(node, user, elements or min(node.elements, root.elements), bits)

    def _unpacked(self, node: Node, matmul: Node) -> Array | None:
        """A weight that comes from narrow values and their scales, which the matmul unpacks."""
        if not self._facts.is_weight(node) or self._behind_views(node)[0] in self._stored:
            return None
        chain = reach([node], lambda n: [] if n in self._stored else self._large_parents(n))
        stored = [
            self._array(n, matmul, n.elements, self._stored[n]) for n in chain if n in self._stored
        ]
        if not stored or (values := max(stored)).bits > 8:
            return None
        stored.remove(values)
        if stored:
            self._emit(matmul, Kind.ELEMENTWISE, sorted(stored), [], key=("scales", matmul))
        bits = math.ceil(values.bits * min(values.elements / node.elements, 1))
        return self._array(node, matmul, node.elements, bits)

    def _close(self, nodes: Sequence[Node]) -> None:
        self._open = [node for node in self._open if node not in nodes]

    def store(self, nodes: Sequence[Node]) -> None:
        """Have these in memory, by one pass for them all."""
        roots = {
            root: bits
            for root, bits in map(self._behind_views, nodes)
            if root not in self._stored
            and root not in self._small
            and not self._facts.is_constant(root)
        }
        if not roots:
            return
        chain = reach(
            roots,
            lambda n: [] if n in self._stored or n in self._gathered else self._large_parents(n),
        )
        sources = [node for node in chain if node in self._stored]
        last = list(roots)[-1]
        results = [Array(root.elements, bits) for root, bits in roots.items()]
        alike = [
            n
            for n in self._open
            if n in chain and (n.elements, n.repeats) == (last.elements, last.repeats)
        ]
        self._close(sources)
        if alike and len(roots) == 1:
            matmul, results = alike[-1], []
            sources.remove(matmul)
            activation = self._activation(
                [node for node in chain if node not in self._stored], matmul
            )
            self.operations[matmul] = self.operations[matmul]._replace(activation=activation)
        for source in sources:
            # A norm over the last axis finds its statistics in the pass that applies them.
            self.operations.pop(("row statistics", source), None)
        if sources or results:
            operands = sorted(self._array(n, last, n.elements, self._stored[n]) for n in sources)
            self._emit(last, Kind.ELEMENTWISE, operands, results, key=("pass", last))
        self._stored |= roots

    def _activation(self, joined: list[Node], matmul: Node) -> Activation:
        if all(node.name in _LINEAR for node in joined):
            return Activation.NONE

        def follows(node: Node) -> bool:
            return matmul in reach([node], lambda each: each.parents if each in joined else [])

        products = (node for node in joined if node.name == "mul")
        is_gated = any(all(map(follows, node.parents)) for node in products)
        return Activation.GATED if is_gated else Activation.PLAIN

    def _matmul(self, node: Node) -> None:
        # A `shard_map` gives its body a part of each operand.
        sizes = [var.aval.size for var in node.equation.invars[:2]]
        batch, rows, inner, columns = matmul_shape(node)
        if node.name.startswith("ragged"):
            # It reads only the matrices of the groups that have a row.
            sizes[1] = min(sizes[1], rows * inner * columns)
        operands = [self._unpacked(p, node) or self._operand(p, node) for p in node.parents[:2]]
        left, right = (
            a._replace(elements=min(a.elements, size))
            for a, size in zip(operands, sizes, strict=True)
        )
        right = right._replace(is_expert=node.name.startswith("ragged") and right.is_weight)
        if right.is_scores or (
            left.is_weight and not right.is_weight and node.name == "dot_general"
        ):
            left, right, rows, columns = right, left, columns, rows
        kind = Kind.CONVOLUTION if node.name.startswith("conv") else Kind.MATMUL
        is_scores = node in self._facts.scores
        result = Array(node.elements, left.bits if is_scores else node.bits, is_scores=is_scores)
        masked_length, band = self._facts.attention.get(node, (0, None))
        self._emit(
            node,
            Kind.ATTENTION if node in self._facts.attention else kind,
            [left, right],
            [result],
            shape=(batch, rows, inner, columns),
            masked_length=masked_length,
            band=band,
            is_dense=self._facts.dense_weight(node) is not None,
            dtype=operand_dtype(node),
            precision=requested_precision(node),
        )
        self._stored[node] = node.bits
        self._open.append(node)

    def _loop_write(self, node: Node) -> None:
        """One pass gives all the results of an iteration."""
        writes = (
            n for n in self._facts.nodes if n.name == node.name and n.equation is node.equation
        )
        results = (write.parents[0] for write in writes if write.scope == node.scope)
        self.store([result for result in results if result.repeats == node.repeats])
        self._stored[node] = node.bits

    def _reduction(self, node: Node) -> None:
        self._small.add(node)
        base = self._large_parents(node)[0]
        while (
            base not in self._stored
            and base not in self._gathered
            and len(parents := self._large_parents(base)) == 1
        ):
            base = parents[0]
        if base in self._facts.scores or base in self._reduced or base in self._gathered:
            return
        # Reductions of one array, such as its mean and its variance, share one pass.
        self._reduced.add(base)
        is_by_row = tuple(node.equation.params.get("axes", ())) == (node.parents[0].aval.ndim - 1,)
        key = ("row statistics", base) if is_by_row else node
        self._emit(node, Kind.REDUCTION, [self._operand(base, node)], [], key)

    def _gather(self, node: Node) -> None:
        """It reads its rows and not their table, and whatever uses them can follow at once."""
        rows = self._operand(node.parents[0], node, node.elements)._replace(is_weight=False)
        self._emit(node, Kind.GATHER, [rows], [])
        self._gathered.add(node)

    def _update(self, node: Node) -> None:
        """In place, so only the new part moves."""
        self.store([node.parents[0]])
        update = self._operand(node.parents[2 if node.name.startswith("scatter") else 1], node)
        self._emit(node, Kind.GATHER, [update], [Array(update.elements, node.bits)])
        self._stored[node] = node.bits
