"""What each instruction of a compiled program is: its kind, its layer, and its FLOPs and bytes.

A trace has only names and times. The rest is read from the program's text.
"""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from paradnn.engine.tracing.jaxprs import layer_of

_INSTRUCTION = re.compile(r"\s*(?:ROOT )?%?([\w.\-]+) = (.*?) ([a-z][\w\-]*)\((.*)")
_COMPUTATION = re.compile(r"(?:ENTRY )?%?([\w.\-]+) .*\{$")
_SHAPE = re.compile(r"\b(pred|[a-z]+\d+\w*)\[([\d,]*)\]")

# These enclose other events in a trace.
CONTAINERS = ("while", "call", "conditional")
_COLLECTIVES = ("all-reduce", "all-gather", "reduce-scatter", "all-to-all", "collective-")
_RENAMES = ("bitcast", "tuple", "get-tuple-element")
_MOVES = {
    *("copy", "copy-start", "copy-done", "transpose", "reshape", "bitcast", "broadcast", "pad"),
    *("slice", "slice-start", "slice-done", "dynamic-slice", "dynamic-update-slice", "concatenate"),
    *("gather", "reverse", "parameter", "constant", "tuple", "get-tuple-element"),
}


@dataclass(frozen=True)
class HloOp:
    """What a profile says of one instruction."""

    kind: str
    layer: str
    flops: int | None = None
    bytes: int | None = None
    container: bool = False
    in_loop: bool = False
    # The instructions whose results it waits for.
    needs: frozenset[str] = frozenset()


@dataclass(frozen=True)
class _Instruction:
    opcode: str
    # The bytes of an element, and the dimensions, of each result.
    results: list[tuple[int, tuple[int, ...]]]
    operands: list[str]
    text: str

    def attribute(self, pattern: str) -> str:
        found = re.search(pattern, self.text)
        return found[1] if found else ""

    @property
    def scope(self) -> str:
        return self.attribute(r'op_name="([^"]*)"')

    @property
    def dimensions(self) -> tuple[int, ...]:
        return self.results[0][1] if self.results else ()


def read_program(text: str) -> dict[str, HloOp]:
    """By instruction name."""
    program = _Program(text)
    return {
        name: replace(program.operation(found), needs=frozenset(program.sources(found)))
        for name, found in program.instructions.items()
    }


class _Program:
    def __init__(self, text: str) -> None:
        self.instructions: dict[str, _Instruction] = {}
        self._bodies: dict[str, list[_Instruction]] = {}
        body: list[_Instruction] = []
        for line in text.splitlines():
            if found := _INSTRUCTION.match(line):
                name, shapes, opcode, rest = found.groups()
                operands = re.findall(r"%([\w.\-]+)", re.split(r"\)(?:, [a-z_]+=|$)", rest)[0])
                self.instructions[name] = _Instruction(opcode, _shapes(shapes), operands, rest)
                body.append(self.instructions[name])
            elif opening := _COMPUTATION.match(line):
                body = self._bodies[opening[1]] = []

    def _parts(self, instruction: _Instruction) -> list[_Instruction]:
        """The instructions inside a fusion, or else the instruction itself."""
        body = self._bodies.get(instruction.attribute(r"\bcalls=%?([\w.\-]+)"))
        return [part for inner in body for part in self._parts(inner)] if body else [instruction]

    def sources(self, instruction: _Instruction) -> Iterator[str]:
        """Its operands, looking through those that only rename another's result."""
        for name in instruction.operands:
            operand = self.instructions.get(name)
            if operand and operand.opcode in _RENAMES:
                yield from self.sources(operand)
            else:
                yield name

    def operation(self, instruction: _Instruction) -> HloOp:
        if instruction.opcode in CONTAINERS:
            return HloOp("idle", layer_of(instruction.scope), container=True)
        parts = self._parts(instruction)
        matmuls = [(part, kind) for part in parts if (kind := _matmul_kind(part))]
        scopes = [part.scope for part, _ in matmuls] + [instruction.scope]
        scopes += [part.scope for part in reversed(parts)]
        scope = next(filter(None, scopes), "")
        layer = layer_of(scope)
        if any(part.opcode.startswith(_COLLECTIVES) for part in parts):
            return HloOp("collectives", layer)
        if matmuls:
            counts = [self._flops(part) for part, _ in matmuls]
            arrays = [instruction, *(self.instructions.get(name) for name in instruction.operands)]
            # A library call's second result is its scratch space.
            shapes = [
                shape
                for array in filter(None, arrays)
                for shape in array.results[: 1 if array.opcode == "custom-call" else None]
            ]
            moved = sum(size * math.prod(dimensions) for size, dimensions in shapes)
            known = None not in counts
            flops = sum(filter(None, counts)) if known else None
            return HloOp(matmuls[0][1], layer, flops, moved, in_loop="while" in scope)
        if layer == "optimizer":
            return HloOp("optimizer", layer)
        moves = all(part.opcode in _MOVES for part in parts)
        return HloOp("data movement" if moves else "element-wise", layer)

    def _flops(self, part: _Instruction) -> int | None:
        operands = [
            self.instructions[n].dimensions for n in part.operands if n in self.instructions
        ]
        if len(operands) < 2 or "fmha" in part.attribute(r'custom_call_target="([^"]*)"'):
            return None
        labels = part.attribute(r"dim_labels=(\w+_\w+->\w+)")
        if not labels:
            listed = part.attribute(r'lhs_contracting_dim\w*\W+([\d,"\s]*)')
            inner = math.prod(operands[0][int(n)] for n in re.findall(r"\d+", listed))
            return 2 * math.prod(part.dimensions) * inner if listed else None
        # cuDNN's gradients keep the forward convolution's labels, with the roles exchanged.
        result, kernel = part.dimensions, operands[1]
        if "convBackwardInput" in part.text:
            result = operands[0]
        elif "convBackwardFilter" in part.text:
            result, kernel = operands[1], part.dimensions
        features = result[labels.split("->")[1].index("f")]
        dilation = part.attribute(r"lhs_dilate=([\dx]+)") or "1"
        zeros = math.prod(map(int, dilation.split("x"))) if part.opcode == "convolution" else 1
        return 2 * math.prod(result) * math.prod(kernel) // features // zeros


def _shapes(text: str) -> list[tuple[int, tuple[int, ...]]]:
    return [
        (
            max(int(bits[0]) // 8, 1) if (bits := re.search(r"\d+", element)) else 1,
            tuple(int(size) for size in sizes.split(",") if size),
        )
        for element, sizes in _SHAPE.findall(text)
    ]


def _matmul_kind(part: _Instruction) -> str | None:
    target = part.attribute(r'custom_call_target="([^"]*)"').lower()
    if part.opcode == "convolution" or "conv" in target:
        # The TPU compiler writes a matmul as a convolution.
        return "products" if part.scope.endswith("dot_general") else "convolutions"
    if part.opcode == "dot" or any(word in target for word in ("gemm", "matmul", "fmha")):
        return "convolutions" if "/Conv_" in part.scope else "products"
    return None
