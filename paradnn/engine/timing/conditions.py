"""The conditions of a measurement: memory, energy, clocks, and who else used the machine.

Readings are taken between blocks of steps, never inside one, so they add nothing to a sample.
"""

import math
import os
import time
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache
from statistics import fmean, pstdev
from typing import Any

import psutil

from paradnn.hardware import nvml, telemetry
from paradnn.stats import summarise_series
from paradnn.store.records import Conditions

# From Ampere on, NVML's power is a mean over the last second, so at first it shows what ran before.
POWER_SETTLING_SECONDS = 1.0
# The energy counter moves every 20 to 100 ms, so a shorter window would be mostly rounding.
ENERGY_WINDOW_SECONDS = 1.5
# How long a GPU is sampled, to leave room for both.
ENERGY_SAMPLING_SECONDS = 3.0
# Energy is given only if the counter and the power readings agree this well.
POWER_TOLERANCE = 0.1
# The kernel counts processor time in hundredths of a second.
LOAD_WINDOW_SECONDS = 0.4
_SUMMED = ("power_watts",)


@cache
def _gpu(ordinal: int) -> nvml.Gpu | None:
    uuid = nvml.cuda_uuid(ordinal)
    return nvml.Gpu(uuid) if uuid else None


def gpus_of(devices: Sequence[Any]) -> list[nvml.Gpu]:
    found = [_gpu(d.local_hardware_id) if d.platform == "gpu" else None for d in devices]
    return [gpu for gpu in found if gpu] if all(found) else []


def _others_cpu_seconds() -> tuple[float, int]:
    """The time that our cores have given to other processes or machines, and their count."""
    per_core = psutil.cpu_times(percpu=True)
    allowed = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(len(per_core))
    ours = [times for number, times in enumerate(per_core) if number in allowed] or per_core
    busy = sum(t.user + t.nice + t.system + getattr(t, "steal", 0) for t in ours)
    return busy - time.process_time(), len(ours)


def _summary(name: str, values: list[float]) -> dict[str, float]:
    """The process's series are many, so they keep only what `identify` learns from."""
    if name in telemetry.SERIES:
        found = {"count": len(values), "mean": fmean(values), "deviation": pstdev(values)}
    else:
        found = summarise_series(values)
    return {key: float(f"{value:.5g}") for key, value in found.items()}


class Sampler:
    """Make it just before the first step, and call it after each block.

    `whole` says that `devices` are all that the variant uses.
    """

    def __init__(
        self,
        devices: Sequence[Any],
        gpus: Sequence[nvml.Gpu],
        whole: bool = True,
        clock: Callable[[], float] = time.perf_counter,
    ) -> None:
        self._devices, self._gpus, self._whole, self._clock = devices, gpus, whole, clock
        self._series: dict[str, list[float]] = {}
        self._process: telemetry.ProcessReader | None = None
        self._throttled: Counter[str] | None = None
        self._readings, self._due = 0, 0.0
        self._settled = clock() + POWER_SETTLING_SECONDS
        # The time and the counter's value at the start of each window.
        self._first_load: tuple[float, float] | None = None
        self._first_energy: tuple[float, float | None] | None = None

    def _joules(self) -> float | None:
        joules = [gpu.joules() for gpu in self._gpus]
        return sum(filter(None, joules)) if self._whole and all(joules) else None

    def __call__(self) -> None:
        if self._first_load is None:
            self._first_load = self._clock(), _others_cpu_seconds()[0]
        if self._first_energy is None and self._clock() >= self._settled:
            self._first_energy = self._clock(), self._joules()
        if self._clock() < self._due:
            return
        self._readings += 1
        each = [gpu.readings() for gpu in self._gpus]
        values = {
            name: sum(found[name] for found in each) / (1 if name in _SUMMED else len(each))
            for name in (each[0] if each else ())
            if all(name in found for found in each)
        }
        if self._first_energy is None:
            values.pop("power_watts", None)
        if (memory := self._memory()) is not None:
            values["memory_bytes"] = memory
        if self._process:
            values |= self._process.readings()
        elif telemetry.is_supported():
            self._process = telemetry.ProcessReader(os.getpid(), with_children=False)
        for name, value in values.items():
            self._series.setdefault(name, []).append(value)
        reasons = [found for gpu in self._gpus if (found := gpu.throttle_reasons()) is not None]
        if reasons:
            self._throttled = self._throttled or Counter()
            self._throttled.update({reason for found in reasons for reason in found})
        self._due = self._clock() + telemetry.EVERY_SECONDS

    def _memory(self) -> float | None:
        if self._devices[0].platform == "cpu":
            return float(psutil.Process().memory_info().rss)
        used = [(device.memory_stats() or {}).get("bytes_in_use") for device in self._devices]
        return None if None in used else float(max(filter(None, used), default=0))

    def _mean_watts(self) -> float | None:
        start, first = self._first_energy or (0, None)
        last, window = self._joules(), self._clock() - start
        readings = self._series.get("power_watts")
        if not (first and last and readings) or window < ENERGY_WINDOW_SECONDS:
            return None
        watts = (last - first) / window
        return watts if math.isclose(watts, fmean(readings), rel_tol=POWER_TOLERANCE) else None

    def _others_share(self) -> float | None:
        if self._first_load is None:
            return None
        (start, before), (seconds, cores) = self._first_load, _others_cpu_seconds()
        if (window := self._clock() - start) < LOAD_WINDOW_SECONDS:
            return None
        return round(min(max(seconds - before, 0) / (window * cores), 1), 3)

    def finish(self) -> Conditions:
        watts, busy = self._mean_watts(), self._others_share()
        counts = [count for gpu in self._gpus if (count := gpu.processes()) is not None]
        return Conditions(
            series={name: _summary(name, values) for name, values in self._series.items()},
            mean_watts=watts,
            throttled=None
            if self._throttled is None
            else {reason: round(n / self._readings, 3) for reason, n in self._throttled.items()},
            other_gpu_processes=max(max(counts) - 1, 0) if counts else None,
            other_cpu_share=busy,
        )
