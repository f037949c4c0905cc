"""The sizes in a forward pass that decide a step's working memory."""

import math
from collections.abc import Callable, Iterable

from paradnn.costs.attention import BLOCK, AttentionForm
from paradnn.costs.loss import loss_chunks
from paradnn.costs.operations import Activation, Array, ForwardPass, Kind, Operation, Role
from paradnn.costs.step import copies
from paradnn.estimation.datasheet.estimate import execution_on
from paradnn.estimation.datasheet.kernel_time import ALIGNMENT
from paradnn.hardware.catalogue import Chip
from paradnn.number_formats import MOST_INT4_ROWS, number_format
from paradnn.spec.variant import Variant

# The sizes that are needed throughout a step. Of the other phases, only the largest counts.
THROUGHOUT = "throughout"
MEGABYTE = 1e6
# The output layer of a model without any matmul.
_EMPTY_MATMUL = Operation(Kind.MATMUL, (Array(0, 0),) * 2)

# Sizes in bytes, by the phase of a step in which they are needed, and then by name.
Phases = dict[str, dict[str, float]]


def phases_of(chip: Chip, variant: Variant, forward: ForwardPass) -> Phases:
    step = _Step(chip, variant, forward)
    return step.training() if variant["mode"] == "train" else step.inference()


def kept_share(variant: Variant, forward: ForwardPass) -> float:
    """Of the forward pass's results, the share that training holds at once."""
    if variant.recomputes_layers:
        return 1 / int(variant["layers"])
    # Recomputation keeps results at √n places, and those of the √n matmuls that it redoes.
    depth = sum(each.repeats for each in forward.operations if each.shape)
    return min(2 / math.sqrt(depth or 1), 1) if variant["remat"] else 1


def layer_inputs(variant: Variant, forward: ForwardPass) -> float:
    """The bytes that recomputation by layer keeps beside that share, for the whole batch."""
    if not variant.recomputes_layers:
        return 0
    elements = int(variant["layers"] * variant["width"]) * (forward.tokens or 0)
    return elements * number_format(variant["dtype"]).bits / 8


def _bytes(arrays: Iterable[Array]) -> float:
    return sum(array.elements * array.bits for array in arrays) / 8


def written_bytes(operation: Operation) -> float:
    return _bytes(array for array in operation.results if not array.is_scores)


def _scores(operation: Operation) -> float:
    return _bytes(array for array in operation.results if array.is_scores)


def _read(operation: Operation) -> float:
    """Of earlier results. The batch is held already, and an array times itself is read once."""
    operands = set(operation.operands) if operation.kind == Kind.MATMUL else operation.operands
    return _bytes(a for a in operands if a.has_gradient and not (a.is_weight or a.is_scores))


def _is_8_bit(operation: Operation) -> bool:
    return operation.precision in ("int8", "fp8")


class _Step:
    """The sizes of one variant's step, on one of its devices."""

    def __init__(self, chip: Chip, variant: Variant, forward: ForwardPass) -> None:
        self._variant, self._forward, self._devices = variant, forward, variant.device_count
        self._attention = execution_on(chip, variant, forward).attention
        self._bits = number_format(variant["dtype"]).bits
        # Before Ampere the compiler calls cuBLAS for every matmul, and fuses nothing into it.
        self._is_unfused = 0 < (chip.capability or 0) < 8
        self._output_layer = forward.output_layer or _EMPTY_MATMUL
        self._by_kind: dict[Kind, list[Operation]] = {kind: [] for kind in Kind}
        for operation in forward.operations:
            self._by_kind[operation.kind].append(operation)

    def _total(self, size: Callable[[Operation], float], operations: Iterable[Operation]) -> float:
        return sum(size(each) * each.repeats for each in operations) / self._devices

    def _largest(
        self, size: Callable[[Operation], float], operations: Iterable[Operation]
    ) -> float:
        return max(map(size, operations), default=0) / self._devices

    def _gathered_weights(self) -> float:
        variant = self._variant
        if variant["parallelism"] != "fsdp" or variant.replicas == 1:
            return 0
        weights = self._forward.having_role(Role.WEIGHT, Role.FROZEN, Role.SCALES)
        size = sum(each.elements * min(each.bits, self._bits) / 8 for each in weights)
        if variant.recomputes_layers:
            # One layer's are held at a time, beside the output layer's.
            size = size / variant["layers"] + _bytes(self._output_layer.operands[1:])
        return size / variant.tensor_devices

    def training(self) -> Phases:
        """What the backward pass needs is all in memory at once, unless it is recomputed."""
        variant, by_kind = self._variant, self._by_kind

        def results(kind: Kind, *activations: Activation) -> float:
            own = (each for each in by_kind[kind] if each.activation in activations)
            return self._total(written_bytes, own)

        logits = self._largest(_read, self._forward.operations[-1:])
        plain = by_kind[Kind.ATTENTION] if self._attention == AttentionForm.PLAIN else []
        scores, is_ours = self._total(_scores, plain), variant.built_in is not None
        activated = results(Kind.MATMUL, Activation.PLAIN)
        matmuls = max(results(Kind.MATMUL, Activation.NONE) - logits, 0)
        has_adapters = variant.has_adapters
        kept = {
            "matmul results": matmuls * (not has_adapters),
            # Only the sum of a matrix's and its adapter's is kept.
            "results with adapters": matmuls * has_adapters,
            "activations": activated,
            "unfused activations": activated * self._is_unfused,
            "gated activations": results(Kind.MATMUL, Activation.GATED),
            "convolution results": results(Kind.CONVOLUTION, Activation.NONE),
            "activated convolutions": results(Kind.CONVOLUTION, Activation.PLAIN, Activation.GATED),
            # Devices that split a layer each hold the whole of its norms' results.
            "element-wise results": self._total(written_bytes, by_kind[Kind.ELEMENTWISE])
            * variant.tensor_devices,
            "reduction results": self._total(written_bytes, by_kind[Kind.REDUCTION]),
            # The built-in families take their softmax in float32.
            "float32 scores": scores * is_ours * 32 / self._bits,
            "scores": scores * (not is_ours),
        }
        share = kept_share(variant, self._forward)
        weights = self._forward.having_role(Role.WEIGHT, Role.FROZEN)
        cast = sum(
            each.elements * self._bits / 8 * copies(variant, each) / self._devices
            for each in weights
            if each.bits > self._bits
        )
        chunks, output = loss_chunks(variant), self._output_layer
        gradient = 4 * output.operands[1].elements * output.operands[1].has_gradient * (chunks > 1)
        in_layers = {name: size * share for name, size in kept.items()}
        in_layers["largest scores"] = self._largest(_scores, plain)
        in_loss = {
            "logits": logits / chunks,
            "output layer's gradient": gradient / variant.tensor_devices,
            "widened output layer": self._widened_weight([output]),
        }
        throughout = {
            "workspace": MEGABYTE,
            "cast weights": cast,
            "gathered weights": self._gathered_weights(),
            # XLA keeps more of a split layer than its input.
            "inputs of split layers": layer_inputs(variant, self._forward)
            * (variant.tensor_devices > 1)
            / variant.replicas,
        }
        if variant.recomputes_layers:
            return {THROUGHOUT: throughout, "layers": in_layers, "loss": in_loss}
        return {THROUGHOUT: throughout | in_layers | in_loss}

    def inference(self) -> Phases:
        """A result is freed once it has been read, so the largest operation decides."""
        by_kind, largest, is_unfused = self._by_kind, self._largest, self._is_unfused
        last = self._output_layer

        def live(operation: Operation) -> float:
            """The last matmul's result is the output, which is held. 8-bit sums have 32 bits."""
            widening = 32 / self._bits if _is_8_bit(operation) else 1
            return _read(operation) + (operation is not last) * written_bytes(operation) * widening

        passes = [*by_kind[Kind.ELEMENTWISE], *by_kind[Kind.REDUCTION]]
        matmuls, attention = by_kind[Kind.MATMUL], by_kind[Kind.ATTENTION]
        output = written_bytes(last) / self._devices
        gathered = self._gathered_weights()
        widened = self._widened_weight(each for each in matmuls if each is not last)
        has_groups = bool(self._forward.having_role(Role.SCALES))
        output_layer = _bytes(a for a in last.operands if a.is_weight)
        output_layer /= self._variant.tensor_devices
        is_padded = last.shape and self._bits == 16 and last.shape[3] % ALIGNMENT > 0
        is_blocked = self._attention == AttentionForm.BLOCKS and self._variant["mode"] != "decode"
        return {
            THROUGHOUT: {
                "residuals": largest(_read, (each for each in passes if not each.results)),
                "gathered weights": gathered * (not is_unfused),
                "widened weight with groups": widened * has_groups,
                "widened cache": largest(self._widened_cache, attention) * is_unfused,
            },
            "convolution": {"convolution": largest(live, by_kind[Kind.CONVOLUTION])},
            "matmul": {
                "matmul": largest(live, matmuls),
                "widened weight": widened * (not has_groups),
                "8-bit matmul": largest(live, filter(_is_8_bit, matmuls)),
                "workspace": MEGABYTE * (not is_unfused),
                "cuBLAS workspace": MEGABYTE * is_unfused,
            },
            "attention": {
                "scores": largest(_scores, attention) * (self._attention == AttentionForm.PLAIN),
                "block of scores": largest(_block_of_scores, attention) * is_blocked,
                "blocked attention": largest(live, attention) * is_blocked,
                "attention": largest(live, attention),
                # Until the output is written, its memory serves other results.
                "unused output": -output,
            },
            "output": {
                "padded output": output * bool(is_padded),
                "padded output layer": output_layer * bool(is_padded) * is_unfused,
                "widened output layer": self._widened_weight([last]),
                "gathered output layer": output_layer * bool(gathered) * is_unfused,
            },
        }

    def _widened_weight(self, matmuls: Iterable[Operation]) -> float:
        """The wide copy of a narrow matrix, where the chip cannot multiply by it as it is.

        That of an 8-bit matrix is in float32.
        """
        variant, sizes = self._variant, [0.0]
        for each in matmuls:
            weight = each.operands[1]
            if not (each.shape and weight.is_weight and weight.bits <= 8):
                continue
            size = weight.elements / variant.tensor_devices
            matrices = max(weight.elements / (each.shape[2] * each.shape[3]), 1)
            has_many_rows = each.shape[1] / matrices > MOST_INT4_ROWS * variant.replicas
            if weight.bits == 8:
                sizes.append(4 * size * self._is_unfused * (each.precision != "int8"))
            elif self._is_unfused or has_many_rows:
                sizes.append(size * self._bits / 8)
        return max(sizes)

    def _widened_cache(self, attention: Operation) -> float:
        cached = attention.operands[1]
        return cached.elements * self._bits / 8 if cached.bits < self._bits else 0


def _block_of_scores(operation: Operation) -> float:
    if not (operation.shape and _scores(operation)):
        return 0
    batch, rows, _, keys = operation.shape
    return 4 * batch * rows / keys * BLOCK**2
