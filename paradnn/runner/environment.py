"""The environment that a worker starts in, which decides its device."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from paradnn.errors import InputError, RunError, suggest
from paradnn.hardware import host
from paradnn.protocol import without_folders

DEVICES = ("auto", "cpu", "gpu", "tpu")
# The variables that are stored with results: they affect speed, and hold no secrets.
SETTINGS = (
    "XLA_FLAGS",
    "LIBTPU_INIT_ARGS",
    "XLA_CLIENT_MEM_FRACTION",
    "XLA_PYTHON_CLIENT_MEM_FRACTION",
    "XLA_PYTHON_CLIENT_PREALLOCATE",
    "XLA_PYTHON_CLIENT_ALLOCATOR",
    "JAX_DEFAULT_MATMUL_PRECISION",
    "JAX_CPU_ENABLE_ASYNC_DISPATCH",
    "JAX_DEBUG_NANS",
    "NVIDIA_TF32_OVERRIDE",
    "MALLOC_MMAP_MAX_",
    "MALLOC_TRIM_THRESHOLD_",
    "MALLOC_ARENA_MAX",
)
# glibc unmaps large buffers after every step, and the next step pays for the page faults.
KEEP_BUFFERS_MAPPED = {
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": str(2**34),
    "MALLOC_ARENA_MAX": "1",
}
# JAX takes 75% by default. The rest here is for cuDNN, cuBLAS and the compiled kernels.
GPU_MEMORY_FRACTION = "0.9"
_INSTALL = {"cuda": "jax[cuda12]", "rocm": "jax[rocm]", "tpu": "jax[tpu]"}


@dataclass(frozen=True)
class Launch:
    """How to start a worker. `platform` is JAX's name, or None to let JAX choose."""

    platform: str | None
    present: str | None
    variables: dict[str, str]
    notice: str | None = None

    @property
    def settings(self) -> dict[str, str]:
        return {
            name: without_folders(self.variables[name])
            for name in SETTINGS
            if self.variables.get(name)
        }

    def cannot_start(self, cause: str) -> RunError:
        """The error for a worker that failed to start, with what to try."""
        if self.platform in (None, "cpu"):
            return RunError(f"JAX cannot start: {cause}")
        name = "TPU" if self.platform == "tpu" else "GPU"
        if self.present == self.platform:
            remedy = (
                f"This machine has a {name}. Check that {_INSTALL[self.platform]} is installed and "
                "that no other process holds the device, or measure the CPU with --device cpu."
            )
        else:
            remedy = f"This machine shows no {name}. Measure the CPU with --device cpu."
        return RunError(f"JAX cannot use the {name}: {cause}\n{remedy}")


def plan_launch(device: str, inherited: Mapping[str, str] | None = None) -> Launch:
    """Name JAX's platform outright, so that it fails with the cause and never falls back."""
    if device.lower() not in DEVICES:
        raise InputError(f"--device: unknown device {device!r}. {suggest(device, DEVICES)}")
    variables = dict(os.environ if inherited is None else inherited)
    present = host.accelerator()
    platform, notice = _choose(device.lower(), present, variables)

    variables.pop("JAX_PLATFORM_NAME", None)
    variables["JAX_PLATFORMS"] = platform or ""
    if platform in ("cuda", "rocm"):
        # JAX rejects the two names together.
        if "XLA_PYTHON_CLIENT_MEM_FRACTION" not in variables:
            variables.setdefault("XLA_CLIENT_MEM_FRACTION", GPU_MEMORY_FRACTION)
    elif platform != "tpu":
        variables = KEEP_BUFFERS_MAPPED | variables
    if present != "tpu":
        # Without it libtpu asks a cloud metadata server.
        variables["TPU_SKIP_MDS_QUERY"] = "1"
    variables |= {"JAX_ENABLE_X64": "0", "JAX_ENABLE_COMPILATION_CACHE": "0"}
    # The worker must be this paradnn, even one that runs from a checkout without installing.
    variables["PARADNN_ROOT"] = str(Path(__file__).resolve().parents[2])
    return Launch(platform, present, variables, notice)


def _choose(
    device: str, present: str | None, variables: Mapping[str, str]
) -> tuple[str | None, str | None]:
    if device == "gpu":
        return "rocm" if present == "rocm" else "cuda", None
    if device != "auto":
        return device, None
    if variables.get("JAX_PLATFORMS", "").lower() == "cpu":
        hidden_by = "JAX_PLATFORMS"
    elif present == "cuda" and variables.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        hidden_by = "CUDA_VISIBLE_DEVICES"
    else:
        return present, None
    notice = f"This machine has an accelerator, but {hidden_by} hides it: measuring the CPU."
    return "cpu", notice if present else None
