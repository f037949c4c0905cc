"""Each `model_type` of Transformers that `llm` can hold. Adding one is adding a row."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from paradnn.spec.axes import Value
from paradnn.spec.config_fields import Fields

# Given a configuration and a layer's number, says whether that layer attends to every position.
IsFull = Callable[[Fields, int], bool]

# The keys that each axis is read from. The first that has a value counts, so the default number of
# experts, for which Transformers takes any of three keys, has a last one of its own.
KEYS = {
    "layers": ("num_hidden_layers",),
    "width": ("hidden_size",),
    "heads": ("num_attention_heads",),
    "kv_heads": ("num_key_value_heads",),
    "head_dim": ("head_dim",),
    "ffn": ("moe_intermediate_size", "intermediate_size"),
    "vocab_size": ("vocab_size",),
    "tied": ("tie_word_embeddings",),
    "experts": ("num_local_experts", "num_experts", "n_routed_experts", "experts"),
    "active_experts": ("num_experts_per_tok",),
    "shared_ffn": ("shared_expert_intermediate_size",),
    "dense_ffn": ("intermediate_size_mlp", "intermediate_size"),
    "window": ("sliding_window",),
}


@dataclass(frozen=True, kw_only=True)
class ModelType:
    # Transformers' value for a key that is missing, where it is not the default of our axis.
    defaults: Mapping[str, Any] = field(default_factory=dict)
    # Where its keys are not those of `KEYS`.
    keys: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    # The axes that no key states.
    axes: Mapping[str, Value] = field(default_factory=dict)
    # With a window, and without `layer_types`.
    is_full: IsFull = lambda fields, layer: False
    # What `llm` always lacks of it.
    left_out: tuple[str, ...] = ()

    def having(self, **defaults: Any) -> "ModelType":
        return replace(self, defaults={**self.defaults, **defaults})


def _every(period: int, key: str = "sliding_window_pattern") -> IsFull:
    return lambda fields, layer: (layer + 1) % (fields.size(key) or period) == 0


def _has_no_rotation(fields: Fields, layer: int) -> bool:
    if rotated := fields.sizes("no_rope_layers"):
        return not rotated[layer % len(rotated)]
    return _every(4, "no_rope_layer_interval")(fields, layer)


def _is_early(fields: Fields, layer: int) -> bool:
    return layer < fields.size("max_window_layers")


_HEAD_NORMS, _BIASES = "the norms of queries and keys", "attention biases"
_SOME_UNROTATED = "that some layers have no rotary positions"
_MISTRAL = ModelType(defaults=dict(num_key_value_heads=8, sliding_window=4096))
_QWEN = dict(use_sliding_window=False, sliding_window=4096, max_window_layers=28)
_QWEN3 = ModelType(defaults=_QWEN | dict(head_dim=128), is_full=_is_early, left_out=(_HEAD_NORMS,))
_QWEN3_MOE = ModelType(defaults=_QWEN, left_out=(_HEAD_NORMS,))
_GEMMA = dict(hidden_act="gelu", head_dim=256, tie_word_embeddings=True)
_GEMMA2 = ModelType(
    defaults=_GEMMA | dict(num_key_value_heads=4, sliding_window=4096),
    axes={"norm": "sandwich"},
    is_full=_every(2),
)
_DEEPSEEK = ModelType(
    defaults=dict(kv_lora_rank=512, q_lora_rank=1536, qk_nope_head_dim=128, qk_rope_head_dim=64)
    | dict(v_head_dim=128),
    keys={
        "kv_heads": (),
        "head_dim": ("qk_nope_head_dim",),
        "kv_rank": ("kv_lora_rank",),
        "query_rank": ("q_lora_rank",),
        "rotary_dim": ("qk_rope_head_dim",),
        "value_dim": ("v_head_dim",),
    },
)
_DEEPSEEK_V3 = _DEEPSEEK.having(experts=256, num_experts_per_tok=8, n_shared_experts=1)
_DEEPSEEK_V3 = _DEEPSEEK_V3.having(moe_intermediate_size=2048, first_k_dense_replace=3)

MODEL_TYPES = {
    "llama": ModelType(),
    "phi3": ModelType(),
    "mistral": _MISTRAL,
    "ministral": _MISTRAL,
    "mixtral": _MISTRAL.having(experts=8, num_experts_per_tok=2, sliding_window=None),
    "smollm3": ModelType(
        defaults=dict(num_key_value_heads=4, tie_word_embeddings=True, use_sliding_window=False),
        is_full=lambda fields, layer: not _has_no_rotation(fields, layer),
        left_out=(_SOME_UNROTATED,),
    ),
    "qwen2": ModelType(defaults=_QWEN, is_full=_is_early, left_out=(_BIASES,)),
    "qwen2_moe": ModelType(
        defaults=_QWEN
        | dict(num_key_value_heads=16, experts=60, num_experts_per_tok=4)
        | dict(moe_intermediate_size=1408, shared_expert_intermediate_size=5632),
        is_full=lambda fields, layer: layer % 2 == 1 or not _is_early(fields, layer),
        left_out=(_BIASES, "the gate of the shared expert"),
    ),
    "qwen3": _QWEN3,
    "qwen3_moe": _QWEN3_MOE.having(num_key_value_heads=4, experts=128, num_experts_per_tok=8),
    "qwen3_vl_text": _QWEN3,
    "qwen3_vl_moe_text": _QWEN3_MOE.having(
        num_key_value_heads=16, experts=60, num_experts_per_tok=4, moe_intermediate_size=1408
    ),
    "gpt2": ModelType(
        defaults=dict(n_layer=12, n_embd=768, n_head=12, n_positions=1024, vocab_size=50257)
        | dict(activation_function="gelu", tie_word_embeddings=True),
        keys={
            "layers": ("num_hidden_layers", "n_layer"),
            "width": ("hidden_size", "n_embd"),
            "heads": ("num_attention_heads", "n_head"),
            "ffn": ("n_inner",),
            "positions": ("max_position_embeddings", "n_positions"),
        },
        axes={"activation": "gelu", "norm": "layer", "biases": True},
    ),
    "gemma": ModelType(defaults=_GEMMA | dict(num_key_value_heads=16)),
    "gemma2": _GEMMA2,
    # Inside a multimodal model's configuration, every size that has its default is missing.
    "gemma3_text": replace(_GEMMA2, is_full=_every(6), left_out=(_HEAD_NORMS,)).having(
        num_hidden_layers=26,
        hidden_size=2304,
        num_attention_heads=8,
        intermediate_size=9216,
        vocab_size=262208,
    ),
    "deepseek_v2": _DEEPSEEK.having(experts=64, n_shared_experts=2, moe_intermediate_size=1407),
    "deepseek_v3": _DEEPSEEK_V3,
    "kimi_k2": _DEEPSEEK_V3,
    "gpt_oss": ModelType(
        defaults=dict(num_key_value_heads=8, head_dim=64, sliding_window=128)
        | dict(experts=128, num_experts_per_tok=4),
        axes={"biases": True},
        is_full=_every(2),
        left_out=("its attention sinks",),
    ),
    "llama4_text": ModelType(
        defaults=dict(num_key_value_heads=8, head_dim=128, attention_chunk_size=8192)
        | dict(experts=16, n_shared_experts=1, intermediate_size_mlp=16384),
        keys={"window": ("attention_chunk_size",)},
        is_full=_has_no_rotation,
        left_out=(_SOME_UNROTATED, "that its windows are fixed chunks"),
    ),
    "minimax_m2": ModelType(
        defaults=dict(num_key_value_heads=8, head_dim=128)
        | dict(experts=256, num_experts_per_tok=8),
        left_out=(_HEAD_NORMS,),
    ),
}

# A model with one of these keys has a part whose cost `llm` cannot hold.
OTHER_FORMS = {
    "it has sparse attention": ("index_topk", "sparse_attention_config"),
    "some of its layers have linear attention": ("linear_attn_config", "linear_key_head_dim"),
    "it has state-space layers": ("hybrid_override_pattern", "mamba_d_state", "ssm_state_size"),
    "its layers differ in size": ("block_configs", "global_head_dim", "swa_num_key_value_heads"),
    "it attends to an encoder": ("add_cross_attention", "is_encoder_decoder"),
    "its attention is not causal": ("use_bidirectional_attention",),
}
