"""The time and the memory of steps in a tuned stack.

They have the operations of our own steps. Their attention is always fused, and the fitted
constants of their software scale each kind of kernel.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from paradnn.arrays import Floats
from paradnn.costs.closed_forms import forward_pass
from paradnn.costs.loss import loss_chunks
from paradnn.costs.operations import Activation, ForwardPass, Role
from paradnn.costs.step import OPTIMIZER_SLOTS, Execution, copies, step_work
from paradnn.estimation.datasheet.constants import Fitted
from paradnn.estimation.datasheet.kernel_sums import kernel_sums
from paradnn.estimation.datasheet.kernels import gather_kernels
from paradnn.estimation.memory_sizes import kept_share, layer_inputs, written_bytes
from paradnn.estimation.recorded import CostsOf
from paradnn.hardware.catalogue import Chip
from paradnn.number_formats import number_format
from paradnn.spec.variant import Variant

TUNED = Execution(is_tuned=True)
# A server splits a longer prompt into chunks of this many tokens.
PROMPT_CHUNK = 8192

PassesOf = Callable[[Sequence[Variant]], list[ForwardPass | None]]


def passes_by(costs_of: CostsOf) -> PassesOf:
    """Many steps have one forward pass. A model without a closed form is traced once for each."""
    known: dict[tuple[object, ...], ForwardPass | None] = {}

    def passes_of(variants: Sequence[Variant]) -> list[ForwardPass | None]:
        plain = {variant_key(each): each for each in map(_plainest, variants)}
        new = {key: each for key, each in plain.items() if key not in known}
        traced = [each for each in new.values() if not each.has_closed_form]
        found = iter(costs_of(traced) if traced else ())
        for key, each in new.items():
            forward = forward_pass(each, TUNED) if each.has_closed_form else next(found).forward
            known[key] = forward and forward.compacted()
        return [known[variant_key(_plainest(each))] for each in variants]

    return passes_of


def variant_key(variant: Variant) -> tuple[object, ...]:
    """It tells variants apart sooner than their ids would."""
    return variant.family, *variant.axes.values()


def _plainest(variant: Variant) -> Variant:
    """With the same forward pass. Of a layout, training's needs only what splits its layers."""
    if variant["mode"] != "train" and variant.has_closed_form:
        return variant
    return variant.having(
        batch_size=variant.pass_batch_size,
        devices=variant.tensor_devices,
        parallelism="tensor" if variant.tensor_devices > 1 else "data",
        tensor_devices=1,
        remat=False,
        accumulation=1,
    )


class Memory(NamedTuple):
    """The bytes on one device."""

    weights: float = 0
    # With the gradients.
    optimizer: float = 0
    cache: float = 0
    activations: float = 0


class TunedSteps:
    """Steps whose kernels are listed once, for any number of chips."""

    def __init__(self, variants: Sequence[Variant], passes_of: PassesOf, auto_dtype: str) -> None:
        """`auto_dtype` need only have the width that `auto` has on those chips."""
        resolved = [variant.resolved(auto_dtype, 1) for variant in variants]
        self.passes = passes_of(resolved)
        pairs = list(zip(resolved, self.passes, strict=True))
        works = [step_work(v, forward, TUNED) if forward else [] for v, forward in pairs]
        self._kernels = gather_kernels(variants, [TUNED] * len(variants), works)
        self.memory = np.array([memory_of(*pair) for pair in pairs]).reshape(
            -1, len(Memory._fields)
        )

    def sums(self, chip: Chip, fitted: Fitted) -> Floats:
        return kernel_sums(self._kernels, len(self.passes), chip, fitted)


def memory_of(variant: Variant, forward: ForwardPass | None) -> Memory:
    """What is held is counted. So are the results that the backward pass reads, in training."""
    if forward is None:
        return Memory(weights=np.nan)

    def held(*roles: Role) -> float:
        sizes = (each.bytes * copies(variant, each) for each in forward.having_role(*roles))
        return sum(sizes) / variant.device_count

    weights = held(*(role for role in Role if role not in (Role.CACHE, Role.BATCH)))
    if variant["parallelism"] == "fsdp" and variant.replicas > 1:
        # One layer's weights are in use, and the next one's on their way.
        whole = forward.params * number_format(variant["dtype"]).bits / 8
        layers = variant.axes.get("layers", 1)
        weights += min(whole * 2 / layers, weights * variant.replicas) / variant.tensor_devices
    if variant["mode"] != "train":
        share = min(PROMPT_CHUNK * variant.replicas / (forward.tokens or 1), 1)
        # A layer's widest result, and what it is made from and into.
        largest = 3 * share * max(map(written_bytes, forward.operations), default=0)
        return Memory(weights, 0, held(Role.CACHE), largest / variant.device_count)
    # A kernel that is fused with its activation keeps both the argument and the result.
    has_adapters = variant.has_adapters
    kept = sum(
        written_bytes(each) * each.repeats * (1 + (each.activation == Activation.GATED))
        for each in forward.operations
        # A frozen matrix's result is added to that of its adapter.
        if not (has_adapters and each.is_dense and not each.operands[1].has_gradient)
    )
    logits = written_bytes(forward.output_layer or forward.operations[-1])
    activations = max(kept - logits, 0) * kept_share(variant, forward)
    # The logits and their gradients.
    activations += layer_inputs(variant, forward) + 2 * logits / loss_chunks(variant)
    optimizer = (1 + OPTIMIZER_SLOTS[variant["optimizer"]]) * held(Role.WEIGHT)
    return Memory(weights, optimizer, 0, activations / variant.device_count)
