"""What this machine has, what JAX makes of it, and what is wrong."""

import platform
from collections.abc import Iterator
from typing import NamedTuple

from paradnn.errors import RunError
from paradnn.hardware import host, nvml, stack
from paradnn.hardware.catalogue import UserPeaks, chip_of_kind, compute_peak
from paradnn.protocol import Failure, brief
from paradnn.runner import inline
from paradnn.runner.bench import Bench, describe_worker, measure_ceilings
from paradnn.runner.check import SMALL
from paradnn.runner.environment import REINSTALL, Launch, plan_launch
from paradnn.runner.progress import Display
from paradnn.runner.run import open_worker
from paradnn.units import counted, si
from paradnn.version import __version__

CEILING_SECONDS = 0.1
STEP_SECONDS = 120
_KEEPS = {
    "Colab": "Only Drive outlives this runtime: add --mirror /content/drive/MyDrive/paradnn.",
    "Kaggle": "Only /kaggle/working outlives this runtime: put --out or --mirror there.",
}


class Finding(NamedTuple):
    topic: str
    text: str


def examine(device: str) -> Iterator[Finding]:
    launch, site, versions = plan_launch(device), stack.site(), stack.installed()
    system = f"Python {platform.python_version()} on {platform.system()} {platform.machine()}"
    yield Finding("Environment", f"paradnn {__version__}, {system}" + (f", {site}" if site else ""))
    if site:
        yield Finding("Advice", _KEEPS[site])
    yield Finding("Libraries", ", ".join(f"{name} {version}" for name, version in versions.items()))
    memory = si(host.Memory().total, "B")
    yield Finding("Host", f"{host.cpu_model()}, {counted(host.cores(), 'core')}, {memory}")
    gpus = counted(len(nvml.gpu_uuids()), "NVIDIA GPU")
    present = {None: "none", "cuda": gpus, "rocm": "an AMD GPU", "tpu": "a TPU"}[launch.present]
    yield Finding("Accelerator", present)
    if launch.notice:
        yield Finding("Advice", launch.notice)
    if inline.holds_device(launch):
        yield Finding("Advice", f"This process holds the device. {inline.WARNING}")
    clashes = stack.clashes(versions)
    yield from (Finding("Problem", str(clash)) for clash in clashes)
    if not clashes:
        try:
            yield from _try_device(launch)
        except RunError as error:
            yield Finding("Problem", " ".join(str(error).split()))


def _try_device(launch: Launch) -> Iterator[Finding]:
    with open_worker(launch, Display(quiet=True)) as worker:
        header = describe_worker(worker, None, None)
        device = header.device
        memory = f", {si(device.memory_bytes, 'B')} usable" if device.memory_bytes else ""
        yield Finding("JAX uses", f"{device.count} × {device.kind} ({device.backend}){memory}")
        bench = Bench(
            header, worker.start(), measure_ceilings(worker, CEILING_SECONDS), UserPeaks()
        )
        variant = bench.resolve(SMALL[0])
        for dtype, arithmetic in bench.arithmetics.items():
            peak = compute_peak(
                chip_of_kind(device.kind), arithmetic.name, UserPeaks(), bench.ceiling(dtype)
            )
            assert peak is not None
            runs = f"{'emulated in' if arithmetic.emulated else 'runs as'} {arithmetic.name}"
            chosen = " (auto)" if dtype == variant["dtype"] else ""
            yield Finding(
                "Peak", f"{dtype}{chosen} {runs}: {si(peak.value, 'FLOP/s')} ({peak.source})"
            )
        if device.backend != "cpu" and not chip_of_kind(device.kind):
            yield Finding(
                "Advice", "This chip is not in the catalogue. Give its peak with --peak-tflops."
            )
        try:
            worker.call("losses", variant, 1, 0.0, seconds=STEP_SECONDS)
        except Failure as failure:
            yield Finding("Problem", f"A small model fails: {brief(failure.detail)} {REINSTALL}")
