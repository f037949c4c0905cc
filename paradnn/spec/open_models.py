"""The shapes of some open language models, from their published configurations."""

from collections.abc import Mapping
from typing import Any

from paradnn.spec.axes import Value

_AXES = ("layers", "width", "heads", "kv_heads", "head_dim", "ffn", "vocab_size", "tied")
_AXES_OF_EXPERTS = ("experts", "active_experts")
_SHAPES = {
    "smollm2-135m": (30, 576, 9, 3, 64, 1536, 49152, True, 1, 1),
    "qwen2.5-0.5b": (24, 896, 14, 2, 64, 4864, 151936, True, 1, 1),
    "llama-3.2-1b": (16, 2048, 32, 8, 64, 8192, 128256, True, 1, 1),
    "llama-3.2-3b": (28, 3072, 24, 8, 128, 8192, 128256, True, 1, 1),
    "mistral-7b": (32, 4096, 32, 8, 128, 14336, 32000, False, 1, 1),
    "llama-3-8b": (32, 4096, 32, 8, 128, 14336, 128256, False, 1, 1),
    "mixtral-8x7b": (32, 4096, 32, 8, 128, 14336, 32000, False, 8, 2),
}
OPEN_MODELS: dict[str, dict[str, Value]] = {
    name: dict(zip(_AXES + _AXES_OF_EXPERTS, shape, strict=True)) for name, shape in _SHAPES.items()
}
SHAPE_AXES = _AXES + _AXES_OF_EXPERTS
# What `llm` lacks of each.
LEFT_OUT = {"qwen2.5-0.5b": ["attention biases"], "mistral-7b": ["a sliding window of 4096"]}


def open_model_name(axes: Mapping[str, Any]) -> str | None:
    """The open model that has the shape of an `llm` variant, if one has."""
    shape = tuple(axes.get(name) for name in SHAPE_AXES)
    return next((name for name, known in _SHAPES.items() if known == shape), None)
