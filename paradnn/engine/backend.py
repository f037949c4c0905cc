"""Starting JAX, and saying what it found."""

import platform
import re
from importlib import metadata
from pathlib import Path

import jax

from paradnn.hardware import host
from paradnn.hardware.catalogue import chip_of_kind
from paradnn.protocol import Hello
from paradnn.store.records import Device

_LIBRARIES = re.compile(
    r"jax|jaxlib|flax|optax|libtpu(-nightly)?|jax-(cuda|rocm)\d*-plugin"
    r"|nvidia-(cudnn|cublas)(-cu\d+)?"
)
_ON_EVERY_BACKEND = ("jax", "jaxlib", "flax", "optax")
_REDUCED_PRECISIONS = (None, "default", "bfloat16", "tensorfloat32", "high", "fastest")


def greet() -> Hello:
    """Claim the device that the environment names, and describe it."""
    device = jax.devices()[0]
    return Hello(
        _describe(device),
        _software(device.platform),
        full_float32=jax.config.jax_default_matmul_precision not in _REDUCED_PRECISIONS,
    )


def _describe(device: jax.Device) -> Device:
    if device.platform == "cpu":
        return Device(
            backend="cpu",
            kind=host.cpu_model(),
            count=jax.device_count(),
            memory_bytes=host.Memory().total,
            cores=host.cores(),
            generation=host.cpu_generation() or None,
        )
    chip = chip_of_kind(device.device_kind)
    # On ROCm this attribute is a name such as `gfx942`.
    capability = str(getattr(device, "compute_capability", ""))
    return Device(
        backend=device.platform,
        kind=device.device_kind,
        count=jax.device_count(),
        devices_per_chip=chip.devices_per_chip if chip else 1,
        memory_bytes=(device.memory_stats() or {}).get("bytes_limit"),
        capability=float(capability) if re.fullmatch(r"\d+\.\d+", capability) else None,
    )


def _software(backend: str) -> dict[str, str]:
    versions = {"python": ".".join(platform.python_version_tuple()[:2])}
    if backend == "cpu":
        return versions | {name: metadata.version(name) for name in _ON_EVERY_BACKEND}
    for distribution in metadata.distributions():
        name = (distribution.name or "").lower().replace("_", "-")
        if _LIBRARIES.fullmatch(name):
            versions.setdefault(name, distribution.version)
    driver = Path("/proc/driver/nvidia/version")
    if driver.exists() and (found := re.search(r"\s(\d{3,}\.[\d.]+)\s", driver.read_text())):
        versions["driver"] = found[1]
    return dict(sorted(versions.items()))
