"""Which devices hold which part of a step's arrays."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from paradnn.engine.model import Tree
from paradnn.protocol import Failure
from paradnn.spec.variant import Variant

AXIS = "devices"
# In a pipeline, the parameters under this key have a leading dimension of stages.
STAGES = "stages"


def pick_devices(count: int) -> list[Any]:
    """The first `count` devices, as many from each host."""
    hosts = jax.process_count()
    if count > jax.device_count():
        detail = f"needs {count} devices, and JAX has {jax.device_count()}"
        raise Failure("invalid", detail, clean=True)
    return [
        device
        for host in range(hosts)
        for device in jax.local_devices(host)[: max(count // hosts, 1)]
    ]


@dataclass(frozen=True)
class Placement:
    devices: Sequence[Any]
    variant: Variant

    @cached_property
    def mesh(self) -> Mesh:
        return Mesh(np.array(self.devices), (AXIS,))

    def split(self, dimension: int | None) -> Any:
        """Divided along one dimension, or with None, whole on every device."""
        spec = () if dimension is None or len(self.devices) == 1 else (*[None] * dimension, AXIS)
        return NamedSharding(self.mesh, PartitionSpec(*spec))

    def _batch_dimension(self, shape: tuple[int, ...]) -> int | None:
        batch = self.variant["batch_size"]
        return shape.index(batch) if batch in shape else None

    def _weight_dimension(self, path: Any, shape: tuple[int, ...]) -> int | None:
        if self.variant["parallelism"] == "pipeline":
            return 0 if any(getattr(key, "key", None) == STAGES for key in path) else None
        if self.variant["parallelism"] == "data":
            return None
        divisible = [n for n, size in enumerate(shape) if size % len(self.devices) == 0]
        return max(divisible, key=lambda n: shape[n], default=None)

    def place(self, shapes: dict[str, Tree]) -> dict[str, Tree]:
        """A step's tree of shapes, each with its sharding."""

        def placed(path: Any, leaf: Any) -> jax.ShapeDtypeStruct:
            if path[0].key in ("params", "slots"):
                dimension = self._weight_dimension(path, leaf.shape)
            else:
                dimension = None if path[0].key == "state" else self._batch_dimension(leaf.shape)
            return jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=self.split(dimension))

        return dict(jax.tree_util.tree_map_with_path(placed, shapes))

    def gathered(self, params: Tree) -> Tree:
        """Whole weights for the products. Left alone, XLA might split the activations instead."""
        if self.variant["parallelism"] != "fsdp" or len(self.devices) == 1:
            return params
        return jax.lax.with_sharding_constraint(params, self.split(None))
