"""The axes of `llm` from the fields of a Hugging Face configuration."""

from collections.abc import Callable, Container, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

from paradnn.errors import InputError
from paradnn.spec.axes import Axis, Derive, Value
from paradnn.spec.config_fields import Fields
from paradnn.spec.config_quantization import Narrowing, read_narrowing
from paradnn.spec.llm_axes import AXES, MOST_LAYERS
from paradnn.spec.model_types import KEYS, MODEL_TYPES, OTHER_FORMS, ModelType

_REQUIRED = ("layers", "width", "heads", "ffn", "vocab_size")
# A dense model may state that it has no experts.
_READ_AS = AXES | {"experts": Axis(least=0)}
_LAYER_TYPES = ("full_attention", "sliding_attention", "chunked_attention")
_ACTIVATION_KEYS = ("hidden_activation", "hidden_act", "activation_function")


class Derived(NamedTuple):
    """An axis whose value follows from some others, which a grid may sweep."""

    needs: tuple[str, ...]
    value: Derive


class ModelConfig(NamedTuple):
    axes: dict[str, Value]
    derived: dict[str, Derived]
    left_out: list[str]
    narrowing: Narrowing | None

    def notices(self, overridden: Container[str]) -> Iterator[str]:
        if self.left_out:
            yield f"llm leaves out {', and '.join(self.left_out)}."
        if self.narrowing:
            yield from self.narrowing.notices(overridden)


def _language_part(whole: Mapping[str, Any]) -> dict[str, Any]:
    """A multimodal model has it under a key, but may state two of its fields outside."""
    if not isinstance(text := whole.get("text_config"), Mapping):
        return dict(whole)
    outer = {key: whole.get(key) for key in ("tie_word_embeddings", "quantization_config")}
    stated = {key: value for key, value in outer.items() if value is not None}
    return {"model_type": f"{whole.get('model_type')}_text", **text, **stated}


def why_another_form(whole: Mapping[str, Any]) -> str | None:
    given = _language_part(whole)
    name = given.get("model_type")
    for reason, keys in OTHER_FORMS.items():
        if any(given.get(key) not in (None, False, "false", "vision") for key in keys):
            return reason
    if not isinstance(name, str) or name not in MODEL_TYPES:
        found = "it has no model_type" if name is None else f"its model_type is {name!r}"
        return f"{found}, where one of {', '.join(sorted(MODEL_TYPES))} is needed"
    fields = Fields(given, MODEL_TYPES[name].defaults)
    if others := [each for each in fields.items("layer_types") if each not in _LAYER_TYPES]:
        return f"its layer_types include {others[0]!r}"
    if _activation(fields, MODEL_TYPES[name]) is None:
        key = fields.key_of(*_ACTIVATION_KEYS)
        return f"its {key} is {fields.get(*_ACTIVATION_KEYS)!r}"
    return None


def _activation(fields: Fields, kind: ModelType) -> Value | None:
    """Every approximation of GELU costs about the same."""
    function = str(fields.get(*_ACTIVATION_KEYS) or "silu")
    if "gelu" in function:
        return kind.axes.get("activation", "geglu")
    return "swiglu" if function in ("silu", "swish") and "activation" not in kind.axes else None


def convert(whole: Mapping[str, Any]) -> ModelConfig:
    if reason := why_another_form(whole):
        raise InputError(
            f"{reason}, so the model does not have the form of llm. Give the axes of the nearest "
            'such model in the grid, or set family = "huggingface".'
        )
    given = _language_part(whole)
    kind = MODEL_TYPES[given["model_type"]]
    fields = Fields(given, kind.defaults)
    axes = _sizes(fields, kind)
    axes.update(kind.axes, activation=_activation(fields, kind))
    derived: dict[str, Derived] = {}

    window = axes.pop("window", 0) if fields.is_true("use_sliding_window", True) else 0
    if window and not all(map(is_full := partial(_is_full, fields, kind), range(axes["layers"]))):
        axes["window"], derived["full_layers"] = window, _count_of(is_full)
    else:
        axes.pop("window", None)

    is_dense, dense_ffn = partial(_is_dense, fields), axes.pop("dense_ffn", axes["ffn"])
    dense_layers = sum(map(is_dense, range(axes["layers"])))
    if axes.get("experts", 0) < 2 or dense_layers == axes["layers"]:
        axes |= {"ffn": dense_ffn, "experts": 1, "active_experts": 1, "shared_ffn": 0}
    else:
        axes.setdefault("shared_ffn", fields.size("n_shared_experts") * axes["ffn"])
        if dense_layers:
            axes["dense_ffn"], derived["dense_layers"] = dense_ffn, _count_of(is_dense)

    narrowing = None
    if fields.get("quantization_config"):
        narrowing = read_narrowing(fields.part("quantization_config"))
        axes["cache_dtype"] = narrowing.cache_dtype
        derived["quantization"] = Derived(("mode", "lora_rank"), narrowing.for_variant)
    left_out = dict.fromkeys(_left_out(whole, fields, kind))
    return ModelConfig(axes, derived, list(left_out), narrowing)


def _sizes(fields: Fields, kind: ModelType) -> dict[str, Any]:
    keys = KEYS | dict(kind.keys)
    found = {axis: fields.parsed(_READ_AS[axis], *own) for axis, own in keys.items()}
    axes: dict[str, Any] = {axis: value for axis, value in found.items() if value is not None}
    if kind.axes.get("activation") == "gelu" and "width" in axes:
        axes.setdefault("ffn", 4 * axes["width"])
    for axis in _REQUIRED:
        if axis not in axes:
            raise InputError(f"it has no {keys[axis][-1]}. Add that.")
    if axes["layers"] > MOST_LAYERS:
        raise InputError(f"{keys['layers'][-1]}: the limit is {MOST_LAYERS:,}. Use fewer.")
    return axes


def _count_of(is_such: Callable[[int], bool]) -> Derived:
    """A grid with fewer `layers` gets the model's first ones."""

    def count(axes: Mapping[str, Any]) -> int:
        return sum(map(is_such, range(min(axes["layers"], MOST_LAYERS))))

    return Derived(("layers",), count)


def _is_full(fields: Fields, kind: ModelType, layer: int) -> bool:
    if types := fields.items("layer_types"):
        return bool(types[layer % len(types)] == "full_attention")
    return kind.is_full(fields, layer)


def _is_dense(fields: Fields, layer: int) -> bool:
    if with_experts := fields.sizes("moe_layers"):
        return layer not in with_experts
    step = fields.size("decoder_sparse_step", "interleave_moe_layer_step") or 1
    return (
        layer < fields.size("first_k_dense_replace")
        or layer in fields.sizes("mlp_only_layers")
        or (layer + 1) % step > 0
        or layer % (fields.size("moe_layer_freq") or 1) > 0
    )


def _left_out(whole: Mapping[str, Any], fields: Fields, kind: ModelType) -> Iterator[str]:
    if "text_config" in whole:
        yield "everything but its language model, such as its vision encoder"
    yield from kind.left_out
    if fields.is_true("attention_bias") and not kind.axes.get("biases"):
        yield "attention biases"
    if fields.is_true("mlp_bias"):
        yield "feed-forward biases"
    # Transformers 5 keeps the share in `rope_parameters`, and earlier versions at the top.
    shares = (
        each.get("partial_rotary_factor") for each in (fields, fields.part("rope_parameters"))
    )
    if fields.get("rotary_dim") or any(share not in (None, 1) for share in shares):
        yield "that only part of a head is rotated"
    if fields.get("attn_logit_softcapping", "final_logit_softcapping"):
        yield "the soft cap on its scores and logits"
    if fields.size("num_nextn_predict_layers", "num_mtp_modules"):
        yield "its layers that predict further tokens"
