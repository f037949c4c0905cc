"""Record what Hugging Face Transformers says of some models, for tests/test_llm.py.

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
TOKENS = [[3, 1, 4, 1, 5], [9, 2, 6, 5, 10]]
KEYS = ("num_hidden_layers", "hidden_size", "num_attention_heads", "num_key_value_heads")
KEYS += ("intermediate_size", "vocab_size", "tie_word_embeddings")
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
    return np.random.default_rng(zlib.crc32(name.encode())).normal(0, 0.4, shape).astype("float32")


def main():
    import torch
    import transformers
    from transformers import AutoConfig, AutoModelForCausalLM

    found = {"version": transformers.__version__, "tiny": {}, "full_size": {}}
    for kind, fields in TINY_MODELS.items():
        model = AutoModelForCausalLM.from_config(AutoConfig.for_model(kind, **fields)).eval()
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
    Path(__file__).with_name("transformers.json").write_text(json.dumps(found) + "\n")


if __name__ == "__main__":
    main()
