"""The axes of `llm`, and which of their values make a model. docs/reference/llm.md has them."""

from collections.abc import Iterator, Mapping
from operator import itemgetter
from typing import Any

from paradnn.number_formats import CACHE_DTYPES
from paradnn.spec.axes import SIZE, Axis, one_of

MOST_LAYERS = 10_000
# A size whose 0 means that the model has no such part.
_PART = Axis(default=0, least=0, is_optional=True)


def _head_dim(axes: Mapping[str, Any]) -> int | None:
    return None if axes["width"] % axes["heads"] else int(axes["width"] // axes["heads"])


AXES = {
    "layers": SIZE,
    "width": SIZE,
    "heads": SIZE,
    "kv_heads": Axis(derive=itemgetter("heads")),
    "head_dim": Axis(derive=_head_dim),
    "ffn": SIZE,
    "vocab_size": SIZE,
    "length": SIZE,
    "tied": Axis((bool,), default=False),
    "experts": Axis(default=1),
    "active_experts": Axis(default=1),
    "shared_ffn": _PART,
    "dense_layers": _PART,
    "dense_ffn": _PART,
    "window": _PART,
    "full_layers": _PART,
    "kv_rank": _PART,
    "query_rank": _PART,
    "rotary_dim": _PART,
    "value_dim": _PART,
    "activation": one_of("swiglu", "geglu", "gelu", default="swiglu", is_optional=True),
    "norm": one_of("rms", "layer", "sandwich", default="rms", is_optional=True),
    "biases": Axis((bool,), default=False, is_optional=True),
    "positions": _PART,
    "lora_rank": _PART,
    "cache_dtype": one_of("auto", *CACHE_DTYPES, default="auto", is_optional=True),
}

# Megatron-LM's layout: by heads and by hidden units, so that a layer needs two all-reduces.
_SPLITS = {
    **dict.fromkeys(("qkv", "query", "key_up", "value_up", "gate", "up", "output"), -1),
    **dict.fromkeys(("query_adapter", "key_adapter", "value_adapter"), -1),
    **dict.fromkeys(("attention_out", "down"), -2),
    "embedding": 0,
    # By heads.
    "cache": 1,
}


def tensor_dimension(name: str) -> int | None:
    """The dimension that tensor parallelism splits, of an array such as `/layer_0/up/kernel`."""
    parts = name.split("/")
    dimension = next((_SPLITS[part] for part in parts if part in _SPLITS), None)
    # Of an adapter's two matrices, only one has the side that is split.
    is_whole = "bias" in parts or parts[-1].startswith("first" if dimension == -1 else "second")
    return None if is_whole else dimension


def without_effect(axes: Mapping[str, Any]) -> Iterator[str]:
    """The optional axes that change nothing in this variant's step, whatever their value."""
    if not 0 < axes["window"] < axes["length"] or axes["full_layers"] >= axes["layers"]:
        yield from ("window", "full_layers")
    if axes["experts"] == 1:
        yield from ("shared_ffn", "dense_layers")
    if axes["experts"] == 1 or not axes["dense_layers"]:
        yield "dense_ffn"
    if not axes["kv_rank"]:
        yield from ("query_rank", "rotary_dim", "value_dim")
    # A server merges an adapter into the weights, and training keeps no cache.
    yield "cache_dtype" if axes["mode"] == "train" else "lora_rank"


def why_invalid(axes: Mapping[str, Any]) -> str | None:
    heads, kv_heads, experts = axes["heads"], axes["kv_heads"], axes["experts"]
    if axes["layers"] > MOST_LAYERS:
        return f"it has more than {MOST_LAYERS:,} layers"
    if axes["head_dim"] is None:
        return f"a width of {axes['width']} does not divide among {heads} heads. Give head_dim"
    rotated = "rotary_dim" if axes["kv_rank"] else "head_dim"
    if axes["kv_rank"] and (not axes["rotary_dim"] or axes["positions"]):
        return "latent attention needs rotary positions. Give rotary_dim, and no positions"
    if axes[rotated] % 2 and not axes["positions"]:
        return f"rotary positions need an even {rotated}, and it is {axes[rotated]}"
    if 0 < axes["positions"] < axes["length"]:
        return f"a length of {axes['length']} is more than its {axes['positions']} positions"
    if heads % kv_heads:
        return f"{heads} heads do not divide among {kv_heads} kv_heads"
    if axes["active_experts"] > experts:
        return f"{axes['active_experts']} active_experts are more than its {experts} experts"
    return None


def why_not_split(axes: Mapping[str, Any], devices: int) -> str | None:
    """By tensor parallelism. With fewer `kv_heads` than devices, several devices hold each."""
    divided = ["heads", "ffn", *(("shared_ffn", "dense_ffn") if axes["experts"] > 1 else ())]
    if devices % axes["kv_heads"] and not axes["kv_rank"]:
        divided.append("kv_heads")
    for axis in divided:
        if axes[axis] % devices:
            return f"{axis} = {axes[axis]} does not divide among {devices} devices"
    return None
