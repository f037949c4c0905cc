"""A variant's model as pure functions, and the shapes of what they take. Nothing is allocated."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp

Tree = Any
# (params, state, inputs) -> (outputs, state)
Apply = Callable[[Tree, Tree, Tree], tuple[Tree, Tree]]
# (outputs, inputs, random labels) -> loss
Loss = Callable[[Tree, Tree, jax.Array], jax.Array]


@dataclass(frozen=True, kw_only=True)
class Model:
    """The trees hold `ShapeDtypeStruct`s. `state` is all that a step carries but the parameters.

    Its values come from `initialise`, or else from `distributions` and `host_values`. `loss` is
    None for cross-entropy. What is stated is per forward pass.
    """

    apply: Apply
    training: bool
    params: Tree
    state: Tree
    inputs: Tree
    outputs: Tree
    loss: Loss | None = None
    # A function to compile, which gives the family's own (params, state, inputs).
    initialise: Callable[[], tuple[Tree, Tree, Tree]] | None = None
    # A tree like `params`, of the `Normal` that each is drawn from or of its NumPy value.
    distributions: Tree | None = None
    # NumPy's values for "state" and "inputs", where random ones would not do.
    host_values: Callable[[], dict[str, Tree]] = dict
    stated_flops: int | None = None
    stated_bytes: int | None = None
    tokens: int | None = None
    # Whether inference carries `state` from step to step.
    writes_cache: bool = False
    # Given the inputs, the rows that they look up, by the name of a table among `params`.
    touched_rows: Callable[[Tree], dict[str, jax.Array]] | None = None
    # Where inference has narrowed `params`, what the family itself declares.
    master_params: Tree | None = None
    # The places, among the leaves of `params`, of those that training gives no gradient.
    frozen: frozenset[int] = frozenset()

    def with_params(self, convert: Callable[[Tree], Tree], **changes: Any) -> "Model":
        """A copy that holds its parameters in another form."""
        own = self.initialise

        def initialise() -> tuple[Tree, Tree, Tree]:
            assert own is not None
            params, state, inputs = own()
            return convert(params), state, inputs

        shapes = jax.eval_shape(convert, self.params)
        return replace(self, params=shapes, initialise=own and initialise, **changes)

    @property
    def looked_up_rows(self) -> dict[str, jax.ShapeDtypeStruct]:
        """The shapes of what `touched_rows` gives."""
        return jax.eval_shape(self.touched_rows, self.inputs) if self.touched_rows else {}

    @property
    def tables(self) -> list[jax.ShapeDtypeStruct]:
        """The parameters that `touched_rows` names."""
        return [self.params[name] for name in self.looked_up_rows]

    @property
    def labels(self) -> jax.ShapeDtypeStruct:
        """One for each row of logits."""
        return jax.ShapeDtypeStruct(jax.tree.leaves(self.outputs)[0].shape[:-1], jnp.int32)

    @property
    def param_count(self) -> int:
        return sum(leaf.size for leaf in jax.tree.leaves(self.params))


def leaf_names(tree: Tree) -> list[str]:
    """The path of each leaf, as in `/layer_0/up/kernel`."""
    paths = (path for path, _ in jax.tree_util.tree_leaves_with_path(tree))
    return [f"/{jax.tree_util.keystr(path, simple=True, separator='/')}" for path in paths]


def map_by_place(function: Callable[[int, Any], Any], tree: Tree) -> Tree:
    """`function` takes a leaf's place among the leaves, and the leaf."""
    leaves, layout = jax.tree.flatten(tree)
    return jax.tree.unflatten(layout, [function(place, leaf) for place, leaf in enumerate(leaves)])


def cross_entropy(logits: jax.Array, labels: jax.Array) -> jax.Array:
    return jnp.mean(cross_entropies(logits, labels))


def cross_entropies(logits: jax.Array, labels: jax.Array) -> jax.Array:
    """The softmax cross-entropy of each row, in float32."""
    logits = logits.astype(jnp.float32)
    # A comparison, where a gather would cost a scatter and a second array in the gradient.
    is_label = labels[..., None] == jnp.arange(logits.shape[-1])
    return jax.nn.logsumexp(logits, axis=-1) - jnp.where(is_label, logits, 0).sum(-1)
