"""A jaxpr as one flat graph, with every call inlined and each loop's body once."""

import math
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from jax.extend.core import Literal

from paradnn.engine.tracing.jaxprs import bodies_of, contains, scan_layout

MATMULS = ("dot_general", "conv_general_dilated", "ragged_dot", "ragged_dot_general")
# Primitives that multiply, but not as a matmul or convolution.
_OPAQUE = re.compile(
    r"pallas_call|ffi_call|callback|custom_partitioning|_attention|rnn_fwd|scaled_(dot|mat)"
    r"|(coo|csr)_(dot|mat|spdot)|_solve$|^(fft|cholesky|lu|qr|geqrf|geqp3|svd|eigh?|schur)$"
)


@dataclass(eq=False)
class Node:
    """One array. `name` is its primitive's, or one of these:

    `param`, `state`, `input` and `constant` come from outside. `loop_read` is a loop's state or its
    slice of a sequence, `loop_write` is a result of one iteration, and `loop_result` of them all.
    """

    name: str
    aval: Any
    parents: list["Node"] = field(default_factory=list)
    equation: Any = None
    repeats: int = 1
    scope: str = ""
    # What it also depends on: a loop's last iteration, or the operands of another branch.
    hidden_parents: list["Node"] = field(default_factory=list)
    # How many devices run it, inside a `shard_map`.
    shards: int = 1
    # A constant's value.
    value: Any = None
    # Why its work cannot be counted.
    unknown: str | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        """Empty for what is no array, such as an effect's token."""
        return getattr(self.aval, "shape", ())

    @property
    def bits(self) -> int:
        return bits_of(self.aval.dtype) if hasattr(self.aval, "dtype") else 32

    @property
    def elements(self) -> int:
        return math.prod(self.shape)

    @property
    def all_parents(self) -> list["Node"]:
        return self.parents + self.hidden_parents


@dataclass(frozen=True)
class _Context:
    repeats: int = 1
    shards: int = 1
    scope: str = ""


class Graph:
    """`nodes` are in the program's order. `branch_cost` says if a cond's branches cost the same."""

    def __init__(
        self, closed: Any, roles: Sequence[str], branch_cost: Callable[[Any], object]
    ) -> None:
        self.nodes: list[Node] = []
        self._branch_cost = branch_cost
        jaxpr = getattr(closed, "jaxpr", closed)
        self._constants = dict(zip(jaxpr.constvars, getattr(closed, "consts", ()), strict=False))
        inputs = [Node(role, var.aval) for role, var in zip(roles, jaxpr.invars, strict=True)]
        self.nodes += inputs
        self.outputs = self._inline(jaxpr, inputs, _Context())

    def _add(
        self, name: str, var: Any, parents: list[Node], equation: Any, context: _Context
    ) -> Node:
        node = Node(
            name, var.aval, parents, equation, context.repeats, context.scope, shards=context.shards
        )
        self.nodes.append(node)
        return node

    def _inline(self, jaxpr: Any, arguments: Sequence[Node], context: _Context) -> list[Node]:
        known = dict(zip(jaxpr.invars, arguments, strict=True))

        def node_of(atom: Any) -> Node:
            if isinstance(atom, Literal):
                return Node("constant", atom.aval, value=atom.val)
            if atom not in known:
                known[atom] = Node("constant", atom.aval, value=self._constants.get(atom))
            return known[atom]

        for equation in jaxpr.eqns:
            scope = "/".join(filter(None, (context.scope, str(equation.source_info.name_stack))))
            inner = _Context(context.repeats, context.shards, scope)
            results = self._equation(equation, list(map(node_of, equation.invars)), inner)
            known.update(zip(equation.outvars, results, strict=True))
        return list(map(node_of, jaxpr.outvars))

    def _equation(self, equation: Any, operands: list[Node], context: _Context) -> list[Node]:
        name, bodies, unknown = equation.primitive.name, bodies_of(equation), None
        if _OPAQUE.search(name):
            unknown = f"{name} is an opaque kernel"
        elif name == "scan":
            return self._scan(equation, bodies[0], operands, context)
        elif name == "while":
            unknown = "a while loop has no known trip count"
            body = equation.params["body_jaxpr"]
            body = getattr(body, "jaxpr", body)
            operands = operands + self._inline(body, operands[-len(body.invars) :], context)
        elif name == "cond":
            results = self._inline(bodies[0], operands[1:], context)
            nodes = [
                self._add("copy", var, [result], equation, context)
                for var, result in zip(equation.outvars, results, strict=True)
            ]
            is_even = len(set(map(self._branch_cost, bodies))) == 1
            for node in nodes:
                node.hidden_parents = operands
                node.unknown = None if is_even else "the branches of a cond differ in cost"
            return nodes
        elif (
            len(bodies) == 1
            and len(bodies[0].invars) == len(operands)
            and name not in _APPLY_TO_ELEMENTS
        ):
            if name == "shard_map":
                shards = _shard_count(equation)
                context = _Context(context.repeats * shards, context.shards * shards, context.scope)
            return self._inline(bodies[0], operands, context)
        elif contains(equation, MATMULS):
            unknown = f"{name} multiplies an unknown number of times"
        nodes = [self._add(name, var, operands, equation, context) for var in equation.outvars]
        for node in nodes:
            node.unknown = unknown
        return nodes

    def _scan(
        self, equation: Any, body: Any, operands: list[Node], context: _Context
    ) -> list[Node]:
        constants, states = scan_layout(equation)
        inner = _Context(context.repeats * equation.params["length"], context.shards, context.scope)
        reads = [
            self._add("loop_read", var, [operand], equation, inner)
            for var, operand in list(zip(body.invars, operands, strict=True))[constants:]
        ]
        results = self._inline(body, operands[:constants] + reads, inner)
        writes = [self._add("loop_write", result, [result], equation, inner) for result in results]
        for read, write in zip(reads[:states], writes, strict=False):
            read.hidden_parents = [write]
        pairs = zip(equation.outvars, writes, strict=True)
        return [self._add("loop_result", var, [write], equation, context) for var, write in pairs]


# Their jaxpr combines single elements, and is not called on the operands.
_APPLY_TO_ELEMENTS = ("reduce", "reduce_window", "sort", "select_and_scatter")


def _shard_count(equation: Any) -> int:
    sizes, params = equation.params["mesh"].shape, equation.params
    manual = params.get("manual_axes") or params.get("newly_manual_axes") or sizes
    return int(math.prod(sizes[axis] for axis in manual))


def reach(starts: Iterable[Node], neighbours: Callable[[Node], Iterable[Node]]) -> set[Node]:
    """`starts`, and every node that steps to `neighbours` lead to."""
    found = set(starts)
    waiting = list(found)
    while waiting:
        for node in neighbours(waiting.pop()):
            if node not in found:
                found.add(node)
                waiting.append(node)
    return found


def bits_of(dtype: Any) -> int:
    """Of an element in memory, where 4-bit types are packed."""
    return 4 if re.match(r"u?int4|float4", dtype.name) else 8 * int(dtype.itemsize)
