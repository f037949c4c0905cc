"""The operations of `llm` without JAX. A property test holds them to the trace of its model.

A matmul's result is often added to others, and that sum joins the last matmul. So the functions for
a matrix return the other terms, which whatever comes next has to read.
"""

from collections import Counter
from functools import partial

from paradnn.costs.operations import Activation, Array, HeldArrays, Kind, Operation, Role
from paradnn.costs.tally import ID_BITS, Tally
from paradnn.spec.llm_sizes import LayerKind, LlmSizes
from paradnn.spec.variant import Variant

Terms = list[Array]


def llm(variant: Variant, tally: Tally) -> None:
    sizes = LlmSizes.of(variant)
    model, width, vocabulary = _Layers(sizes, tally, 1), sizes.width, sizes.vocab_size
    tally.tokens = sizes.tokens
    tally.hold(Role.BATCH, sizes.tokens, ID_BITS)
    model.parameters(vocabulary * width, is_dense=sizes.tied)
    embedded = model.array(sizes.tokens * width, model.trains_all)
    model.add(Kind.GATHER, [embedded])
    if sizes.positions:
        model.parameters(sizes.positions * width)
        used = sizes.tokens // sizes.batch_size * width
        positions = Array(used, model.weight_bits, model.trains_all, is_weight=True)
        model.add(Kind.ELEMENTWISE, [positions], embedded.elements)
    if not tally.training:
        # The position that the next token is written at.
        tally.hold(Role.CACHE, 1, ID_BITS)

    first, *others = kinds = sizes.layer_kinds()
    # Without positions to add, the first layer takes the embedding's rows as they are gathered.
    model.layer(first, embedded, is_stored=bool(sizes.positions))
    for kind, count in Counter(others).items():
        _Layers(sizes, tally, count).layer(kind, model.array(embedded.elements))
    ends_with_experts = kinds[-1].touched_experts and not sizes.shared_ffn
    if ends_with_experts and sizes.mode == "infer" and sizes.length > 1:
        # The last layer's residual has no matmul to join, and is stored to take a position from.
        model.add(Kind.ELEMENTWISE, [embedded], embedded.elements)

    rows = sizes.tokens if tally.training else sizes.batch_size
    model.norm(rows, width)
    if not sizes.tied:
        model.parameters(width * vocabulary, is_dense=True)
    model.matmul(model.array(rows * width), width, vocabulary, model.trains_all)
    tally.cross_entropy(rows * vocabulary)


class _Layers:
    """Some layers that are alike."""

    def __init__(self, sizes: LlmSizes, tally: Tally, count: int) -> None:
        self._sizes, self._tally, self._count = sizes, tally, count
        self.trains_all = not sizes.lora_rank
        self.weight_bits = tally.weight_bits if self.trains_all else tally.bits

    def array(self, elements: int, has_gradient: bool = True) -> Array:
        return Array(elements, self._tally.bits, has_gradient)

    def add(self, kind: Kind, reads: Terms, written: int = 0, bits: int = 0) -> None:
        results = (Array(written, bits or self._tally.bits),) if written else ()
        if reads or results:
            self._tally.add(Operation(kind, tuple(reads), results, self._count))

    def parameters(
        self, size: int, is_dense: bool = False, is_expert: bool = False, role: Role | None = None
    ) -> None:
        """Without a `role`, they are the model's own weights."""
        bits = self._tally.weight_bits if role else self.weight_bits
        role = role or (Role.WEIGHT if self.trains_all else Role.FROZEN)
        amounts = size * self._count, self._count
        self._tally.held.append(HeldArrays(role, bits, is_dense, *amounts, is_expert))

    def matmul(
        self,
        x: Array,
        inner: int,
        columns: int,
        is_trained: bool,
        activation: Activation = Activation.NONE,
        experts: int = 0,
        heads: int = 1,
    ) -> Array:
        """Each row meets the matrix of one of the `experts`, or of its own head."""
        rows, bits = x.elements // inner, self._tally.bits
        size = min(experts or heads, rows) * inner * columns
        weight = Array(size, bits, is_trained, is_weight=True, is_expert=bool(experts))
        result, shape = self.array(rows * columns), (heads, rows // heads, inner, columns)
        self._tally.add(
            Operation(
                Kind.MATMUL, (x, weight), (result,), self._count, shape, activation, is_dense=True
            )
        )
        return result._replace(has_gradient=is_trained or x.has_gradient)

    def linear(
        self,
        x: Array,
        inner: int,
        columns: int,
        activation: Activation = Activation.NONE,
        *,
        experts: int = 0,
        has_bias: bool = True,
        has_adapter: bool = True,
    ) -> Terms:
        """`experts` is how many get a token."""
        sizes, terms = self._sizes, []
        has_adapter = has_adapter and not self.trains_all
        self.parameters((experts or 1) * inner * columns, True, bool(experts))
        if experts and (idle := sizes.experts - experts):
            self.parameters(idle * inner * columns, True, True, Role.IDLE)
        own = Activation.NONE if has_adapter else activation
        result = self.matmul(x, inner, columns, self.trains_all, own, experts)
        if has_bias and sizes.biases:
            self.parameters(columns * (sizes.experts if experts else 1))
            # Only the biases of experts, of which each row has its own, are large enough to count.
            if experts:
                terms.append(result._replace(has_gradient=self.trains_all, is_weight=True))
        if has_adapter:
            self._adapter(x, inner, columns, activation, experts)
            terms.append(result)
        return terms

    def _adapter(
        self,
        x: Array,
        inner: int,
        columns: int,
        activation: Activation = Activation.NONE,
        experts: int = 0,
    ) -> None:
        rank = self._sizes.lora_rank
        for side in (inner, columns):
            self.parameters((experts or 1) * rank * side, True, bool(experts), Role.WEIGHT)
        thin = self.matmul(x, inner, rank, True, experts=experts)
        self.matmul(thin, rank, columns, True, activation, experts)

    def norm(self, rows: int, width: int, reads: Terms | None = None) -> Array:
        self._norm_parameters(width)
        reads = [self.array(rows * width)] if reads is None else reads
        self.add(Kind.ELEMENTWISE, reads, rows * width)
        return self.array(rows * width)

    def _norm_parameters(self, width: int) -> None:
        for _ in range(2 if self._sizes.norm == "layer" else 1):
            self.parameters(width)

    def layer(self, kind: LayerKind, x: Array, is_stored: bool = True) -> None:
        sizes, residual = self._sizes, [x] if is_stored else []
        self.norm(sizes.tokens, sizes.width, residual)
        attention = self._latent_attention if sizes.kv_rank else self._grouped_attention
        attended = attention(x, kind.window)
        terms = self.linear(attended, attended.elements // sizes.tokens, sizes.width)
        self._residual(terms, residual)
        x = self.norm(sizes.tokens, sizes.width)
        if kind.touched_experts:
            self._experts(x, kind.touched_experts)
        if ffn := sizes.shared_ffn if kind.touched_experts else sizes.dense_ffn:
            self._residual(self._feed_forward(x, ffn), [x])
        elif sizes.norm == "sandwich":
            self._norm_parameters(sizes.width)

    def _residual(self, terms: Terms, residual: Terms) -> None:
        sizes = self._sizes
        if sizes.norm == "sandwich":
            self.add(Kind.ELEMENTWISE, terms)
            self.norm(
                sizes.tokens, sizes.width, [self.array(sizes.tokens * sizes.width), *residual]
            )
        else:
            self.add(Kind.ELEMENTWISE, terms + residual)

    def _feed_forward(self, x: Array, ffn: int, experts: int = 0) -> Terms:
        linear, width = partial(self.linear, experts=experts), self._sizes.width
        hidden = self.array(x.elements // width * ffn)
        gate = [hidden, *linear(x, width, ffn)] if self._sizes.is_gated else []
        self.add(Kind.ELEMENTWISE, gate + linear(x, width, ffn, Activation.GATED))
        return linear(hidden, ffn, width)

    def _experts(self, x: Array, touched: int) -> None:
        sizes = self._sizes
        self.linear(x, sizes.width, sizes.experts, has_adapter=False)
        self.add(Kind.GATHER, [self.array(sizes.tokens * sizes.active_experts)])
        rows = self.array(x.elements * sizes.active_experts)
        # The tokens are sorted by expert, and the results are sorted back, weighed and summed.
        for _ in range(2):
            self.add(Kind.GATHER, [rows])
            self.add(Kind.ELEMENTWISE, [], rows.elements)
        self.add(Kind.ELEMENTWISE, self._feed_forward(rows, sizes.ffn, touched))
        self.add(Kind.REDUCTION, [rows])

    def _grouped_attention(self, x: Array, window: int) -> Array:
        sizes = self._sizes
        queries, keys = (heads * sizes.head_dim for heads in (sizes.heads, sizes.kv_heads))
        self.linear(x, sizes.width, queries + 2 * keys, has_adapter=False)
        for columns in () if self.trains_all else (queries, keys, keys):
            self._adapter(x, sizes.width, columns)
            self.add(Kind.ELEMENTWISE, [x._replace(elements=sizes.tokens * columns)])
        for columns in () if sizes.positions else (queries, keys):
            self.add(Kind.ELEMENTWISE, self._halves(columns), sizes.tokens * columns)
        new = self.array(sizes.tokens * keys)
        cached = self._cache(window)
        operands = cached if sizes.mode == "decode" else [new, new]
        return self._attend(sizes.cached_heads, sizes.head_dim, sizes.head_dim, operands, window)

    def _latent_attention(self, x: Array, window: int) -> Array:
        sizes, tokens, heads = self._sizes, self._sizes.tokens, self._sizes.heads
        joined = partial(self.add, Kind.ELEMENTWISE)
        rank, rotary, key_dim = sizes.kv_rank, sizes.rotary_dim, sizes.head_dim + sizes.rotary_dim
        source = x
        if sizes.query_rank:
            joined(self.linear(x, sizes.width, sizes.query_rank))
            source = self.norm(tokens, sizes.query_rank)
        joined(self.linear(source, source.elements // tokens, heads * key_dim, has_bias=False))
        joined(self.linear(x, sizes.width, rank + rotary))
        latent, rotated_key = self.norm(tokens, rank), self._halves(rotary)
        if cached := self._cache(window):
            self.add(Kind.ELEMENTWISE, rotated_key, tokens * rotary)
            rotated_key = [self.array(tokens * rotary)]
        if sizes.mode == "decode":
            return self._absorbed(cached, window)
        query = key = self.array(tokens * heads * sizes.head_dim)
        self.add(Kind.ELEMENTWISE, [query, *self._halves(heads * rotary)], tokens * heads * key_dim)
        terms = self.linear(latent, rank, heads * sizes.head_dim, has_bias=False)
        self.add(Kind.ELEMENTWISE, [key, *terms, *rotated_key], tokens * heads * key_dim)
        joined(self.linear(latent, rank, heads * sizes.value_dim, has_bias=False))
        operands = [self.array(tokens * heads * size) for size in (key_dim, sizes.value_dim)]
        return self._attend(heads, key_dim, sizes.value_dim, operands, window)

    def _absorbed(self, cached: Terms, window: int) -> Array:
        rotated_keys, latents = cached
        sizes, rank, rows = self._sizes, self._sizes.kv_rank, self._sizes.tokens * self._sizes.heads
        rotated = self.array(rows * sizes.rotary_dim)
        self.add(Kind.ELEMENTWISE, self._halves(sizes.heads * sizes.rotary_dim), rotated.elements)
        batch, slots = sizes.batch_size * sizes.cached_heads, window or sizes.length
        shape, scores = (batch, rows // batch, sizes.rotary_dim, slots), self.array(rows * slots)
        operands = [latents, latents]
        if self._tally.is_tuned:
            # One kernel reads the cache once, for the scores and the weighted sum alike.
            operands = [latents, rotated_keys]
        else:
            self._tally.add(
                Operation(Kind.MATMUL, (rotated, rotated_keys), (scores,), self._count, shape)
            )
        for size in (sizes.head_dim, sizes.value_dim):
            self.parameters(rank * sizes.heads * size, is_dense=True)
        by_head = partial(self.matmul, is_trained=True, heads=sizes.heads)
        by_head(self.array(rows * sizes.head_dim), sizes.head_dim, rank)
        attended = self._attend(sizes.cached_heads, rank, rank, operands, window)
        return by_head(attended, rank, sizes.value_dim)

    def _halves(self, columns: int) -> Terms:
        """Rotating reads an array's two halves."""
        return [self.array(self._sizes.tokens * columns // 2)] * 2

    def _cache(self, window: int) -> Terms:
        """Hold and write its two arrays, which training has not."""
        sizes, cached = self._sizes, []
        bits = self._tally.bits if sizes.cache_dtype == "auto" else 8
        slots, tokens = window or sizes.length, sizes.tokens // sizes.batch_size
        for size in () if self._tally.training else sizes.cached_sizes:
            per_slot = sizes.batch_size * sizes.cached_heads * size
            self._tally.hold(Role.CACHE, per_slot * slots, bits, self._count)
            new = per_slot * min(tokens, slots)
            if sizes.cache_dtype == "int8":
                self.add(Kind.ELEMENTWISE, [self.array(new)], new, bits)
            self.add(Kind.GATHER, [Array(new, bits)], new, bits)
            cached.append(Array(per_slot * slots, bits))
        return cached

    def _attend(
        self, key_heads: int, key_dim: int, value_dim: int, operands: Terms, window: int
    ) -> Array:
        sizes, decodes = self._sizes, self._sizes.mode == "decode"
        rows = sizes.tokens // sizes.batch_size * sizes.heads // key_heads
        keys = window if decodes and window else sizes.length
        self._tally.attention(
            (sizes.batch_size * key_heads, rows, key_dim, keys),
            self._count,
            causal=not decodes,
            window=window,
            value_dim=value_dim,
            operands=operands,
        )
        return self.array(sizes.tokens * sizes.heads * value_dim)
