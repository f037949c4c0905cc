"""Which arithmetic a device really uses for the products of each dtype."""

from collections.abc import Collection
from typing import NamedTuple

AMPERE = 8.0
# Compute capability 6.1 (GTX 10 series, P4, P40) has float16 at 1/64 of the float32 rate.
_SLOW_FLOAT16 = 6.1
_FIRST_FLOAT16 = 6.0


class Arithmetic(NamedTuple):
    """`emulated` means that the device has no unit for the dtype and converts it."""

    name: str
    emulated: bool = False


def arithmetic_of(
    dtype: str,
    backend: str,
    capability: float | None = None,
    full_float32: bool = False,
    native_on_cpu: Collection[str] = (),
) -> Arithmetic:
    """`capability` is NVIDIA's compute capability; `full_float32`, that the user asked for it."""
    if backend == "tpu":
        if dtype == "float32" and full_float32:
            return Arithmetic("float32", emulated=True)
        return Arithmetic("bfloat16", emulated=dtype == "float16")
    if dtype == "float32":
        reduced = capability is not None and capability >= AMPERE and not full_float32
        return Arithmetic("tf32" if reduced else "float32")
    if backend == "cpu":
        native = dtype in native_on_cpu
    elif capability is None:
        native = True
    elif dtype == "bfloat16":
        native = capability >= AMPERE
    else:
        native = capability >= _FIRST_FLOAT16 and capability != _SLOW_FLOAT16
    return Arithmetic(dtype) if native else Arithmetic("float32", emulated=True)
