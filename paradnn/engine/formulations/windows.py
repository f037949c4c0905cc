"""The sliding window of a convolution or a pool, over (batch, height, width, channels)."""

from typing import NamedTuple

import jax
import jax.numpy as jnp


class Window(NamedTuple):
    """Each field is for the height and then the width. Padding is before and after."""

    size: tuple[int, ...]
    strides: tuple[int, ...]
    padding: tuple[tuple[int, int], ...]

    def result(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """The height and the width that it gives for an array of `shape`."""
        sides = zip(shape[1:3], *self, strict=True)
        return tuple((side + sum(pad) - size) // stride + 1 for side, size, stride, pad in sides)

    def padded(self, x: jax.Array, value: float = 0) -> jax.Array:
        # Without the barrier, whatever gave `x` would be computed anew for each window that has it.
        x = jnp.pad(x, ((0, 0), *self.padding, (0, 0)), constant_values=value)
        return jax.lax.optimization_barrier(x)

    def positions(self, padded: jax.Array) -> list[jax.Array]:
        """For each position in the window, in row order: the elements at that position."""
        batch, height, width, channels = padded.shape
        rows, columns = self.size
        return [
            jax.lax.slice(
                padded,
                (0, row, column, 0),
                (batch, height - rows + row + 1, width - columns + column + 1, channels),
                (1, *self.strides, 1),
            )
            for row in range(rows)
            for column in range(columns)
        ]
