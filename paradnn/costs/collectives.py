"""What the devices of a step send each other. Tests hold this list to the GPU compiler's."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from paradnn.costs.operations import ForwardPass, Role
from paradnn.number_formats import MOST_INT4_ROWS, QUANTIZATIONS, number_format
from paradnn.spec.llm_sizes import LlmSizes
from paradnn.spec.variant import Variant

ADAPTERS_IN_LAYER = 7


class Collective(NamedTuple):
    # As XLA names it.
    name: str
    # How many devices take part. Other such groups do the same at the same time.
    devices: int
    # Of the whole array that it is about in that group, which is what an all-gather ends with.
    bytes: int
    times: int = 1
    # Otherwise `accumulation` repeats it in each pass.
    is_after_passes: bool = False
    # Those of weights and of their gradients can run beside the arithmetic of other layers.
    can_overlap: bool = False
    # How far apart its devices are. Neighbours split a layer.
    stride: int = 1

    @property
    def sent(self) -> float:
        """The bytes that one device sends, on a ring."""
        share = (self.devices - 1) / self.devices
        shares = {"collective-permute": 1, "all-reduce": 2 * share}
        return shares.get(self.name, share) * self.bytes * self.times


def collectives(variant: Variant, forward: ForwardPass, is_tuned: bool = False) -> list[Collective]:
    """The loss, batch norm's statistics and the ids of a table's rows are too small to count."""
    family = variant.built_in
    found: list[Collective] = []
    if variant.device_count == 1:
        return []
    # A variant may ask for a split that its family lacks. It is invalid, but is still counted.
    if variant["parallelism"] == "pipeline":
        found += _pipeline(variant, forward) if family and family.can_pipeline else []
    elif variant.device_groups > 1:
        found += _by_batch(variant, forward, variant.device_groups)
    if family and family.tensor_dimension:
        sizes = LlmSizes.of(variant)
        found += _between_experts(variant, sizes) if sizes.expert_devices > 1 else []
        found = [each._replace(stride=variant.tensor_devices) for each in found]
        if variant.tensor_devices > 1:
            found += (_tuned_tensor if is_tuned else _tensor)(variant, sizes)
    return [
        each if each.is_after_passes else each._replace(times=each.times * variant.passes)
        for each in found
        if each.times
    ]


def _bytes(variant: Variant, elements: int) -> int:
    """Activations, gradients and gathered weights all travel in the step's dtype."""
    return elements * number_format(variant["dtype"]).bits // 8


def _by_batch(variant: Variant, forward: ForwardPass, devices: int) -> Iterator[Collective]:
    parallelism, training = variant["parallelism"], variant["mode"] == "train"
    is_sharded, parts = parallelism == "fsdp", variant.tensor_devices
    if is_sharded:
        weights = forward.having_role(Role.WEIGHT, Role.FROZEN, Role.SCALES)
        gathered = sum(min(each.bytes, _bytes(variant, each.elements)) for each in weights)
        times = 2 if variant.recomputes_layers else 1
        yield Collective("all-gather", devices, gathered // parts, times, can_overlap=True)
    if variant["quantization"] == "fp8":
        # The activations of a matmul have one scale for the whole batch.
        matmuls = sum(op.repeats for op in forward.operations if op.is_dense)
        yield Collective("all-reduce", devices, 4, matmuls)
    for tables in forward.having_role(Role.TABLE) if is_sharded else ():
        # Each shard of a table gives the rows that it has, and zeros for the others.
        yield Collective("reduce-scatter", devices, forward.touched_elements * tables.bits // 8)
    if training:
        trained = forward.having_role(Role.WEIGHT)
        shared = sum(w.elements for w in trained if not (w.is_expert and parallelism == "expert"))
        name = "reduce-scatter" if is_sharded else "all-reduce"
        size = _bytes(variant, shared // parts)
        yield Collective(name, devices, size, is_after_passes=not is_sharded, can_overlap=True)
    if training and forward.touched_elements:
        # The rows that an example sums have one gradient.
        rows = forward.touched_elements // variant["lookups"]
        yield Collective("all-gather", devices, _bytes(variant, rows))


def _between_experts(variant: Variant, sizes: LlmSizes) -> Iterator[Collective]:
    """The rows go to their experts and the results come back, in each pass over a layer."""
    passes = 1 + (variant["mode"] == "train") + variant.recomputes_layers
    for (_, touched), layers in Counter(sizes.layer_kinds()).items():
        if touched:
            rows = _bytes(variant, touched * sizes.expert_capacity(touched) * sizes.width)
            yield Collective("all-to-all", sizes.replicas, rows, 2 * layers * passes)


def _tensor(variant: Variant, sizes: LlmSizes) -> Iterator[Collective]:
    devices, tokens = variant.tensor_devices, sizes.tokens // sizes.replicas
    training, again = variant["mode"] == "train", variant.recomputes_layers

    def summed(rows: int, times: int, rows_of_matrix: int = tokens) -> Collective:
        """A narrow matmul's partial sums have 32 bits, unless it widens its weight first."""
        scheme, elements = QUANTIZATIONS.get(variant["quantization"]), rows * sizes.width
        is_wide = scheme and (not scheme.group or rows_of_matrix <= MOST_INT4_ROWS)
        size = 4 * elements if is_wide else _bytes(variant, elements)
        return Collective("all-reduce", devices, size, times)

    for (_, touched), layers in Counter(sizes.layer_kinds()).items():
        yield summed(tokens, layers * (1 + training + again))
        if sizes.shared_ffn or not touched:
            # Recomputation stops before the last matmul, unless a norm follows that. With
            # adapters, XLA sums the gradients from a gate on their own.
            extra = (again and sizes.norm == "sandwich") + bool(sizes.lora_rank and sizes.is_gated)
            yield summed(tokens, layers * (1 + training + extra))
        if touched:
            capacity = sizes.expert_capacity(touched)
            yield summed(touched * capacity, layers * (1 + training + again), capacity)
    if sizes.lora_rank:
        # Each adapter has a sum of its own.
        thin = _bytes(variant, tokens * sizes.lora_rank)
        yield Collective("all-reduce", devices, thin, ADAPTERS_IN_LAYER * sizes.layers)
    if sizes.cached_heads > sizes.kv_heads and not sizes.kv_rank:
        # A key head's matrix lies on several devices, which exchange its results.
        own = tokens * (sizes.heads + 2 * sizes.kv_heads) * sizes.head_dim // devices
        times = sizes.layers * (1 + 2 * training + again)
        yield Collective("collective-permute", devices, _bytes(variant, own), times)
    if sizes.vocab_size % devices == 0:
        # After the embedding, and before the output layer on the way back. With LoRA, the sum
        # that the first layer's input does not need makes up for the second.
        hidden = _bytes(variant, tokens * sizes.width)
        yield Collective("all-reduce", devices, hidden, 1 + (training and not sizes.lora_rank))
        if not training:
            logits = sizes.batch_size // sizes.replicas * sizes.vocab_size
            yield Collective("all-gather", devices, _bytes(variant, logits))


def _tuned_tensor(variant: Variant, sizes: LlmSizes) -> Iterator[Collective]:
    """Megatron-LM's two sums in each pass over a layer. Experts' results are added up first."""
    hidden = _bytes(variant, sizes.tokens // sizes.replicas * sizes.width)
    sums = 2 + 2 * (variant["mode"] == "train") + variant.recomputes_layers
    yield Collective("all-reduce", variant.tensor_devices, hidden, sums * sizes.layers + 1)


def _pipeline(variant: Variant, forward: ForwardPass) -> Iterator[Collective]:
    """Before and after the stages the batch is split, as in data parallelism."""
    width = variant.axes.get("width") or variant["nodes"]
    batch = _bytes(variant, (forward.tokens or variant.pass_batch_size) * width)
    microbatches, training = variant["microbatches"], variant["mode"] == "train"
    stages = variant.device_count
    ticks = microbatches + stages - 1
    yield Collective("all-gather", stages, batch)
    yield Collective("collective-permute", stages, batch // microbatches, ticks * (1 + training))
    yield Collective("all-to-all", stages, batch, 1 + training)
    if training:
        outside = _bytes(variant, forward.params - forward.stacked_params)
        yield Collective("collective-permute", stages, batch)
        yield Collective("all-reduce", stages, batch)
        yield Collective("all-reduce", stages, outside)
