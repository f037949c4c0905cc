"""The number formats that matmuls run in. Adding one is adding a row."""

import math
from dataclasses import dataclass
from typing import NamedTuple


@dataclass(frozen=True, kw_only=True)
class NumberFormat:
    # JAX's name for the dtype, and the catalogue's name for its peak.
    name: str
    # Other spellings that sweeps and flags accept.
    short_names: tuple[str, ...]
    bits: int
    # How far a result in this format may lie from the float32 one, in the accelerator check.
    # A few times its rounding error is right.
    loss_tolerance: float
    # False for a format that devices multiply in, but that the `dtype` axis does not take.
    is_dtype: bool = True
    # True if its range is so narrow that gradients underflow unless the loss is scaled up.
    needs_loss_scaling: bool = False
    # Which devices have units for it: any of these flags in /proc/cpuinfo, NVIDIA's compute
    # capability, and whether all TPUs do. The catalogue says which later TPUs have others.
    cpu_flags: tuple[str, ...] = ()
    first_nvidia_capability: float = math.inf
    slow_nvidia_capabilities: tuple[float, ...] = ()
    native_on_tpu: bool = False

    def is_native_on_nvidia(self, capability: float) -> bool:
        is_slow = capability in self.slow_nvidia_capabilities
        return capability >= self.first_nvidia_capability and not is_slow


_ROWS = (
    NumberFormat(
        name="float32",
        short_names=("fp32", "f32"),
        bits=32,
        loss_tolerance=1e-3,
        first_nvidia_capability=0,
    ),
    NumberFormat(
        name="tf32",
        short_names=(),
        bits=32,
        loss_tolerance=5e-3,
        is_dtype=False,
        first_nvidia_capability=8.0,
    ),
    NumberFormat(
        name="bfloat16",
        short_names=("bf16",),
        bits=16,
        loss_tolerance=3e-2,
        cpu_flags=("avx512_bf16", "amx_bf16", "bf16"),
        first_nvidia_capability=8.0,
        native_on_tpu=True,
    ),
    NumberFormat(
        name="float16",
        short_names=("fp16", "f16"),
        bits=16,
        loss_tolerance=1e-2,
        needs_loss_scaling=True,
        cpu_flags=("avx512_fp16", "amx_fp16", "asimdhp"),
        first_nvidia_capability=6.0,
        # The GTX 10 series, the P4 and the P40 run float16 at 1/64 of the float32 rate.
        slow_nvidia_capabilities=(6.1,),
    ),
    NumberFormat(
        name="int8",
        short_names=(),
        bits=8,
        loss_tolerance=0.1,
        is_dtype=False,
        cpu_flags=("avx512_vnni", "avx_vnni", "amx_int8", "asimddp"),
        first_nvidia_capability=6.1,
    ),
    NumberFormat(
        name="fp8",
        short_names=("float8",),
        bits=8,
        loss_tolerance=0.25,
        is_dtype=False,
        first_nvidia_capability=8.9,
    ),
)

NUMBER_FORMATS = {row.name: row for row in _ROWS}
SPELLINGS = {short: row.name for row in _ROWS for short in row.short_names}
DTYPES = tuple(row.name for row in _ROWS if row.is_dtype)
# `dtype = "auto"` is the first of these that the device has units for, and otherwise float32.
HALF_DTYPES = tuple(name for name in DTYPES if NUMBER_FORMATS[name].bits == 16)


class Quantization(NamedTuple):
    """How a value of the `quantization` axis stores the dense layers' weights."""

    storage: str
    bits: int
    # The format of their matmuls, where it is not the `dtype`.
    matmul: str | None = None
    # How many rows of a matrix share a row of scales. With 0, the whole matrix has one scale.
    group: int = 0


QUANTIZATIONS = {
    "int8-weights": Quantization("int8", 8),
    "int8": Quantization("int8", 8, matmul="int8"),
    "fp8": Quantization("fp8", 8, matmul="fp8"),
    "int4-weights": Quantization("int4", 4, group=128),
}
# Up to this many rows, a matmul reads weights with groups of scales as they are stored. With more,
# its groups' sums would be larger than a widened copy of the weight.
MOST_INT4_ROWS = 64
CACHE_DTYPES = ("fp8", "int8")


def matmul_format(quantization: str) -> str | None:
    return QUANTIZATIONS[quantization].matmul if quantization in QUANTIZATIONS else None


def number_format(dtype: str | None) -> NumberFormat:
    """The format of a `dtype` axis. One that is unknown, or still `auto`, stands for float32."""
    return NUMBER_FORMATS[dtype if dtype and dtype != "auto" else "float32"]
