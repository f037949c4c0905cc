"""Finding a Hugging Face `config.json`, and the axes of `llm` from it."""

import json
import os
import re
from pathlib import Path
from typing import Any, NamedTuple

from paradnn.errors import InputError, suggest
from paradnn.spec.axes import SIZE, Axis, Value
from paradnn.spec.open_models import LEFT_OUT, OPEN_MODELS
from paradnn.textfile import read_text

# The values of `model_type` that have Llama's form, with what each always adds to it.
_MODEL_TYPES = {
    **dict.fromkeys(("llama", "mistral", "ministral", "mixtral", "phi3"), ""),
    **dict.fromkeys(("qwen3", "qwen3_moe"), "the norms of queries and keys"),
    "qwen2": "attention biases",
    "smollm3": "that some layers have no rotary positions",
}
# Each axis with its keys. The first that has a value counts.
_REQUIRED = {
    "layers": ("num_hidden_layers",),
    "width": ("hidden_size",),
    "heads": ("num_attention_heads",),
    "ffn": ("moe_intermediate_size", "intermediate_size"),
    "vocab_size": ("vocab_size",),
}
_OPTIONAL = {
    "kv_heads": ("num_key_value_heads",),
    "head_dim": ("head_dim",),
    "tied": ("tie_word_embeddings",),
    "experts": ("num_local_experts", "num_experts"),
    "active_experts": ("num_experts_per_tok",),
}
# Where Transformers' default for a missing key is not that of our axis.
_DEFAULTS: dict[str, dict[str, Value]] = {
    "mistral": {"kv_heads": 8},
    "ministral": {"kv_heads": 8},
    "mixtral": {"kv_heads": 8, "experts": 8, "active_experts": 2},
    "qwen3": {"head_dim": 128},
    "qwen3_moe": {"kv_heads": 4, "experts": 128, "active_experts": 8},
    "smollm3": {"kv_heads": 4, "tied": True},
}
HUB_ID = re.compile(r"[A-Za-z0-9][\w.-]*/[\w.-]+")


class ModelConfig(NamedTuple):
    axes: dict[str, Value]
    left_out: list[str]


def read_model_config(source: object, folder: Path) -> ModelConfig:
    """`source` is a file or its folder, relative to `folder`; an open model; or a hub id."""
    if name := _open_model(source, folder):
        return ModelConfig(OPEN_MODELS[name], LEFT_OUT.get(name, []))
    path, fields = read_config_file(source, folder)
    try:
        return _convert(fields)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def fits_llm(source: str, folder: Path) -> bool:
    if _open_model(source, folder):
        return True
    return _why_another_form(read_config_file(source, folder)[1]) is None


def _open_model(source: object, folder: Path) -> str | None:
    name = str(source).strip()
    is_open = name.lower() in OPEN_MODELS and not os.path.exists(folder / name)
    return name.lower() if is_open else None


def read_config_file(source: object, folder: Path) -> tuple[Path, dict[str, Any]]:
    """A config.json and its fields. Of a model on the hub, only that file is fetched."""
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"{source!r} is not a path. Give that of a config.json, in quotes.")
    text = str(source).strip()
    path = folder / os.path.expanduser(text)  # noqa: PTH111
    if os.path.isdir(path):
        path /= "config.json"
    elif not os.path.exists(path):
        is_local = text.lower().endswith(".json") or os.path.isdir(path.parent)
        if is_local or not HUB_ID.fullmatch(text):
            raise InputError(
                f"there is no file {path}. Give a config.json's path relative to the sweep file, "
                f"a hub id such as OWNER/MODEL, or an open model. {suggest(text, OPEN_MODELS)}"
            )
        path = _download(text)
    try:
        fields = json.loads(read_text(path))
    except (json.JSONDecodeError, RecursionError) as error:
        raise InputError(f"{path}: broken JSON: {error}. Fix it, or download it again.") from None
    return path, fields if isinstance(fields, dict) else {}


def _download(hub_id: str) -> Path:
    try:
        from huggingface_hub import hf_hub_download
    except ImportError:
        raise InputError(
            f"{hub_id} is no file here. For a hub id, run pip install 'paradnn[hub]'."
        ) from None
    try:
        return Path(hf_hub_download(hub_id, "config.json"))
    # Its errors depend on its version and on that version's HTTP library.
    except Exception as error:
        cause = str(error).strip().partition("\n")[0]
        raise InputError(
            f"the config.json of {hub_id} could not be downloaded: {cause} "
            "Check the id, log in if the model is gated, or give the file's path."
        ) from None


def _convert(fields: dict[str, Any]) -> ModelConfig:
    if reason := _why_another_form(fields):
        raise InputError(
            f"{reason}, so the model does not have the form of llm. Give the axes of the nearest "
            'such model in the grid, or set family = "huggingface".'
        )
    axes = dict(_DEFAULTS.get(fields["model_type"], {}))
    for axis, keys in (_REQUIRED | _OPTIONAL).items():
        key = next((key for key in keys if fields.get(key) is not None), None)
        if key is None and axis in _REQUIRED:
            raise InputError(f"it has no {keys[-1]}. Add that.")
        if key is None and keys[0] in fields:
            # A null asks for what the other axes imply.
            axes.pop(axis, None)
        try:
            if key is not None:
                axes[axis] = (Axis((bool,)) if axis == "tied" else SIZE).parse(fields[key])
        except InputError as error:
            raise InputError(f"{key}: {error}") from None
    window = fields.get("use_sliding_window", "qwen" not in fields["model_type"]) and fields.get(
        "sliding_window"
    )
    left_out = [
        _MODEL_TYPES[fields["model_type"]],
        fields.get("attention_bias") and "attention biases",
        fields.get("mlp_bias") and "feed-forward biases",
        window and f"a sliding window of {window}",
        _rotated_share(fields) != 1 and "that only part of a head is rotated",
        fields.get("quantization_config") and "its quantization_config (see the quantization axis)",
    ]
    return ModelConfig(axes, list(dict.fromkeys(part for part in left_out if part)))


def _rotated_share(fields: dict[str, Any]) -> object:
    """Transformers 5 keeps it in `rope_parameters`, and earlier versions at the top."""
    rope = fields.get("rope_parameters")
    nested = rope.get("partial_rotary_factor") if isinstance(rope, dict) else None
    return nested or fields.get("partial_rotary_factor") or 1


def _why_another_form(fields: dict[str, Any]) -> str | None:
    kind = fields.get("model_type")
    if not isinstance(kind, str) or kind not in _MODEL_TYPES:
        found = "it has no model_type" if kind is None else f"its model_type is {kind!r}"
        return f"{found}, where one of {', '.join(sorted(_MODEL_TYPES))} is needed"
    if fields.get("hidden_act", "silu") not in ("silu", "swish"):
        return f"its hidden_act is {fields['hidden_act']!r} and not 'silu'"
    if fields.get("mlp_only_layers") or fields.get("decoder_sparse_step", 1) != 1:
        return "only some of its layers have experts"
    return None
