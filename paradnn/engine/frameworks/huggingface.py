"""A Transformers configuration as a PyTorch family. Only the library's own code is run."""

import json
from collections.abc import Callable
from typing import Any

import torch
import transformers

from paradnn.engine.frameworks.conventions import parameters_of
from paradnn.protocol import Failure
from paradnn.spec.plugin import Source
from paradnn.store.records import Cause

DEFAULT_TOKENS = 512
# Five seconds at 16 kHz.
DEFAULT_SAMPLES = 80_000
DEFAULT_IMAGE_SIZE = 224
_LIMITS = ("max_target_positions", "max_position_embeddings")
_KERNELS = ("attn_implementation", "_attn_implementation", "experts_implementation")
_TEXT_ONLY = "it is given text only. Its vision part counts among the parameters, but never runs."

transformers.logging.set_verbosity_error()


def family_of(source: Source) -> type:
    """Its axes are `config`, and `length` if it reads tokens or a waveform."""
    settings = _settings(source)
    model_class = _model_class(settings)
    makers = _input_makers(model_class, settings, source)
    limit = _longest(model_class, settings)
    default = DEFAULT_SAMPLES if "input_values" in makers else min(limit or 2**31, DEFAULT_TOKENS)

    skips_images = hasattr(settings, "vision_config") and "pixel_values" not in makers

    class WithLength(torch.nn.Module):
        notice = f"{source.config_name}: {_TEXT_ONLY}" if skips_images else None

        def __init__(self, config: str = str(source.config_name), length: int = default) -> None:
            super().__init__()
            if length < 1 or (limit and "input_values" not in makers and length > limit):
                raise Failure(Cause.INVALID, f"its length can be from 1 to {limit or 'any':}")
            self.length, self.transformers = length, model_class(_settings(source))

        def train(self, mode: bool = True) -> Any:
            super().train(mode)
            # Skipping layers at random would make no two steps alike. The layers themselves train.
            for module in self.transformers.modules():
                if hasattr(module, "layers") and any("layerdrop" in n for n in vars(settings)):
                    module.training = False
            return self

        def forward(self, **inputs: torch.Tensor) -> Any:
            return self.transformers(**inputs)

        def inputs(self, batch_size: int) -> dict[str, torch.Tensor]:
            return {name: make(batch_size, self.length) for name, make in makers.items()}

        def tokens(self, batch_size: int) -> int | None:
            return batch_size * self.length if any("input_ids" in n for n in makers) else None

    class WithoutLength(WithLength):
        def __init__(self, config: str = str(source.config_name)) -> None:
            super().__init__(config)

    return (
        WithLength
        if any("input_ids" in n or n == "input_values" for n in makers)
        else WithoutLength
    )


def _settings(source: Source) -> Any:
    fields = json.loads(str(source.config))
    kind = fields.get("model_type")
    if not isinstance(kind, str) or kind not in transformers.CONFIG_MAPPING:
        reason = f"Transformers {transformers.__version__} has no model_type {kind!r}"
        remedy = "Upgrade it"
        if "auto_map" in fields:
            remedy = "paradnn never runs a repository's own code, so wrap the model in a file"
        raise Failure(Cause.ERROR, f"{source.config_name}: {reason}. {remedy}.")
    # The variant decides how weights are stored, and paradnn has its own kernels.
    for name in ("quantization_config", "torch_dtype", "dtype", "auto_map", *_KERNELS):
        fields.pop(name, None)
    settings = transformers.CONFIG_MAPPING[kind].from_dict(fields)
    for part in (settings, *(getattr(settings, name, None) for name in settings.sub_configs)):
        # SpecAugment draws its masks with NumPy, and is no part of the network.
        for name in ("use_cache", "apply_spec_augment"):
            if hasattr(part, name):
                setattr(part, name, False)
    # A decoder that classifies a batch looks for the end of each sequence.
    is_classifier = any("SequenceClassification" in str(n) for n in settings.architectures or ())
    if is_classifier and getattr(settings, "pad_token_id", None) is None:
        settings.pad_token_id = 0
    return settings


def _model_class(settings: Any) -> Any:
    """The base model, unless `architectures` names a head."""
    for name in settings.architectures or ():
        found: Any = getattr(transformers, str(name), None)
        is_model = isinstance(found, type) and issubclass(found, transformers.PreTrainedModel)
        if is_model and isinstance(settings, found.config_class):
            return found
    if type(settings) in transformers.MODEL_MAPPING:
        found = transformers.MODEL_MAPPING[type(settings)]
        return found[0] if isinstance(found, tuple) else found
    remedy = "Name its class under architectures"
    raise Failure(
        Cause.ERROR, f"Transformers has no base model for {settings.model_type}. {remedy}."
    )


def _longest(model_class: Any, settings: Any) -> int | None:
    text = settings.get_text_config()
    limit = next((getattr(text, name) for name in _LIMITS if hasattr(text, name)), None)
    if not isinstance(limit, int) or limit < 1:
        return None
    # RoBERTa and its kin count positions from after the padding token's id.
    with torch.device("meta"):
        modules = model_class(settings).named_modules()
    tables = (each for name, each in modules if name.endswith(".position_embeddings"))
    padding = getattr(next(tables, None), "padding_idx", None)
    return limit if padding is None else int(limit - padding - 1)


def _input_makers(model_class: Any, settings: Any, source: Source) -> dict[str, Callable[..., Any]]:
    """By the name of each input, what makes it from a batch size and a length."""
    vision = getattr(settings, "vision_config", None) or getattr(settings, "encoder", settings)

    def tokens(batch: int, length: int) -> Any:
        return torch.randint(settings.get_text_config().vocab_size, (batch, length))

    def images(batch: int, length: int) -> Any:
        size = getattr(vision, "image_size", None) or DEFAULT_IMAGE_SIZE
        sides = (size, size) if isinstance(size, int) else size
        frames = [vision.num_frames] if hasattr(vision, "num_frames") else []
        return torch.randn(batch, *frames, getattr(vision, "num_channels", 3), *sides)

    def spectrograms(batch: int, length: int) -> Any:
        # Whisper's convolutions halve the frames.
        return torch.randn(batch, settings.num_mel_bins, 2 * settings.max_source_positions)

    def waveforms(batch: int, length: int) -> Any:
        return torch.randn(batch, length)

    known: dict[str, Callable[..., Any]] = {"input_ids": tokens, "pixel_values": images}
    if hasattr(settings, "conv_stride"):
        known["input_values"] = waveforms
    if hasattr(settings, "num_mel_bins") and hasattr(settings, "max_source_positions"):
        known["input_features"] = spectrograms
    main = model_class.main_input_name
    if not isinstance(main, str) or main not in known:
        detail = f"paradnn cannot make the {main} of a {model_class.__name__}"
        remedy = "Wrap it in a PyTorch module with a method inputs(self, batch_size)"
        raise Failure(Cause.ERROR, f"{source.config_name}: {detail}. {remedy}.")
    makers = {main: known[main]}
    takes = parameters_of(model_class.forward)
    if settings.is_encoder_decoder and "decoder_input_ids" in takes:
        makers["decoder_input_ids"] = tokens
    # A model that matches texts to images, such as CLIP, needs both.
    if "return_loss" in takes and "pixel_values" in takes:
        makers["pixel_values"] = images
    return makers
