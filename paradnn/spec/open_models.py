"""The shapes of some open language models, from their published configurations."""

from collections.abc import Mapping
from functools import cache
from typing import Any

from paradnn.spec.config_axes import ModelConfig, convert
from paradnn.spec.llm_axes import AXES, without_effect

_KEYS = ["model_type", "num_hidden_layers", "hidden_size", "num_attention_heads"]
_KEYS += ["num_key_value_heads", "head_dim", "intermediate_size", "vocab_size"]
_TIED = {"tie_word_embeddings": True}
# The values of those keys, and then any others that are not the defaults of the model's type.
OPEN_MODELS: dict[str, tuple[Any, ...]] = {
    "smollm2-135m": ("llama", 30, 576, 9, 3, 64, 1536, 49152, _TIED),
    "qwen2.5-0.5b": ("qwen2", 24, 896, 14, 2, 64, 4864, 151936, _TIED),
    "llama-3.2-1b": ("llama", 16, 2048, 32, 8, 64, 8192, 128256, _TIED),
    "llama-3.2-3b": ("llama", 28, 3072, 24, 8, 128, 8192, 128256, _TIED),
    "mistral-7b": ("mistral", 32, 4096, 32, 8, 128, 14336, 32000, {}),
    "mixtral-8x7b": ("mixtral", 32, 4096, 32, 8, 128, 14336, 32000, {}),
    "llama-3-8b": ("llama", 32, 4096, 32, 8, 128, 14336, 128256, {}),
    "llama-3.1-8b": ("llama", 32, 4096, 32, 8, 128, 14336, 128256, {}),
    "llama-3.1-70b": ("llama", 80, 8192, 64, 8, 128, 28672, 128256, {}),
    "llama-3.1-405b": ("llama", 126, 16384, 128, 8, 128, 53248, 128256, {}),
    "qwen3-0.6b": ("qwen3", 28, 1024, 16, 8, 128, 3072, 151936, _TIED),
    "qwen3-1.7b": ("qwen3", 28, 2048, 16, 8, 128, 6144, 151936, _TIED),
    "qwen3-4b": ("qwen3", 36, 2560, 32, 8, 128, 9728, 151936, _TIED),
    "qwen3-8b": ("qwen3", 36, 4096, 32, 8, 128, 12288, 151936, {}),
    "qwen3-14b": ("qwen3", 40, 5120, 40, 8, 128, 17408, 151936, {}),
    "qwen3-32b": ("qwen3", 64, 5120, 64, 8, 128, 25600, 151936, {}),
    "qwen3-30b-a3b": ("qwen3_moe", 48, 2048, 32, 4, 128, 768, 151936, {}),
    "qwen3-235b-a22b": ("qwen3_moe", 94, 4096, 64, 4, 128, 1536, 151936, {}),
    "gemma-3-1b": ("gemma3_text", 26, 1152, 4, 1, 256, 6912, 262144, {"sliding_window": 512}),
    "gemma-3-4b": ("gemma3_text", 34, 2560, 8, 4, 256, 10240, 262208, {"sliding_window": 1024}),
    "gemma-3-12b": ("gemma3_text", 48, 3840, 16, 8, 256, 15360, 262208, {"sliding_window": 1024}),
    "gemma-3-27b": ("gemma3_text", 62, 5376, 32, 16, 128, 21504, 262208, {"sliding_window": 1024}),
    "gpt-oss-20b": ("gpt_oss", 24, 2880, 64, 8, 64, 2880, 201088, {"num_local_experts": 32}),
    "gpt-oss-120b": ("gpt_oss", 36, 2880, 64, 8, 64, 2880, 201088, {}),
    "deepseek-v3": ("deepseek_v3", 61, 7168, 128, 128, 128, 18432, 129280, {}),
}
# The other axes say how a model is used.
SHAPE_AXES = tuple(name for name in AXES if name not in ("length", "lora_rank", "cache_dtype"))


@cache
def open_model(name: str) -> ModelConfig:
    *sizes, others = OPEN_MODELS[name]
    return convert(dict(zip(_KEYS, sizes, strict=True)) | others)


def open_model_name(axes: Mapping[str, Any], typed: str = "") -> str | None:
    """The open model that has the shape of an `llm` variant: the `typed` one, or else the first."""
    names = _names_at(axes["length"]).get(_shape(axes), [])
    return typed.lower() if typed.lower() in names else next(iter(names), None)


@cache
def _names_at(length: int) -> dict[tuple[Any, ...], list[str]]:
    """A window beyond the length is no part of a shape."""
    names: dict[tuple[Any, ...], list[str]] = {}
    for name in OPEN_MODELS:
        config = open_model(name)
        derived = {axis: each.value(config.axes) for axis, each in config.derived.items()}
        axes = {"kv_heads": config.axes["heads"], **config.axes, **derived, "length": length}
        names.setdefault(_shape(axes), []).append(name)
    return names


def _shape(axes: Mapping[str, Any]) -> tuple[Any, ...]:
    defaults = {name: axis.default for name, axis in AXES.items()}
    whole = defaults | {**axes, "mode": "infer"}
    whole |= {name: defaults[name] for name in without_effect(whole)}
    return tuple(whole[name] for name in SHAPE_AXES)
