"""The values in a Hugging Face configuration, by type. An error names the key."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from paradnn.errors import InputError
from paradnn.spec.axes import Axis, Value

_COUNT, _TRUTH = Axis(least=0), Axis((bool,))


class Fields:
    """`defaults` stand in for keys that are missing, but not for a null."""

    def __init__(self, given: Mapping[str, Any], defaults: Mapping[str, Any] | None = None) -> None:
        self._all = {**(defaults or {}), **given}

    def key_of(self, *keys: str) -> str | None:
        """The first that has a value."""
        return next((key for key in keys if self._all.get(key) is not None), None)

    def get(self, *keys: str) -> Any:
        return self._all[key] if (key := self.key_of(*keys)) else None

    def parsed(self, axis: Axis, *keys: str) -> Value | None:
        return _parsed(axis, key, self._all[key]) if (key := self.key_of(*keys)) else None

    def size(self, *keys: str) -> int:
        """0 without one."""
        return int(self.parsed(_COUNT, *keys) or 0)

    def is_true(self, key: str, otherwise: bool = False) -> bool:
        found = self.parsed(_TRUTH, key)
        return otherwise if found is None else bool(found)

    def items(self, key: str) -> list[Any]:
        values = self.get(key) or []
        if not isinstance(values, list):
            raise InputError(f"{key}: {values!r} is not a list. Write one, in square brackets.")
        return values

    def sizes(self, key: str) -> list[int]:
        return [int(_parsed(_COUNT, key, value)) for value in self.items(key)]

    def part(self, *keys: str) -> "Fields":
        """A nested table, or an empty one."""
        return Fields(table if isinstance(table := self.get(*keys), Mapping) else {})


def _parsed(axis: Axis, key: str, value: Any) -> Value:
    if isinstance(value, str) and axis.numeric:
        with suppress(ValueError):
            value = int(value)
    try:
        return axis.parse(value)
    except InputError as error:
        raise InputError(f"{key}: {error}") from None
