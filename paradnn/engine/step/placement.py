"""Which devices hold which part of a step's arrays."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import mesh_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from paradnn.engine.frameworks.building import build_model
from paradnn.engine.tracing.model import Model, Tree, leaf_names
from paradnn.families.llm.feed_forward import EXPERTS
from paradnn.number_formats import number_format
from paradnn.protocol import Failure
from paradnn.spec.variant import Variant
from paradnn.store.records import Cause

# The axes of a mesh. The devices along the second split each layer.
AXIS, TENSOR_AXIS = "devices", "tensor"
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


def mesh_of(devices: Sequence[Any], tensor_devices: int = 1) -> Mesh:
    """In the order of a ring, where JAX knows one: that of a TPU's ids is not its links'.

    Neighbours split a layer, since they send each other the most.
    """
    ring = np.array(devices)
    # JAX refuses, in several ways, some devices that are no whole block of a TPU's grid.
    with suppress(AssertionError, NotImplementedError, ValueError):
        ring = mesh_utils.create_device_mesh((len(devices),), devices)
    return Mesh(ring.reshape(-1, tensor_devices), (AXIS, TENSOR_AXIS))


@dataclass(frozen=True)
class Placement:
    devices: Sequence[Any]
    variant: Variant

    @cached_property
    def mesh(self) -> Mesh:
        return mesh_of(self.devices, self.variant.tensor_devices)

    def split(self, dimension: int | None, tensor_dimension: int | None = None) -> Any:
        """Divided along a dimension for each axis of the mesh. None leaves it whole along that."""
        along = {dimension: AXIS, tensor_dimension: TENSOR_AXIS}
        axes = {n: axis for n, axis in along.items() if n is not None and self.mesh.shape[axis] > 1}
        spec = (axes.get(n) for n in range(max(axes, default=-1) + 1))
        return NamedSharding(self.mesh, PartitionSpec(*spec))

    @cached_property
    def _doubled(self) -> Model:
        """The model at twice the batch size. An array's batch dimension is the one that doubles."""
        return build_model(self.variant.having(batch_size=2 * self.variant["batch_size"]))

    def _of_weight(self, name: str, shape: tuple[int, ...]) -> Any:
        parallelism, names, dimension = self.variant["parallelism"], name.split("/"), None
        across = self._tensor_dimension(name, shape)
        is_stage = parallelism == "pipeline" and STAGES in names
        if is_stage or (parallelism == "expert" and EXPERTS in names and len(shape) == 3):
            dimension = 0
        elif parallelism == "fsdp":
            free = [n for n, size in enumerate(shape) if size % self.mesh.shape[AXIS] == 0]
            dimension = max((n for n in free if n != across), key=shape.__getitem__, default=None)
        return self.split(dimension, across)

    def _tensor_dimension(self, name: str, shape: tuple[int, ...]) -> int | None:
        family, devices = self.variant.built_in, self.variant.tensor_devices
        if not (family and family.tensor_dimension) or devices == 1 or len(shape) < 2:
            return None
        dimension = family.tensor_dimension(name)
        order = list(range(len(shape)))
        if name.endswith("/transposed"):
            order[-2:] = reversed(order[-2:])
        return None if dimension is None or shape[order[dimension]] % devices else order[dimension]

    def place(self, shapes: dict[str, Tree], training: bool) -> dict[str, Tree]:
        """A step's trees of shapes, each shape with its sharding."""

        def of_batch(name: str, leaf: Any, doubled: Any) -> Any:
            # The dimension of the passes comes before the model's own.
            first = leaf.ndim - doubled.ndim
            sizes = enumerate(zip(leaf.shape[first:], doubled.shape, strict=True), first)
            dimension = next((n for n, (size, new) in sizes if new == 2 * size), None)
            return self.split(dimension, self._tensor_dimension(name, leaf.shape))

        def shardings(part: str, tree: Tree) -> Tree:
            is_whole = part == "state" or (training and part == "result")
            if len(self.devices) > 1 and part in ("params", "slots"):
                return _map_by_name(lambda name, leaf: self._of_weight(name, leaf.shape), tree)
            if len(self.devices) == 1 or (is_whole and not self._doubled.writes_cache):
                return jax.tree.map(lambda _: self.split(None), tree)
            model = self._doubled
            doubled = {"inputs": model.inputs, "labels": model.labels, "result": model.outputs}
            return _map_by_name(of_batch, tree, (doubled | {"state": model.state})[part])

        def sharded(leaf: Any, sharding: Any) -> jax.ShapeDtypeStruct:
            return jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=sharding)

        return {n: jax.tree.map(sharded, tree, shardings(n, tree)) for n, tree in shapes.items()}

    def on_each_device(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """For what the compiler cannot split: each device gets its own examples, and its heads."""
        # A pipeline's stage already runs on one device.
        if len(self.devices) == 1 or self.variant["parallelism"] == "pipeline":
            return function
        spec = self.split(0, 2).spec
        return jax.shard_map(
            function, mesh=self.mesh, in_specs=spec, out_specs=spec, check_vma=False
        )

    def exchanged(self, rows: jax.Array, before: int, after: int) -> jax.Array:
        """Where the experts are spread, the all-to-all that changes which dimension is split."""
        if self.variant["parallelism"] != "expert" or len(self.devices) == 1:
            return rows
        for dimension in (before, after):
            rows = jax.lax.with_sharding_constraint(rows, self.split(dimension))
        return rows

    def gathered(self, params: Tree) -> Tree:
        """Whole weights for the matmuls. Left alone, XLA might split the activations instead."""
        if self.variant["parallelism"] != "fsdp" or len(self.devices) == 1:
            return params
        return _map_by_name(self._gathered, params)

    def _gathered(self, name: str, weight: jax.Array) -> Any:
        """It travels in the step's dtype, and each device gets only its part of the gradient."""
        own = self._of_weight(name, weight.shape)
        used = self.split(None, self._tensor_dimension(name, weight.shape))
        is_float = weight.ndim and jnp.issubdtype(weight.dtype, jnp.floating)
        if self.variant["mode"] != "train" or not is_float:
            return jax.lax.with_sharding_constraint(weight, used)

        @jax.custom_vjp
        def gather(part: jax.Array) -> Any:
            part = jax.lax.with_sharding_constraint(part, own)
            return jax.lax.with_sharding_constraint(part, used)

        gather.defvjp(
            lambda part: (gather(part), None),
            lambda _, grad: (jax.lax.with_sharding_constraint(grad, own),),
        )
        is_master = weight.dtype == np.float32
        sent = weight.astype(number_format(self.variant["dtype"]).name) if is_master else weight
        return gather(sent).astype(weight.dtype)

    def like_weights(self, grads: Tree) -> Tree:
        """Each split as its weight is. Inside a loop the compiler would be free to choose."""
        if len(self.devices) == 1:
            return grads
        shardings = _map_by_name(lambda name, grad: self._of_weight(name, grad.shape), grads)
        return jax.lax.with_sharding_constraint(grads, shardings)

    def whole(self, tree: Tree) -> Tree:
        """Its arrays in full on every device."""
        if len(self.devices) == 1:
            return tree
        return jax.lax.with_sharding_constraint(tree, self.split(None))


def _map_by_name(function: Callable[..., Any], tree: Tree, *others: Tree) -> Tree:
    """`function` takes a leaf's name, the leaf, and the same leaf of each other tree."""
    leaves = map(jax.tree.leaves, (tree, *others))
    found = map(function, leaf_names(tree), *leaves)
    return jax.tree.unflatten(jax.tree.structure(tree), found)
