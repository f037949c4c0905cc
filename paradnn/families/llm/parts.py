"""The matrices, adapters and norms that a language model's layers are made of."""

from typing import Any

import jax
from flax import linen as nn

from paradnn.families.initialisers import BIAS, LECUN, LayerNorm, Normal, RMSNorm
from paradnn.spec.llm_sizes import LlmSizes

# With LoRA, only the parameters under this name are trained.
ADAPTER = "adapter"
# An adapter's second matrix really starts as zeros, but hardware runs faster on those.
ADAPTER_VARIANCE = 0.01


class Part(nn.Module):
    sizes: LlmSizes
    dtype: Any

    @nn.nowrap
    def linear(self, name: str, inputs: int, outputs: int) -> "Linear":
        """A matrix of attention or of a feed-forward."""
        sizes = self.sizes
        return Linear(inputs, outputs, self.dtype, sizes.biases, sizes.lora_rank, name=name)

    @nn.nowrap
    def norm(self, name: str) -> nn.Module:
        return (LayerNorm if self.sizes.norm == "layer" else RMSNorm)(dtype=self.dtype, name=name)


class Linear(nn.Module):
    inputs: int
    outputs: int
    dtype: Any
    has_bias: bool = False
    lora_rank: int = 0

    def setup(self) -> None:
        self.kernel = self.param("kernel", LECUN, (self.inputs, self.outputs))
        if self.has_bias:
            self.bias = self.param("bias", BIAS, (self.outputs,))
        if self.lora_rank:
            self.adapter = Adapter(self.lora_rank, self.outputs, self.dtype)

    def matrix(self) -> jax.Array:
        kernel: jax.Array = self.kernel.astype(self.dtype)
        return kernel

    def __call__(self, x: jax.Array) -> jax.Array:
        y = x @ self.matrix()
        if self.has_bias:
            y += self.bias.astype(self.dtype)
        return y + self.adapter(x) if self.lora_rank else y


class Adapter(nn.Module):
    """LoRA's change to a matrix, as the product of two thin ones (Hu and others, 2021)."""

    rank: int
    outputs: int
    dtype: Any

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        first = self.param("first", LECUN, (x.shape[-1], self.rank))
        second = self.param("second", Normal(ADAPTER_VARIANCE), (self.rank, self.outputs))
        change: jax.Array = x @ first.astype(self.dtype) @ second.astype(self.dtype)
        return change
