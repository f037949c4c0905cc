"""Readings of an NVIDIA GPU through NVML. Whatever a card or driver cannot give is None."""

import ctypes
import os
import uuid
from pathlib import Path
from typing import Any

import pynvml

# NVML's bits for a clock that is held down. Idling and the user's own settings are not among them.
THROTTLE_REASONS = {
    0x04: "power_cap",
    0x08: "hardware_slowdown",
    0x20: "thermal",
    0x40: "hardware_thermal",
    0x80: "power_brake",
}


def cuda_uuid(ordinal: int) -> str | None:
    """NVML ignores CUDA_VISIBLE_DEVICES and has its own order, so CUDA is asked for the UUID."""
    try:
        cuda = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None
    device, raw = ctypes.c_int(), ctypes.create_string_buffer(16)
    if cuda.cuInit(0) or cuda.cuDeviceGet(ctypes.byref(device), ordinal):
        return None
    return None if cuda.cuDeviceGetUuid(raw, device) else f"GPU-{uuid.UUID(bytes=raw.raw)}"


def _ask(function: str, *arguments: object) -> Any:
    try:
        return getattr(pynvml, function)(*arguments)
    except (pynvml.NVMLError, AttributeError):
        return None


def gpu_uuids() -> list[str]:
    """Every GPU that the driver shows, without creating a CUDA context."""
    _ask("nvmlInit")
    handles = (
        _ask("nvmlDeviceGetHandleByIndex", n) for n in range(_ask("nvmlDeviceGetCount") or 0)
    )
    return [found for handle in handles if (found := _ask("nvmlDeviceGetUUID", handle))]


def visible_uuids(visible: str | None) -> list[str]:
    """The GPUs that a value of CUDA_VISIBLE_DEVICES leaves, taking numbers in NVML's order."""
    every = gpu_uuids()
    if visible is None:
        return every
    names = [name.strip() for name in visible.split(",") if name.strip()]
    return [
        u for name in names for n, u in enumerate(every) if name == str(n) or u.startswith(name)
    ]


def is_mps_running() -> bool:
    """The control daemon of NVIDIA's Multi-Process Service keeps this socket while it runs."""
    return Path(os.getenv("CUDA_MPS_PIPE_DIRECTORY") or "/tmp/nvidia-mps", "control").exists()


def has_mig(visible: str | None) -> bool:
    """Whether a GPU that this value of CUDA_VISIBLE_DEVICES leaves is split into instances."""
    is_named = "MIG-" in (visible or "")
    return is_named or any(not Gpu(found).has_whole_card for found in visible_uuids(visible))


class Gpu:
    def __init__(self, gpu_uuid: str) -> None:
        _ask("nvmlInit")
        self._handle = _ask("nvmlDeviceGetHandleByUUID", gpu_uuid)
        # Power and energy are the whole card's, which a MIG slice shares with others.
        is_split = (self._get("MigMode") or [None])[0] == pynvml.NVML_DEVICE_MIG_ENABLE
        self.has_whole_card = not is_split and not gpu_uuid.startswith("MIG-")

    def _get(self, what: str, *arguments: object) -> Any:
        return self._handle and _ask(f"nvmlDeviceGet{what}", self._handle, *arguments)

    def readings(self) -> dict[str, float]:
        """In SI base units, but for the temperature."""
        busy = self._get("UtilizationRates")
        raw = {
            "gpu_utilization": (busy and busy.gpu, 0.01),
            "gpu_memory_utilization": (busy and busy.memory, 0.01),
            "power_watts": (self._get("PowerUsage") if self.has_whole_card else None, 1e-3),
            "clock_hertz": (self._get("ClockInfo", pynvml.NVML_CLOCK_SM), 1e6),
            "memory_clock_hertz": (self._get("ClockInfo", pynvml.NVML_CLOCK_MEM), 1e6),
            "temperature_celsius": (self._get("Temperature", pynvml.NVML_TEMPERATURE_GPU), 1),
        }
        return {name: value * unit for name, (value, unit) in raw.items() if value is not None}

    def joules(self) -> float | None:
        """The energy counter, which Volta and later have."""
        millijoules = self._get("TotalEnergyConsumption") if self.has_whole_card else None
        return None if millijoules is None else millijoules / 1000

    def throttle_reasons(self) -> list[str] | None:
        bits = self._get("CurrentClocksEventReasons")
        bits = self._get("CurrentClocksThrottleReasons") if bits is None else bits
        return None if bits is None else [n for bit, n in THROTTLE_REASONS.items() if bits & bit]

    def processes(self) -> int | None:
        """A count: inside a container the process ids are the host's, and match none of ours."""
        found = self._get("ComputeRunningProcesses")
        return None if found is None else len(found)

    def used_share(self) -> float | None:
        memory = self._get("MemoryInfo")
        return None if memory is None else float(memory.used / memory.total)
