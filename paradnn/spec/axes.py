"""The axes of the built-in families, and those that every family has."""

from dataclasses import dataclass

from paradnn.errors import InputError, suggest

Value = int | float | str | bool

LARGEST_VALUE = 2**31 - 1
DTYPES = ("float32", "bfloat16", "float16")
SPELLINGS = {"fp32": "float32", "bf16": "bfloat16", "fp16": "float16"}


@dataclass(frozen=True)
class Axis:
    """The values an axis takes: positive whole numbers, some words, or both."""

    words: tuple[str, ...] = ()
    numeric: bool = True
    default: Value | None = None

    def parse(self, value: object) -> Value:
        """The canonical form of `value`. The caller adds the place to an error's message."""
        if isinstance(value, str) and self.words:
            word = value.strip().lower()
            word = SPELLINGS.get(word, word)
            if word in self.words:
                return word
            if not self.numeric:
                raise InputError(f"unknown value {value!r}. {suggest(word, self.words)}")
        if not self.numeric:
            raise InputError(f"{value!r} is not one of its words. {suggest(value, self.words)}")
        if isinstance(value, float) and value.is_integer():
            value = int(value)
        if isinstance(value, bool) or not isinstance(value, int):
            others = "".join(f' or "{word}"' for word in self.words)
            raise InputError(f"{value!r} is not a whole number. Write one such as 8{others}.")
        if not 1 <= value <= LARGEST_VALUE:
            raise InputError(f"{value} is out of range. Use 1 to {LARGEST_VALUE:,}.")
        return value


def _one_of(*words: str, default: str | None = None) -> Axis:
    return Axis(words, numeric=False, default=default)


SIZE = Axis()

COMMON_AXES: dict[str, Axis] = {
    "batch_size": SIZE,
    "mode": _one_of("train", "infer", default="train"),
    "dtype": _one_of("auto", *DTYPES, default="auto"),
    "optimizer": _one_of("rmsprop", "sgd", "momentum", "adam", default="rmsprop"),
    "devices": Axis(("all",), default=1),
}

# These say how a platform ran a workload, so they are no part of its id.
PLATFORM_AXES = ("dtype", "devices")

FAMILY_AXES: dict[str, dict[str, Axis]] = {
    "fc": {"layers": SIZE, "nodes": SIZE, "input_size": SIZE, "output_size": SIZE},
    "cnn": {
        "block": _one_of("residual", "bottleneck"),
        "blocks": SIZE,
        "filters": SIZE,
        "image_size": SIZE,
        "output_size": SIZE,
    },
    "rnn": {
        "cell": _one_of("basic", "lstm", "gru"),
        "layers": SIZE,
        "embedding_size": SIZE,
        "length": SIZE,
        "vocab_size": SIZE,
    },
}
