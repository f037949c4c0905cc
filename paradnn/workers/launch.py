"""The environment that a worker starts in, which decides its device."""

import json
import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from paradnn.error_text import tpu_holder
from paradnn.errors import InputError, RunError, suggest
from paradnn.hardware import host, nvml, software
from paradnn.hardware.catalogue import GPU_MEMORY_FRACTION

DEVICES = ("auto", "cpu", "gpu", "tpu")
_OTHER_NAMES = {"cuda": "gpu", "rocm": "gpu"}
# glibc unmaps large buffers after every step, and the next step pays for the page faults. The
# padding keeps each thread's heap mapped too. A single arena would, but slows compiling by a third.
KEEP_BUFFERS_MAPPED = {
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": str(2**34),
    "MALLOC_TOP_PAD_": str(2**26),
}
# Processes that share a GPU take less in all, since each has libraries and kernels of its own.
SHARED_MEMORY_SCALE = 0.85
ACCELERATORS = {"cuda": "an NVIDIA GPU", "rocm": "AMD graphics", "tpu": "a TPU"}
INSTALL = {"cuda": "jax[cuda12]", "rocm": "jax[rocm7-local]", "tpu": "jax[tpu]"}
# A GPU is busy if other processes hold more of its memory than this.
BUSY_SHARE = 0.1
REINSTALL = "Install versions of jax, jaxlib, flax and optax that belong together."
_HELD_REMEDY = (
    "If that is a notebook's kernel, restart the kernel and do not use JAX in it, or call "
    "paradnn.run() there, which then measures inside the kernel."
)


@dataclass(frozen=True)
class Launch:
    """How to start a worker."""

    # JAX's name for the platform to use, or None to let JAX choose.
    platform: str | None
    # JAX's name for the accelerator that the machine has.
    present: str | None
    variables: dict[str, str]
    notice: str | None = None

    def cannot_start(self, cause: str) -> RunError:
        """The error for a worker that failed to start, with what to try."""
        if self.platform in (None, "cpu"):
            return RunError(f"JAX cannot start: {cause}\n{REINSTALL}")
        name = "TPU" if self.platform == "tpu" else "GPU"
        if holder := tpu_holder(cause):
            remedy = f"Process {holder} holds the TPU. {_HELD_REMEDY}"
        elif self.present == self.platform:
            remedy = (
                f"This machine has a {name}. Check that {INSTALL[self.platform]} is installed and "
                "that no other process holds the device, or measure the CPU with --device cpu."
            )
        else:
            remedy = f"This machine shows no {name}. Measure the CPU with --device cpu."
        return RunError(f"JAX cannot use the {name}: {cause}\n{remedy}")


def plan_launch(device: str, inherited: Mapping[str, str] | None = None) -> Launch:
    """Name JAX's platform explicitly, so that JAX itself never falls back to the CPU in silence."""
    device = _OTHER_NAMES.get(device.lower(), device)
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
            variables.setdefault("XLA_CLIENT_MEM_FRACTION", str(GPU_MEMORY_FRACTION))
    elif platform != "tpu":
        variables = KEEP_BUFFERS_MAPPED | variables
    if present != "tpu":
        # Without it libtpu asks a cloud metadata server.
        variables["TPU_SKIP_MDS_QUERY"] = "1"
    variables |= {"JAX_ENABLE_X64": "0", "JAX_ENABLE_COMPILATION_CACHE": "0"}
    # The worker must be this paradnn, even one that runs from a checkout without installing.
    root = str(Path(__file__).resolve().parents[2])
    variables["PARADNN_PATH"] = json.dumps(
        [root, *(p for p in sys.path[1:] if Path(p).is_absolute())]
    )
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
    elif present and not software.has_plugin(present) and not software.in_notebook():
        return "cpu", (
            f"This machine has {ACCELERATORS[present]}, but JAX's plug-in for it is not installed: "
            f"measuring the CPU. If JAX supports it, install '{INSTALL[present]}'."
        )
    else:
        return present, None
    notice = f"This machine has an accelerator, but {hidden_by} hides it: measuring the CPU."
    return "cpu", notice if present else None


def require_compatible_libraries() -> None:
    """Refuse a flax that would fail on every variant, and say how to fix it."""
    # A mismatched GPU plug-in does no harm to a CPU, and JAX itself reports it on a GPU.
    versions = {n: v for n, v in software.installed().items() if not n.endswith("-plugin")}
    if clashes := software.clashes(versions):
        raise RunError(str(clashes[0]))


def on_free_gpus(launch: Launch, needed: int | None) -> Launch:
    """`launch` with the busy GPUs hidden. It must leave `needed`, or for None, all of them.

    A user who has set our share of the memory is sharing on purpose.
    """
    if launch.platform != "cuda" or any(n.endswith("CLIENT_MEM_FRACTION") for n in os.environ):
        return launch
    visible = nvml.visible_uuids(launch.variables.get("CUDA_VISIBLE_DEVICES"))
    shares = {uuid: nvml.Gpu(uuid).used_share() or 0 for uuid in visible}
    free = [uuid for uuid, share in shares.items() if share <= BUSY_SHARE]
    if len(free) == len(visible):
        return launch
    if needed is None or len(free) < needed:
        share = max(shares.values())
        raise RunError(
            f"Another process holds {share:.0%} of a GPU's memory, which leaves {len(free)} of "
            f"{len(visible)} free. {_HELD_REMEDY} To share the GPU on purpose, set "
            f"XLA_CLIENT_MEM_FRACTION={max(0.9 - share, 0.05):.2f}."
        )
    return replace(
        launch,
        variables=launch.variables | {"CUDA_VISIBLE_DEVICES": ",".join(free)},
        notice=f"Using {len(free)} of {len(visible)} GPUs, since other processes hold the rest.",
    )


def with_memory_share(launch: Launch, processes: int) -> Launch:
    """`launch` for one of several processes that divide a GPU's memory."""
    fractions = {
        name: f"{float(value) * (SHARED_MEMORY_SCALE if processes > 1 else 1) / processes:.4f}"
        for name, value in launch.variables.items()
        if name.endswith("CLIENT_MEM_FRACTION") and launch.platform in ("cuda", "rocm")
    }
    return replace(launch, variables=launch.variables | fractions)


def own_cores(slot: int, count: int) -> dict[str, str]:
    """The variable that pins one of `count` workers to its equal share of this process's cores."""
    cores = sorted(os.sched_getaffinity(0))
    share = len(cores) // count
    return {"PARADNN_CORES": " ".join(map(str, cores[slot * share : (slot + 1) * share]))}


def plan_compiler() -> Launch:
    """A worker that loads an accelerator's plug-in only to compile, and so needs no such device."""
    launch = plan_launch("cpu")
    if launch.present != "tpu":
        launch.variables.update(
            TPU_WORKER_HOSTNAMES="localhost", TPU_ACCELERATOR_TYPE="v5litepod-4"
        )
    return launch
