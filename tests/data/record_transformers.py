"""Record what Hugging Face Transformers says of some models, for the tests of `llm`.

It needs `torch` and `transformers`, and writes transformers.json beside itself. Weights are drawn
by name from a seed, so the test can draw the same ones.
"""

import json
import zlib
from pathlib import Path

import numpy as np

TINY = dict(num_hidden_layers=2, hidden_size=16, num_attention_heads=4, intermediate_size=24)
TINY |= dict(vocab_size=11, rms_norm_eps=1e-6, rope_theta=10_000.0, pad_token_id=None)
TINY |= dict(bos_token_id=None, eos_token_id=None)
TINY_MODELS = {
    "llama": TINY | dict(num_key_value_heads=2, head_dim=6, tie_word_embeddings=False),
    "mistral": TINY | dict(num_key_value_heads=4, tie_word_embeddings=True, sliding_window=None),
    # With every expert active, the router's choice and an even spread are the same.
    "mixtral": TINY | dict(num_key_value_heads=1, num_local_experts=3, num_experts_per_tok=3),
}
TINY_MODELS |= {
    "ministral": TINY | dict(num_key_value_heads=2, head_dim=4, sliding_window=2),
    "gemma2": TINY
    | dict(num_key_value_heads=2, head_dim=6, query_pre_attn_scalar=6, sliding_window=3)
    | dict(attn_logit_softcapping=None, final_logit_softcapping=None, tie_word_embeddings=False),
    "gpt2": dict(n_layer=2, n_embd=16, n_head=4, n_positions=7, vocab_size=11)
    | dict(layer_norm_epsilon=1e-6, bos_token_id=None, eos_token_id=None),
    "qwen2_moe": TINY
    | dict(num_key_value_heads=2, num_experts=2, num_experts_per_tok=2, moe_intermediate_size=6)
    | dict(shared_expert_intermediate_size=10, mlp_only_layers=[0], qkv_bias=False),
    "deepseek_v2": TINY
    | dict(kv_lora_rank=10, q_lora_rank=7, qk_nope_head_dim=6, qk_rope_head_dim=4, v_head_dim=5)
    | dict(n_routed_experts=3, num_experts_per_tok=3, moe_intermediate_size=6)
    | dict(first_k_dense_replace=1),
    "deepseek_v3": TINY
    | dict(kv_lora_rank=10, q_lora_rank=None, qk_nope_head_dim=6, qk_rope_head_dim=4, v_head_dim=6)
    | dict(num_key_value_heads=4, first_k_dense_replace=2),
}
# Only their parameters are counted. In so small a model, every bias and norm matters.
SMALL = dict(num_hidden_layers=6, hidden_size=64, num_attention_heads=4, num_key_value_heads=2)
SMALL |= dict(head_dim=16, intermediate_size=128, vocab_size=128, pad_token_id=None)
SMALL_EXPERTS = SMALL | dict(num_experts=4, num_experts_per_tok=2, moe_intermediate_size=32)
COUNTED = {
    "gemma": SMALL,
    "gemma3_text": SMALL,
    "qwen2_moe": SMALL_EXPERTS | dict(shared_expert_intermediate_size=96, decoder_sparse_step=2),
    "qwen3_moe": SMALL_EXPERTS | dict(mlp_only_layers=[1, 4]),
    "gpt_oss": SMALL | dict(num_local_experts=4, num_experts_per_tok=2),
    "llama4_text": SMALL | dict(intermediate_size_mlp=192, interleave_moe_layer_step=2),
    "minimax_m2": SMALL | dict(num_local_experts=4, num_experts_per_tok=2),
}
TOKENS = [[3, 1, 4, 1, 5], [9, 2, 6, 5, 10]]
KEYS = ("num_hidden_layers", "hidden_size", "num_attention_heads", "num_key_value_heads")
KEYS += ("intermediate_size", "vocab_size", "tie_word_embeddings")
REQUIRED = ("num_hidden_layers", "hidden_size", "num_attention_heads", "intermediate_size")
REQUIRED += ("vocab_size",)
DEFAULT_SIZE = ("gpt2", "gemma", "gemma2", "gemma3_text", "qwen2_moe", "deepseek_v3", "gpt_oss")
DEFAULT_SIZE += ("llama4_text", "minimax_m2")
FULL_SIZE = {
    "smollm2-135m": ("llama", 30, 576, 9, 3, 1536, 49152, True),
    "qwen2.5-0.5b": ("qwen2", 24, 896, 14, 2, 4864, 151936, True),
    "llama-3.2-1b": ("llama", 16, 2048, 32, 8, 8192, 128256, True),
    "llama-3.2-3b": ("llama", 28, 3072, 24, 8, 8192, 128256, True),
    "mistral-7b": ("mistral", 32, 4096, 32, 8, 14336, 32000, False),
    "llama-3-8b": ("llama", 32, 4096, 32, 8, 14336, 128256, False),
    "mixtral-8x7b": ("mixtral", 32, 4096, 32, 8, 14336, 32000, False),
    "qwen3-30b-a3b": ("qwen3_moe", 48, 2048, 32, 4, 6144, 151936, False),
}


def weight(name, shape):
    # `llm` leaves this gate out, and with zeros it is a constant.
    scale = 0 if "shared_expert_gate" in name else 0.4
    return np.random.default_rng(zlib.crc32(name.encode())).normal(0, scale, shape).astype("f")


def main():
    import torch
    import transformers
    from transformers import AutoConfig, AutoModelForCausalLM

    found = {"version": transformers.__version__, "tiny": {}, "full_size": {}, "counted": {}}
    for kind, fields in TINY_MODELS.items():
        config = AutoConfig.for_model(kind, **fields)
        model = AutoModelForCausalLM.from_config(config, experts_implementation="eager").eval()
        with torch.no_grad():
            for name, parameter in model.named_parameters():
                parameter.copy_(torch.from_numpy(weight(name, tuple(parameter.shape))))
            logits = model(torch.tensor(TOKENS)).logits
        found["tiny"][kind] = {
            "config": model.config.to_diff_dict(),
            "shapes": {name: list(each.shape) for name, each in model.named_parameters()},
            "logits": logits.double().numpy().round(6).tolist(),
        }
    for name, (kind, *sizes) in FULL_SIZE.items():
        fields = dict(zip(KEYS, sizes, strict=True))
        config = AutoConfig.for_model(
            kind, **fields, **{"head_dim": 128} if "qwen3" in kind else {}
        )
        with torch.device("meta"):
            sizes = {
                n: p.numel() for n, p in AutoModelForCausalLM.from_config(config).named_parameters()
            }
        extra = sum(
            size
            for n, size in sizes.items()
            if n.endswith(("bias", "q_norm.weight", "k_norm.weight"))
        )
        found["full_size"][name] = {
            "config": config.to_diff_dict(),
            "params": sum(sizes.values()),
            "biases_and_head_norms": extra,
        }
    # Without fields, a type has the sizes of a real model of its kind.
    for kind, fields in [*COUNTED.items(), *((kind, {}) for kind in DEFAULT_SIZE)]:
        config = AutoConfig.for_model(kind, **fields)
        with torch.device("meta"):
            params = AutoModelForCausalLM.from_config(config).num_parameters()
        stated = fields or {key: getattr(config, key) for key in REQUIRED if hasattr(config, key)}
        found["counted"][f"{kind}, {'small' if fields else 'default'}"] = {
            "config": {"model_type": kind, **stated},
            "params": params,
            "layer_types": getattr(config, "layer_types", None),
        }
    Path(__file__).with_name("transformers.json").write_text(json.dumps(found) + "\n")


if __name__ == "__main__":
    main()
