"""The layers of a language model in a row, between its embedding and its logits."""

import jax
import jax.numpy as jnp
from flax import linen as nn

from paradnn.families.initialisers import Normal
from paradnn.families.layers import layers_with_cache
from paradnn.families.llm.attention import GroupedQueryAttention, LatentAttention
from paradnn.families.llm.cache import Cache
from paradnn.families.llm.feed_forward import EXPERTS, Experts, FeedForward
from paradnn.families.llm.parts import Linear, Part
from paradnn.spec.llm_sizes import LayerKind


class Layer(Part):
    kind: LayerKind

    @nn.compact
    def __call__(
        self, x: jax.Array, cache: Cache | None, position: jax.Array | None
    ) -> tuple[jax.Array, Cache | None]:
        """`x` is (batch, tokens, width): sequences from their start, or one token at `position`."""
        form = LatentAttention if self.sizes.kv_rank else GroupedQueryAttention
        attention = form(self.sizes, self.dtype, self.kind.window, name="attention")
        attended, cache = attention(self.norm("norm_1")(x), cache, position)
        x = x + self._after(attended, "norm_1_after")
        return x + self._after(self._feed_forward(self.norm("norm_2")(x)), "norm_2_after"), cache

    def _after(self, result: jax.Array, name: str) -> jax.Array:
        normed: jax.Array = self.norm(name)(result) if self.sizes.norm == "sandwich" else result
        return normed

    def _feed_forward(self, x: jax.Array) -> jax.Array:
        sizes, dtype = self.sizes, self.dtype
        if not self.kind.touched_experts:
            return FeedForward(sizes, dtype, sizes.dense_ffn, name="feed_forward")(x)
        y = Experts(sizes, dtype, self.kind.touched_experts, name=EXPERTS)(x)
        if sizes.shared_ffn:
            y += FeedForward(sizes, dtype, sizes.shared_ffn, name="shared")(x)
        return y


class Llm(Part):
    """Training keeps no cache. Otherwise the logits are those of the last position alone."""

    @nn.compact
    def __call__(self, tokens: jax.Array, train: bool, decode: bool = False) -> jax.Array:
        """(batch, tokens) -> (batch, tokens, vocab_size) in training, else (batch, vocab_size)"""
        sizes = self.sizes
        if self.is_initializing() and not train:
            # One token gives every array its shape, and spares drawing experts for the others.
            tokens, decode = tokens[:, :1], False
        # A tied embedding is the output layer too, and the logits are to be of order 1.
        initialiser = Normal(1 / sizes.width if sizes.tied else 1)
        embed = nn.Embed(
            sizes.vocab_size, sizes.width, self.dtype, embedding_init=initialiser, name="embed"
        )
        x = embed(tokens)
        position = None if train else self._advance(tokens.shape[1], decode)
        if sizes.positions:
            table = self.param("positions", initialiser, (sizes.positions, sizes.width))
            start = 0 if position is None else position
            x += jax.lax.dynamic_slice_in_dim(table, start, x.shape[1]).astype(self.dtype)
        x = self._stack(x, position, has_cache=not train)
        if not train:
            x = x[:, -1] if x.shape[1] > 1 else x.squeeze(1)
        x = self.norm("norm")(x)
        if sizes.tied:
            return self.logits(x, embed.embedding.astype(self.dtype).T)
        output = Linear(sizes.width, sizes.vocab_size, self.dtype, name="output")
        return self.logits(x, output.matrix())

    def logits(self, x: jax.Array, matrix: jax.Array) -> jax.Array:
        with jax.named_scope("output"):
            return x @ matrix

    def _advance(self, count: int, decode: bool) -> jax.Array | None:
        """A decoded token's position. It stops at the cache's end, so that steps are alike."""
        # Counted from the end, so that a new cache's token attends to all `length` positions.
        spare = self.variable("cache", "spare_positions", jnp.zeros, (), jnp.int32)
        last = self.sizes.length - 1
        position = last - spare.value if decode else None
        if not self.is_initializing():
            spare.value = jnp.maximum(spare.value - 1 if decode else last - count, 0)
        return position

    def _stack(self, x: jax.Array, position: jax.Array | None, has_cache: bool) -> jax.Array:
        sizes, dtype, kinds = self.sizes, self.dtype, self.sizes.layer_kinds()
        by_kind = {
            kind: (
                Layer(sizes, dtype, kind, parent=None),
                Cache.empty(sizes, kind.window, len(x), dtype) if has_cache else None,
            )
            for kind in dict.fromkeys(kinds)
        }
        return layers_with_cache(self, [by_kind[kind] for kind in kinds], x, position)

    def inputs(self, key: jax.Array, batch_size: int) -> jax.Array:
        return jax.random.randint(key, (batch_size, self.sizes.length), 0, self.sizes.vocab_size)

    def decode_inputs(self, key: jax.Array, batch_size: int) -> jax.Array:
        return jax.random.randint(key, (batch_size, 1), 0, self.sizes.vocab_size)

    def tokens(self, batch_size: int) -> int:
        return batch_size * self.sizes.length
