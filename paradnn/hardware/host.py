"""The host's processor, memory and accelerators, as far as this process may use them."""

import hmac
import math
import os
import platform
import re
import secrets
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

from paradnn.number_formats import NUMBER_FORMATS

ROOT = Path("/")
# This much memory is left to the rest of the host, or a twentieth of it all if that is more.
LEAST_RESERVE_BYTES = 256 * 2**20
# With these in its environment, a process finds no accelerator, through JAX or through PyTorch.
NO_ACCELERATOR = {
    "CUDA_VISIBLE_DEVICES": "",
    "HIP_VISIBLE_DEVICES": "",
    "PJRT_DEVICE": "CPU",
    "JAX_PLATFORMS": "cpu",
}
_GOOGLE_PCI_VENDOR = "0x1ae0"
# From JAX's list, TPU v2 to 8. Google's virtual display, network card and disk have other ids.
_TPU_PCI_DEVICES = {
    *("0x0027", "0x0056", "0x005e", "0x0062", "0x0063"),
    *("0x006f", "0x0076", "0x007c", "0x0083"),
}


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="replace").strip()
    except OSError:
        return ""


def accelerator(root: Path = ROOT) -> str | None:
    """The JAX platform (`tpu`, `cuda`, `rocm`) of an accelerator that the machine shows."""
    for device in root.glob("sys/bus/pci/devices/*"):
        google = _read(device / "vendor") == _GOOGLE_PCI_VENDOR
        if google and _read(device / "device") in _TPU_PCI_DEVICES:
            return "tpu"
    if any((root / "dev" / name).exists() for name in ("nvidiactl", "nvidia0")):
        return "cuda"
    # WSL2 has this device for a GPU of any make, and mounts that make's libraries.
    libraries = [path.name for path in root.glob("usr/lib/wsl/lib/*")]
    if (root / "dev/dxg").exists() and (not libraries or "libcuda.so.1" in libraries):
        return "cuda"
    return "rocm" if (root / "dev/kfd").exists() else None


def _cpu_field(name: str) -> str:
    found = re.search(rf"^(?:{name})\s*:(.*)$", _read(ROOT / "proc/cpuinfo"), re.MULTILINE)
    return " ".join(found[1].split()) if found else ""


def cpu_model() -> str:
    if platform.system() == "Darwin":
        # Python calls every Apple chip "arm".
        command = ["/usr/sbin/sysctl", "-n", "machdep.cpu.brand_string"]
        with suppress(OSError, subprocess.CalledProcessError):
            return subprocess.check_output(command, text=True).strip()
    return _cpu_field("model name") or platform.processor() or platform.machine()


def cpu_generation() -> str:
    """Clouds give many processors one name, such as `AMD EPYC`; these numbers tell them apart."""
    fields = {name: _cpu_field(name) for name in ("cpu family", "model", "CPU part")}
    return ", ".join(f"{name} {value}" for name, value in fields.items() if value)


def cpu_formats() -> list[str]:
    """The narrow number formats that the processor has instructions for."""
    flags = set(_cpu_field("flags|Features").split())
    return [name for name, row in NUMBER_FORMATS.items() if flags.intersection(row.cpu_flags)]


def _cgroups(controller: str, root: Path) -> Iterator[Path]:
    """This process's control groups, version 1 or 2, and their ancestors, which bind it too."""
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            mount = root / "sys/fs/cgroup" / (controller if controllers else "")
            relative = Path(group.lstrip("/"))
            yield from (mount / folder for folder in (relative, *relative.parents))


def cores(root: Path = ROOT) -> int:
    """The cores that affinity and a container's quota leave to this process."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    limits = [count or 1]
    for group in _cgroups("cpu", root):
        quota = _read(group / "cpu.max").split() or [
            _read(group / "cpu.cfs_quota_us"),
            _read(group / "cpu.cfs_period_us"),
        ]
        if all(number.isdigit() for number in quota):
            limits.append(math.ceil(int(quota[0]) / int(quota[1])))
    return min(limits)


class Memory:
    """The host's memory, within a container's limit. `available` is cheap enough to poll."""

    def __init__(self, root: Path = ROOT) -> None:
        self.total = physical = int(psutil.virtual_memory().total)
        self._limits: list[tuple[Path, int]] = []
        for group in _cgroups("memory", root):
            limit = _read(group / "memory.max") or _read(group / "memory.limit_in_bytes")
            if limit.isdigit() and int(limit) < physical:
                self._limits.append((group, int(limit)))
                self.total = min(self.total, int(limit))
        self.reserve = max(LEAST_RESERVE_BYTES, self.total // 20)

    def spare(self) -> int:
        """What a step may take."""
        return max(self.available() - self.reserve, 0)

    def available(self) -> int:
        free = [int(psutil.virtual_memory().available)]
        for group, limit in self._limits:
            used = _read(group / "memory.current") or _read(group / "memory.usage_in_bytes")
            # The kernel drops cached files before it kills. Version 1 sums them up under `total_`.
            stat = dict(line.split() for line in _read(group / "memory.stat").splitlines())
            cached = sum(
                int(stat.get(f"total_{name}", stat.get(name, 0)))
                for name in ("inactive_file", "active_file")
            )
            free.append(limit - int(used or 0) + cached)
        return max(min(free), 0)


def machine_id() -> str | None:
    """A name for this machine that outlasts its software, or None if no key can be kept.

    It is a hash under a random key that never leaves the machine, so it reveals nothing.
    """
    try:
        state = os.getenv("XDG_STATE_HOME") or Path.home() / ".local/state"
        key = Path(state, "paradnn", "machine-key")
        if not key.exists():
            key.parent.mkdir(parents=True, exist_ok=True)
            key.write_text(secrets.token_hex())
        # A cluster's machines may share one home folder.
        names = f"{_read(ROOT / 'etc/machine-id')} {platform.node()}"
        return hmac.new(key.read_bytes(), names.encode(), "sha256").hexdigest()[:12]
    except (OSError, RuntimeError):
        return None


def largest_cache_bytes() -> int:
    """Of the processor, or 0 where the system does not say. Linux gives each in kibibytes."""
    sizes = Path("/sys/devices/system/cpu/cpu0/cache").glob("index*/size")
    return max((1024 * int(size.read_text().strip().rstrip("K")) for size in sizes), default=0)
