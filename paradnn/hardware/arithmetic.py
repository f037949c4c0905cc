"""Which arithmetic a device really uses for the matmuls of each dtype."""

from collections.abc import Collection
from typing import NamedTuple

from paradnn.number_formats import NUMBER_FORMATS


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
    """`capability` is NVIDIA's compute capability. `full_float32` forbids reduced precision."""
    if dtype == "float32":
        return _float32_arithmetic(backend, capability, full_float32)
    if backend == "tpu":
        is_native = NUMBER_FORMATS[dtype].native_on_tpu
    elif backend == "cpu":
        is_native = dtype in native_on_cpu
    else:
        is_native = capability is None or NUMBER_FORMATS[dtype].is_native_on_nvidia(capability)
    if is_native:
        return Arithmetic(dtype)
    return Arithmetic("bfloat16" if backend == "tpu" else "float32", emulated=True)


def _float32_arithmetic(backend: str, capability: float | None, full_float32: bool) -> Arithmetic:
    if full_float32:
        return Arithmetic("float32", emulated=backend == "tpu")
    if backend == "tpu":
        return Arithmetic("bfloat16")
    has_tf32 = capability is not None and NUMBER_FORMATS["tf32"].is_native_on_nvidia(capability)
    return Arithmetic("tf32" if has_tf32 else "float32")
