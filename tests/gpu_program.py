"""What a program that XLA has compiled for a GPU does, read from its text alone."""

import math
import re
from collections import Counter
from dataclasses import dataclass

COLLECTIVES = ("all-reduce", "all-gather", "reduce-scatter", "all-to-all", "collective-permute")
# These name another instruction's memory, or enclose the instructions that do the work.
NO_KERNEL = ("parameter", "bitcast", "tuple", "get-tuple-element", "constant", "while", "call")
NO_KERNEL += ("opt-barrier", "add-dependency")


def _bits(dtype):
    return 8 if dtype == "pred" else int(re.search(r"\d+", dtype)[0])


@dataclass
class Instruction:
    name: str
    opcode: str
    # The element type and the dimensions of each result.
    results: list
    operands: list
    text: str
    # How often a call of the program runs it.
    runs: int = 0
    is_fused: bool = False

    def find(self, pattern):
        found = re.search(pattern, self.text)
        return found[1] if found else ""

    @property
    def dtype(self):
        return self.results[0][0]

    @property
    def shape(self):
        return self.results[0][1]


class GpuProgram:
    def __init__(self, text):
        self.header, self._bodies, self._by_name = text.partition("\n")[0], {}, {}
        for line in text.splitlines():
            if opening := re.match(r"(ENTRY )?%(\S+) .*\{$", line):
                body = self._bodies["ENTRY" if opening[1] else opening[2]] = []
            elif found := re.match(r"\s+(?:ROOT )?%(\S+) = (.*?) ([a-z][\w-]*)\((.*)", line):
                name, types, opcode, rest = found.groups()
                results = [
                    (dtype, tuple(map(int, re.findall(r"\d+", sizes))))
                    for dtype, sizes in re.findall(r"(\w+)\[([\d,]*)\]", types)
                ]
                operands = re.findall(r"%([\w.-]+)", rest.partition(")")[0])
                body.append(Instruction(name, opcode, results, operands, rest))
                self._by_name[name] = body[-1]
        self._visit("ENTRY", 1, False)
        self.instructions = [each for each in self._by_name.values() if each.runs]

    def _visit(self, body, runs, is_fused):
        for each in self._bodies[body]:
            each.runs, each.is_fused = each.runs + runs, is_fused
            if each.opcode == "while":
                trips = int(each.find(r'"known_trip_count":\{"n":"(\d+)"'))
                self._visit(each.find(r"body=%([\w.-]+)"), runs * trips, False)
            elif inner := each.find(r"calls=%([\w.-]+)"):
                self._visit(inner, runs, is_fused or each.opcode == "fusion")
            elif each.opcode == "call":
                self._visit(each.find(r"to_apply=%([\w.-]+)"), runs, is_fused)

    def operand(self, instruction, place):
        return self._by_name[instruction.operands[place]]

    def flops_by_dtype(self):
        """Of the matmuls and convolutions, by their operands' type. None stands for the small ones
        that XLA turns into element-wise products and sums."""
        found = Counter()
        for each in self.instructions:
            if flops := self._flops(each):
                is_elementwise = each.opcode == "multiply"
                found[None if is_elementwise else self.operand(each, 0).dtype] += flops * each.runs
        return found

    def _flops(self, each):
        target = each.find(r'custom_call_target="([^"]*)"')
        if each.opcode == "multiply":
            is_product = each.find(r'op_name="([^"]*)"').endswith(("dot_general", "matvec/mul"))
            return 2 * math.prod(each.shape) if is_product else 0
        if each.opcode == "dot" or "cublas" in target:
            axes = re.findall(r"\d+", each.find(r"lhs_contracting_dim\w*\W+([\d,\"]*)"))
            inner = math.prod(self.operand(each, 0).shape[int(axis)] for axis in axes)
            return 2 * math.prod(each.shape) * inner
        if "conv" not in target and each.opcode != "convolution":
            return 0
        # cuDNN's gradients keep the forward convolution's labels.
        arrays = [self.operand(each, 0).shape, self.operand(each, 1).shape, each.shape]
        kernel, output = arrays[1], arrays[2]
        if "BackwardInput" in target:
            output = arrays[0]
        elif "BackwardFilter" in target:
            kernel, output = arrays[2], arrays[1]
        features = output[each.find(r"dim_labels=\w+->(\w+)").index("f")]
        return 2 * math.prod(output) // features * math.prod(kernel)

    def collectives(self):
        """For each kind, the bytes of the whole arrays that it is about in a call."""
        found = Counter()
        for each in self.instructions:
            kind = each.opcode.removesuffix("-done")
            if kind in COLLECTIVES:
                size = sum(math.prod(shape) * _bits(dtype) // 8 for dtype, shape in each.results)
                if kind == "reduce-scatter":
                    start = each if each.opcode == kind else self.operand(each, 0)
                    size *= math.prod(self.operand(start, 0).shape) // math.prod(each.shape)
                found[kind] += each.runs * size
        return found

    def aliased_arguments(self):
        return {int(place) for place in re.findall(r": \((\d+), \{\}, \w+-alias\)", self.header)}

    def writes(self):
        """Each array that a kernel writes whole, as its kernel and its number of elements."""
        for each in self.instructions:
            if each.is_fused or each.opcode in NO_KERNEL or each.opcode.endswith("-start"):
                continue
            body = self._bodies.get(each.find(r"calls=%([\w.-]+)"), [each])
            # These two write only their new part, into their operand's memory.
            in_place = [p for p in body if p.opcode in ("dynamic-update-slice", "scatter")]
            # A library call's last result is its workspace.
            has_workspace = len(each.results) > 1 and any(p.opcode == "custom-call" for p in body)
            results = each.results[:-1] if has_workspace else each.results
            sizes = Counter(math.prod(shape) for _, shape in results)
            sizes -= Counter(math.prod(part.shape) for part in in_place)
            yield from ((each, size) for size in sizes.elements())
