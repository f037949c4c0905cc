"""The sizes of one variant of `llm`, which its Flax model and its closed form both follow."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

from paradnn.spec.llm_axes import AXES, without_effect
from paradnn.spec.variant import Variant


class LayerKind(NamedTuple):
    # How many positions a token attends to, its own included. 0 is all.
    window: int
    # How many of its experts get a token. 0 is a layer without experts.
    touched_experts: int


@dataclass(frozen=True, kw_only=True)
class LlmSizes:
    layers: int
    width: int
    heads: int
    kv_heads: int
    head_dim: int
    ffn: int
    vocab_size: int
    length: int
    tied: bool
    experts: int
    active_experts: int
    shared_ffn: int
    dense_layers: int
    dense_ffn: int
    window: int
    full_layers: int
    kv_rank: int
    query_rank: int
    rotary_dim: int
    value_dim: int
    activation: str
    norm: str
    biases: bool
    positions: int
    lora_rank: int
    cache_dtype: str
    mode: str
    batch_size: int
    replicas: int
    tensor_devices: int
    expert_devices: int

    @classmethod
    def of(cls, variant: Variant) -> "LlmSizes":
        defaults = {name: AXES[name].default for name in without_effect(variant.axes)}
        axes: dict[str, Any] = variant.own_axes | defaults
        axes["dense_ffn"] = axes["dense_ffn"] or axes["ffn"]
        axes["value_dim"] = axes["value_dim"] or axes["head_dim"]
        is_spread = variant["parallelism"] == "expert"
        # A variant may ask for a split that its sizes do not allow. It is still counted.
        return cls(
            **axes,
            mode=variant["mode"],
            batch_size=variant.pass_batch_size,
            replicas=variant.replicas,
            tensor_devices=math.gcd(variant.tensor_devices, axes["heads"]),
            expert_devices=math.gcd(variant.replicas, axes["experts"]) if is_spread else 1,
        )

    @property
    def tokens(self) -> int:
        return self.batch_size * (1 if self.mode == "decode" else self.length)

    @property
    def is_gated(self) -> bool:
        return self.activation != "gelu"

    @property
    def cached_heads(self) -> int:
        """Each of the devices that split the heads needs one of its own, so some may be copies."""
        return math.lcm(1 if self.kv_rank else self.kv_heads, self.tensor_devices)

    @property
    def cached_sizes(self) -> tuple[int, int]:
        """Of the two arrays that the cache has for each token and head."""
        return (self.rotary_dim, self.kv_rank) if self.kv_rank else (self.head_dim, self.head_dim)

    def layer_kinds(self) -> list[LayerKind]:
        """The dense layers come first, and those that attend to everything are evenly spaced."""
        dense = self.layers if self.experts == 1 else min(self.dense_layers, self.layers)
        if dense == self.layers and not self.full_layers:
            return [LayerKind(self.window, 0)] * dense
        kinds = []
        for number, touched in enumerate([0] * dense + self._touched(self.layers - dense)):
            before, after = (n * self.full_layers // self.layers for n in (number, number + 1))
            kinds.append(LayerKind(0 if after > before else self.window, touched))
        return kinds

    def _touched(self, layers: int) -> list[int]:
        """For each layer, how many experts a uniform random router gives a token.

        That is the expected number, rounded up in some layers and down in the others.
        """
        if self.mode == "train":
            # The routing must not depend on the layout, and a real batch reaches every expert.
            return [self.experts] * layers
        devices = self.expert_devices
        tokens = self.tokens * devices // self.replicas
        expected = self.experts * (1 - (1 - self.active_experts / self.experts) ** tokens)
        least = math.ceil(self.active_experts / devices)
        on_device = (math.floor(expected / devices + (n + 0.5) / layers) for n in range(layers))
        return [devices * max(count, least) for count in on_device]

    def expert_capacity(self, touched: int) -> int:
        """The most tokens that an expert gets from one replica."""
        return math.ceil(self.tokens * self.active_experts / self.replicas / touched)
