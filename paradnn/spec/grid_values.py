"""What a grid gives for one axis: a value, a list or a range."""

from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from paradnn.errors import InputError, suggest
from paradnn.spec.axes import Axis, Value

MAX_VARIANTS = 1_000_000
MAX_FRACTIONAL_VALUES = 1000
_RANGE_KEYS = ("from", "to", "times", "step")
_RANGE_EXAMPLE = "Write { from = 32, to = 1024, times = 2 } or { from = 1, to = 9, step = 4 }."


def as_python(given: Any) -> Any:
    """`given` with NumPy's and pandas' numbers and arrays as Python's."""
    if isinstance(given, np.floating):
        # By its digits, or float32's 0.1 would become 0.10000000149.
        return float(str(given))
    if isinstance(given, np.generic):
        return given.item()
    if isinstance(given, Mapping):
        return {key: as_python(value) for key, value in given.items()}
    if hasattr(given, "__array__"):
        given = np.atleast_1d(np.asarray(given))
    return list(map(as_python, given)) if isinstance(given, list | tuple | np.ndarray) else given


def parse_values(given: object, axis: Axis) -> Sequence[Value]:
    if isinstance(given, Mapping) and axis.numeric:
        return _parse_range(given, axis)
    if not isinstance(given, list | tuple | range):
        return [axis.parse(given)]
    if not given or len(given) > MAX_VARIANTS:
        raise InputError(f"the list has {len(given):,} values. Give 1 to {MAX_VARIANTS:,}.")
    return list(dict.fromkeys(axis.parse(value) for value in given))


def _parse_range(given: Mapping[str, Any], axis: Axis) -> Sequence[Value]:
    for key in given:
        if key not in _RANGE_KEYS:
            raise InputError(f"a range has no {key!r}. {suggest(key, _RANGE_KEYS)}")
    if set(given) not in ({"from", "to", "times"}, {"from", "to", "step"}):
        raise InputError(f"a range needs from, to and one of times or step. {_RANGE_EXAMPLE}")
    for key, neutral in (("times", 1), ("step", 0)):
        if isinstance(given.get(key), int | float) and given[key] <= neutral:
            raise InputError(
                f"with {key} = {given[key]} the range never ends. Use more than {neutral}."
            )
    numbers = Axis(tuple(kind for kind in axis.types if kind in (int, float)), least=axis.least)
    ends: dict[str, Any] = {key: numbers.parse(value) for key, value in given.items()}
    if ends["from"] > ends["to"]:
        raise InputError(
            f"the range runs backwards, from {ends['from']} to {ends['to']}. Swap them."
        )
    if "times" in ends and ends["from"] <= 0:
        raise InputError(f"multiplying from {ends['from']} never ends. Start above 0.")
    kind = int if all(isinstance(value, int) for value in ends.values()) else float
    if "step" in ends and kind is int:
        return range(ends["from"], ends["to"] + 1, ends["step"])
    # In exact arithmetic, or 0.1 + 0.2 would miss the end 0.3.
    start, end, stride = (Fraction(str(ends[key])) for key in _RANGE_KEYS if key in ends)
    values: list[Value] = []
    while start <= end:
        if len(values) == MAX_FRACTIONAL_VALUES:
            raise InputError(
                f"the range has over {MAX_FRACTIONAL_VALUES:,} values. Use larger steps."
            )
        values.append(kind(start))
        start = start * stride if "times" in ends else start + stride
    return values
