"""What an axis is, and the axes that every family has."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from paradnn.errors import InputError, suggest
from paradnn.number_formats import DTYPES, QUANTIZATIONS, SPELLINGS

Value = int | float | str | bool
Derive = Callable[[Mapping[str, Any]], Value | None]

LARGEST_VALUE = 2**31 - 1
_TRUTHS = {"true": True, "false": False}


def canonical(value: object) -> str:
    """`value` as text that is the same however the user spelt it."""
    text = str(value).strip().lower()
    return SPELLINGS.get(text, text)


@dataclass(frozen=True)
class Axis:
    """The values an axis takes: any of `words`, and any value of the given `types`."""

    types: tuple[type, ...] = (int,)
    words: tuple[str, ...] = ()
    default: Value | None = None
    # Sizes start at 1. A plug-in's numbers may mean anything, so it checks them itself.
    least: int = 1
    # Gives the default from the axes before it.
    derive: Derive | None = None
    # Most variants leave it at its default, and then neither their id nor their description has it.
    is_optional: bool = False

    @property
    def numeric(self) -> bool:
        return int in self.types or float in self.types

    def __str__(self) -> str:
        number = f"a whole number from {self.least}" if self.least >= 0 else "a whole number"
        names = {int: number, float: "a number", bool: "true or false", str: "any text"}
        return ", ".join([*(names[kind] for kind in self.types), *self.words])

    def parse(self, value: object) -> Value:
        """The canonical form of `value`. The caller adds the place to an error's message."""
        if isinstance(value, str):
            return self._parse_text(value)
        if isinstance(value, bool):
            if bool in self.types:
                return value
        elif isinstance(value, int | float) and self.numeric and abs(value) < math.inf:
            whole = value == int(value) and (isinstance(value, int) or float not in self.types)
            if int in self.types and whole:
                if not self.least <= value <= LARGEST_VALUE:
                    raise InputError(
                        f"{value} is out of range. Use {self.least:,} to {LARGEST_VALUE:,}."
                    )
                return int(value)
            if float in self.types:
                return float(value)
        raise InputError(f"{value!r} has the wrong type. It takes: {self}.")

    def _parse_text(self, text: str) -> Value:
        plain = text.strip().lower()
        words = {word.lower(): word for word in self.words}
        if text in self.words:
            return text
        if word := words.get(plain) or words.get(SPELLINGS.get(plain, "")):
            return word
        if bool in self.types and str not in self.types and plain in _TRUTHS:
            return _TRUTHS[plain]
        if str in self.types:
            return text
        if not self.types:
            raise InputError(f"unknown value {text!r}. {suggest(plain, self.words)}")
        raise InputError(f"{text!r} has the wrong type. It takes, without quotes: {self}.")


def one_of(*words: str, default: str | None = None, is_optional: bool = False) -> Axis:
    return Axis((), words, default, is_optional=is_optional)


SIZE = Axis()

COMMON_AXES: dict[str, Axis] = {
    "batch_size": SIZE,
    "mode": one_of("train", "infer", "decode", default="train"),
    "dtype": one_of("auto", *DTYPES, default="auto"),
    "optimizer": one_of("rmsprop", "sgd", "momentum", "adam", default="rmsprop"),
    "devices": Axis(words=("all",), default=1),
    "parallelism": one_of(
        "data", "fsdp", "pipeline", "tensor", "expert", default="data", is_optional=True
    ),
    "microbatches": Axis(default=1, is_optional=True),
    "remat": Axis((bool,), default=False, is_optional=True),
    "feed": one_of("device", "host", default="device", is_optional=True),
    "quantization": one_of("none", *QUANTIZATIONS, default="none", is_optional=True),
    "accumulation": Axis(default=1, is_optional=True),
    "tensor_devices": Axis(default=1, is_optional=True),
}
# The results format that first had each of the later ones. Before it, the name was a plug-in's.
ADDED_AXES = {"quantization": 2, "accumulation": 3, "tensor_devices": 3}

# These say how a platform ran a workload, so they are no part of its id.
PLATFORM_AXES = ("dtype", "devices")
