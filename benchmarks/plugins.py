"""Three plug-ins that spend their time in different ways, for `explanation.py`."""

import jax
import jax.numpy as jnp
from flax import linen as nn


class StateSpace(nn.Module):
    """A selective scan: a few matmuls, and much element-wise work on a wide state."""

    width: int
    state_size: int
    length: int

    @nn.compact
    def __call__(self, x):
        step = nn.softplus(nn.Dense(self.width)(x))[..., None]
        write, read = (nn.Dense(self.state_size)(x)[:, :, None] for _ in range(2))
        rates = self.param("rates", nn.initializers.ones, (self.width, self.state_size))
        _, states = jax.lax.associative_scan(
            lambda early, late: (early[0] * late[0], early[1] * late[0] + late[1]),
            (jnp.exp(-step * rates), step * write * x[..., None]),
            axis=1,
        )
        return nn.Dense(100)((states * read).sum(-1).mean(1))

    def inputs(self, key, batch_size):
        return jax.random.normal(key, (batch_size, self.length, self.width))


class GatedMlp(nn.Module):
    layers: int
    width: int

    @nn.compact
    def __call__(self, x):
        for _ in range(self.layers):
            gate, value = jnp.split(nn.Dense(4 * self.width)(nn.LayerNorm()(x)), 2, axis=-1)
            x += nn.Dense(self.width)(nn.gelu(gate) * value)
        return nn.Dense(100)(x)

    def inputs(self, key, batch_size):
        return jax.random.normal(key, (batch_size, self.width))


class Separable(nn.Module):
    """Depthwise and pointwise convolutions, as in ConvNeXt."""

    filters: int
    side: int

    @nn.compact
    def __call__(self, x):
        x = nn.Conv(self.filters, (4, 4), 4)(x)
        for _ in range(2):
            mixed = nn.LayerNorm()(
                nn.Conv(self.filters, (3, 3), feature_group_count=self.filters)(x)
            )
            x += nn.Dense(self.filters)(nn.gelu(nn.Dense(4 * self.filters)(mixed)))
        return nn.Dense(100)(x.mean((1, 2)))

    def inputs(self, key, batch_size):
        return jax.random.normal(key, (batch_size, self.side, self.side, 3))
