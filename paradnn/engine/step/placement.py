"""Which devices hold which part of a step's arrays."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax
import numpy as np
from jax.experimental import mesh_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from paradnn.engine.frameworks.building import build_model
from paradnn.engine.tracing.model import Model, Tree
from paradnn.number_formats import number_format
from paradnn.protocol import Failure
from paradnn.spec.families import FAMILIES
from paradnn.spec.variant import Variant
from paradnn.store.records import Cause

AXIS = "devices"
# In a pipeline, the parameters under this key have a leading dimension of stages.
STAGES = "stages"


def pick_devices(count: int) -> list[Any]:
    """The first `count` devices, as many from each host."""
    hosts = jax.process_count()
    if count > jax.device_count():
        detail = f"needs {count} devices, and JAX has {jax.device_count()}"
        raise Failure(Cause.INVALID, detail)
    return [
        device
        for host in range(hosts)
        for device in jax.local_devices(host)[: max(count // hosts, 1)]
    ]


def mesh_of(devices: Sequence[Any]) -> Mesh:
    """In the order of a ring, where JAX knows one: that of a TPU's ids is not its links'."""
    ring = np.array(devices)
    # JAX refuses, in several ways, some devices that are no whole block of a TPU's grid.
    with suppress(AssertionError, NotImplementedError, ValueError):
        ring = mesh_utils.create_device_mesh((len(devices),), devices)
    return Mesh(ring, (AXIS,))


@dataclass(frozen=True)
class Placement:
    devices: Sequence[Any]
    variant: Variant

    @cached_property
    def mesh(self) -> Mesh:
        return mesh_of(self.devices)

    def split(self, dimension: int | None) -> Any:
        """Divided along one dimension, or with None, whole on every device."""
        spec = () if dimension is None or len(self.devices) == 1 else (*[None] * dimension, AXIS)
        return NamedSharding(self.mesh, PartitionSpec(*spec))

    @cached_property
    def _doubled(self) -> Model:
        """The model at twice the batch size. An array's batch dimension is the one that doubles."""
        return build_model(self.variant.having(batch_size=2 * self.variant["batch_size"]))

    def _weight_dimension(self, path: Any, shape: tuple[int, ...]) -> int | None:
        if self.variant["parallelism"] == "pipeline":
            return 0 if any(getattr(key, "key", None) == STAGES for key in path) else None
        if self.variant["parallelism"] == "data":
            return None
        if self.variant["parallelism"] == "tensor":
            return self._tensor_dimension(path, shape)
        divisible = [n for n, size in enumerate(shape) if size % len(self.devices) == 0]
        return max(divisible, key=lambda n: shape[n], default=None)

    def _tensor_dimension(self, path: Any, shape: tuple[int, ...]) -> int | None:
        """By the outermost name in the path that the family lists."""
        splits = FAMILIES[self.variant.family].tensor_splits
        names = [str(getattr(key, "key", None) or getattr(key, "name", None)) for key in path]
        dimension = next((splits[name] for name in names if name in splits), None)
        if dimension is None or len(shape) < 2:
            return None
        order = list(range(len(shape)))
        if "transposed" in names:
            order[-2:] = reversed(order[-2:])
        return None if shape[order[dimension]] % len(self.devices) else order[dimension]

    def place(self, shapes: dict[str, Tree], training: bool) -> dict[str, Tree]:
        """A step's trees of shapes, each shape with its sharding."""

        def sharded(leaf: Any, dimension: int | None = None) -> jax.ShapeDtypeStruct:
            return jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=self.split(dimension))

        def as_weight(path: Any, leaf: Any) -> jax.ShapeDtypeStruct:
            return sharded(leaf, self._weight_dimension(path, leaf.shape))

        def by_batch(leaf: Any, doubled: Any) -> jax.ShapeDtypeStruct:
            sizes = enumerate(zip(leaf.shape, doubled.shape, strict=True))
            return sharded(leaf, next((n for n, (size, new) in sizes if new == 2 * size), None))

        def placed(name: str, tree: Tree) -> Tree:
            is_tensor = self.variant["parallelism"] == "tensor"
            if len(self.devices) == 1 or (training and name in ("state", "result")):
                return jax.tree.map(sharded, tree)
            if name in ("params", "slots") or is_tensor:
                return jax.tree_util.tree_map_with_path(as_weight, tree)
            model = self._doubled
            if name == "state" and not model.writes_cache:
                return jax.tree.map(sharded, tree)
            doubled = {"inputs": model.inputs, "labels": model.labels, "result": model.outputs}
            return jax.tree.map(by_batch, tree, (doubled | {"state": model.state})[name])

        return {name: placed(name, tree) for name, tree in shapes.items()}

    def on_each_device(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """For what the compiler cannot split: each device gets its own examples, or its heads."""
        parallelism = self.variant["parallelism"]
        # A pipeline's stage already runs on one device.
        if len(self.devices) == 1 or parallelism == "pipeline":
            return function
        spec = self.split(2 if parallelism == "tensor" else 0).spec
        return jax.shard_map(
            function, mesh=self.mesh, in_specs=spec, out_specs=spec, check_vma=False
        )

    def gathered(self, params: Tree) -> Tree:
        """Whole weights for the matmuls. Left alone, XLA might split the activations instead."""
        if self.variant["parallelism"] != "fsdp" or len(self.devices) == 1:
            return params
        return jax.tree_util.tree_map_with_path(self._gathered, params)

    def _gathered(self, path: Any, weight: jax.Array) -> Any:
        """It travels in the step's dtype, and each device gets only its part of the gradient."""
        if self.variant["mode"] != "train" or weight.dtype.kind in "iub":
            return self.whole(weight)
        own = self.split(self._weight_dimension(path, weight.shape))

        @jax.custom_vjp
        def gather(part: jax.Array) -> Any:
            return self.whole(jax.lax.with_sharding_constraint(part, own))

        gather.defvjp(
            lambda part: (gather(part), None),
            lambda _, grad: (jax.lax.with_sharding_constraint(grad, own),),
        )
        is_master = weight.dtype == np.float32
        sent = weight.astype(number_format(self.variant["dtype"]).name) if is_master else weight
        return gather(sent).astype(weight.dtype)

    def whole(self, tree: Tree) -> Tree:
        """Its arrays in full on every device."""
        if len(self.devices) == 1:
            return tree
        return jax.lax.with_sharding_constraint(tree, self.split(None))
