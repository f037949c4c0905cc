"""A variant's Flax module, and the shapes of everything it takes and gives. Nothing is allocated."""

import inspect
import math
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from flax import linen as nn

from paradnn.families import BUILT_IN
from paradnn.spec.variant import Variant

Tree = Any


@dataclass(frozen=True)
class Model:
    """The trees hold `ShapeDtypeStruct`s. `state` is every collection but the parameters."""

    module: nn.Module
    training: bool
    params: Tree
    state: Tree
    inputs: Tree
    logits: jax.ShapeDtypeStruct

    @property
    def param_count(self) -> int:
        return sum(math.prod(leaf.shape) for leaf in jax.tree.leaves(self.params))

    def apply(self, params: Tree, state: Tree, inputs: Tree) -> tuple[jax.Array, Tree]:
        """The logits, and the state after the call."""
        logits, changed = self.module.apply(
            {"params": params, **state},
            inputs,
            mutable=list(state) if self.training else [],
            **_mode(self.module, self.training),
        )
        return logits, {**state, **changed}


def _mode(module: nn.Module, training: bool) -> dict[str, bool]:
    takes_it = "train" in inspect.signature(type(module).__call__).parameters
    return {"train": training} if takes_it else {}


def build_model(variant: Variant) -> Model:
    dtype = jnp.dtype("float32" if variant["dtype"] == "auto" else variant["dtype"])
    module: Any = BUILT_IN[variant.family](**variant.own_axes, dtype=dtype)
    training = variant["mode"] == "train"

    def initialise() -> tuple[Tree, jax.Array, Tree]:
        key = jax.random.key(0)
        inputs = jax.tree.map(
            lambda x: x.astype(dtype) if jnp.issubdtype(x.dtype, jnp.floating) else x,
            module.inputs(key, variant["batch_size"]),
        )
        return inputs, *module.init_with_output(key, inputs, **_mode(module, training))

    inputs, logits, variables = jax.eval_shape(initialise)
    params = variables.pop("params")
    return Model(module, training, params, variables, inputs, logits)
