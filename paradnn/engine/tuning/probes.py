"""For each tuned kind of operation, a small step that does little else."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import linen as nn

from paradnn.costs.attention import LONG_SEQUENCE
from paradnn.costs.tuning import ProbedKind
from paradnn.families.initialisers import LECUN, Conv, Dense, Normal
from paradnn.families.layers import ConvNorm, GroupedAttention
from paradnn.spec.variant import Variant


class Matmuls(nn.Module):
    """Dense layers from `sizes[0]` through each further size."""

    sizes: tuple[int, ...]
    dtype: Any = jnp.float32

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        for size in self.sizes[1:]:
            x = Dense(size, use_bias=False, kernel_init=LECUN, dtype=self.dtype)(nn.silu(x))
        return x

    def inputs(self, key: jax.Array, batch_size: int) -> jax.Array:
        return jax.random.normal(key, (batch_size, self.sizes[0]))


class Convolutions(nn.Module):
    """A ResNet's usual layers: a large map with few channels, and a small one with many."""

    dtype: Any = jnp.float32

    @nn.compact
    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        x = nn.relu(ConvNorm(32, 3, dtype=self.dtype)(x, train))
        x = Conv(256, (1, 1), 4, use_bias=False, dtype=self.dtype)(x)
        return nn.relu(Conv(256, (3, 3), use_bias=False, dtype=self.dtype)(x)).mean((1, 2))

    def inputs(self, key: jax.Array, batch_size: int) -> jax.Array:
        return jax.random.normal(key, (batch_size, 32, 32, 32))


class Attend(nn.Module):
    """Causal attention in eight heads of 128, with a learned scale to give it a gradient."""

    length: int
    dtype: Any = jnp.float32

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        scale = self.param("scale", Normal(1), (3, 1, 1, *x.shape[-2:])).astype(self.dtype)
        return GroupedAttention(causal=True)(*(scale * x))

    def inputs(self, key: jax.Array, batch_size: int) -> jax.Array:
        return jax.random.normal(key, (batch_size, self.length, 8, 128))


class Probe(NamedTuple):
    """Without a `module`, the variant's family is a built-in one."""

    variant: Variant
    module: type[nn.Module] | None = None


def _probe(module: type[nn.Module], **axes: Any) -> Probe:
    return Probe(Variant.of("probe", **axes), module)


PROBES = {
    ProbedKind.MATMUL: _probe(Matmuls, sizes=(2048, 512, 256), batch_size=384),
    ProbedKind.THIN_MATMUL: _probe(Matmuls, sizes=(1024, 2048, 512), batch_size=32),
    ProbedKind.SMALL_MATMUL: Probe(
        Variant.of(
            "rnn", cell="gru", layers=1, embedding_size=96, length=16, vocab_size=32, batch_size=64
        )
    ),
    # The candidates take turns, so their weights do not stay in the cache.
    ProbedKind.MATVEC: _probe(Matmuls, sizes=(1024, 1024, 4096, 1024, 4096), batch_size=1),
    ProbedKind.CONVOLUTION: _probe(Convolutions, batch_size=2),
    ProbedKind.SHORT_ATTENTION: _probe(Attend, length=256, batch_size=64),
    ProbedKind.LONG_ATTENTION: _probe(Attend, length=LONG_SEQUENCE, batch_size=4),
}
