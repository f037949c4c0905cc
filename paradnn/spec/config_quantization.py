"""The nearest of our narrow formats to a configuration's `quantization_config`."""

from collections.abc import Container, Iterator, Mapping
from typing import Any, NamedTuple

from paradnn.number_formats import matmul_format
from paradnn.spec.config_fields import Fields

# The methods and algorithms that state no number of bits, by a part of their name.
_BY_NAME = {
    **dict.fromkeys(("fp4", "int4", "w4a", "awq", "gptq"), "int4-weights"),
    **dict.fromkeys(("w8a16", "eetq"), "int8-weights"),
    "fp8": "fp8",
    "int8": "int8",
}


class Narrowing(NamedTuple):
    # What the file calls it.
    name: str
    # None for a method that is not known.
    quantization: str | None
    cache_dtype: str
    # Whether the file keeps some of the dense layers wide.
    is_partial: bool

    def for_variant(self, axes: Mapping[str, Any]) -> str:
        """Full training starts from wide weights, and LoRA cannot round its activations."""
        if self.quantization is None or (axes["mode"] == "train" and not axes["lora_rank"]):
            return "none"
        is_rounded = axes["mode"] == "train" and matmul_format(self.quantization)
        return "int8-weights" if is_rounded else self.quantization

    def notices(self, overridden: Container[str]) -> Iterator[str]:
        subject = f"its quantization_config ({self.name})"
        if "quantization" not in overridden and self.quantization is None:
            yield f"{subject} is not known, so its weights stay wide. Set quantization yourself."
        elif "quantization" not in overridden:
            partly = " That narrows every dense layer, although the checkpoint keeps some wide."
            sets = f'{subject} sets quantization = "{self.quantization}" for inference.'
            yield sets + partly * self.is_partial
        if "cache_dtype" not in overridden and self.cache_dtype != "auto":
            yield f'{subject} sets cache_dtype = "{self.cache_dtype}".'


def read_narrowing(config: Fields) -> Narrowing:
    name = str(config.get("quant_algo", "quant_method") or "unnamed").lower()
    groups = config.get("config_groups")
    group = config.part("config_groups").part(*groups if isinstance(groups, Mapping) else ())
    weights = group.part("weights")
    # A method that mixes widths states their average, which need not be whole.
    stated = config.get("bits")
    average = stated if isinstance(stated, float) else config.size("bits", "weight_bits", "nbits")
    bits = weights.size("num_bits") or average
    if config.is_true("load_in_4bit") or 0 < bits < 7:
        quantization: str | None = "int4-weights"
    elif config.is_true("load_in_8bit") or (bits == 8 and group.get("input_activations")):
        quantization = "fp8" if weights.get("type") == "float" else "int8"
    else:
        known = (ours for part, ours in _BY_NAME.items() if part in name)
        quantization = "int8-weights" if bits == 8 else next(known, None)
    scheme = config.get("kv_cache_scheme", "kv_cache_quant_algo") or ""
    cache = str(scheme.get("type", "float") if isinstance(scheme, Mapping) else scheme).lower()
    cache_dtype = "auto" if not cache else "int8" if "int" in cache else "fp8"
    is_partial = bool(config.get("modules_to_not_convert", "ignore", "llm_int8_skip_modules"))
    return Narrowing(name, quantization, cache_dtype, is_partial)
