"""What differs between the versions and backends of JAX."""

import re
from collections.abc import Mapping
from functools import cache
from typing import Any

import jax
import jax.numpy as jnp

# Options of XLA's compiler, by name.
# XLA takes integers too, which JAX's own annotation leaves out.
Options = Mapping[str, Any]


def supported(options: Options) -> Options:
    """Those that this XLA accepts. An option only tunes a step, which can go without it."""
    return {name: value for name, value in options.items() if _accepts(name, value)}


@cache
def _accepts(name: str, value: Any) -> bool:
    lowered = jax.jit(jnp.negative).lower(jax.ShapeDtypeStruct((), jnp.float32))
    try:
        lowered.compile(compiler_options={name: value})
    except (jax.errors.JaxRuntimeError, ValueError):
        return False
    return True


def accept_four_bit_arrays(compiled: Any) -> None:
    """Around jax 0.10 and 0.11, an int4 array fails to say that it is packed.

    A compiled step then refuses it, although `jit` takes it and reads it rightly. Nothing public
    turns that check off.
    """
    if jax.__version_info__ < (0, 12):
        executable = compiled._executable
        executable._xla_in_layouts = [
            None if each.dtype == jnp.int4 else layout
            for each, layout in zip(executable.in_avals, executable._xla_in_layouts, strict=True)
        ]


def compute_capability(device: Any) -> float | None:
    """NVIDIA's. On ROCm the attribute is a name such as `gfx942`."""
    text = str(getattr(device, "compute_capability", ""))
    return float(text) if re.fullmatch(r"\d+\.\d+", text) else None


def lacks_triton(device: Any) -> bool:
    """Before Ampere, XLA leaves every matmul to cuBLAS, which fuses nothing into its operands."""
    capability = compute_capability(device)
    return capability is not None and capability < 8
