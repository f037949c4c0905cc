"""What is measured of a device before any variant: its ceilings, arithmetic and peaks."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from statistics import geometric_mean
from typing import Any, Self

from paradnn.costs.seconds import Speeds
from paradnn.costs.tuning import ProbedKind
from paradnn.errors import RunError
from paradnn.hardware.arithmetic import Arithmetic, arithmetic_of
from paradnn.hardware.catalogue import Peak, UserPeaks, bandwidth_peak, chip_of_kind, compute_peak
from paradnn.number_formats import DTYPES, HALF_DTYPES, NUMBER_FORMATS, matmul_format
from paradnn.protocol import Failure, Hello, Job, MeasureCeilings
from paradnn.runner.tuning import Case, cases_of, tune
from paradnn.spec.variant import Variant
from paradnn.store.records import TIMING_METHOD, Ceilings, Device, Header
from paradnn.textfile import encodable
from paradnn.units import counted
from paradnn.workers.base import Worker

# A CPU may have a 16-bit unit that XLA does not use. It counts only if it shows this much gain.
NATIVE_GAIN = 1.2
# Its casts can cost more than the unit saves, so `auto` needs this mean gain on these probes.
STEP_GAIN = 1.1
DECIDE_AUTO = {
    (kind, True) for kind in (ProbedKind.MATMUL, ProbedKind.SMALL_MATMUL, ProbedKind.CONVOLUTION)
}
CEILING_SECONDS = 0.5
CEILINGS_TIMEOUT = 600


def plain_name(device: Device) -> str:
    chip = chip_of_kind(device.kind)
    name = chip.name if chip else str(device.kind)
    return f"{name} ({counted(device.cores, 'core')})" if device.cores else name


def default_name(device: Device) -> str:
    """Clouds leave the model number out of a processor's name, so it gets its generation."""
    has_model_number = re.search(r"\b\d\w{2,}|\bM\d", str(device.kind).partition("@")[0])
    if has_model_number or not (device.generation and device.cores):
        return plain_name(device)
    generation = device.generation.removeprefix("cpu ").replace(",", "")
    return f"{device.kind} ({generation}, {counted(device.cores, 'core')})"


def describe_worker(
    worker: Worker,
    name: str | None = None,
    sweep: str | None = None,
    settings: Mapping[str, str] | None = None,
) -> Header:
    """The header of a new results file, as far as it is known without measuring."""
    hello = worker.start()
    device = hello.device
    return Header(
        platform=name or default_name(device),
        timing_method=TIMING_METHOD,
        sweep=sweep and encodable(sweep),
        device=device,
        software=hello.software,
        settings=hello.settings | dict(settings or {}),
        host=hello.host,
    )


def formats_of(variants: Iterable[Variant]) -> tuple[str, ...]:
    """Those that need a ceiling. An 8-bit format gets one only if it is asked for."""
    narrow = {matmul_format(variant["quantization"]) for variant in variants}
    return (*DTYPES, *sorted(filter(None, narrow)))


def device_counts_of(variants: Iterable[Variant], device: Device) -> tuple[int, ...]:
    """The numbers of devices above one that will be called together, the noise variant's too."""
    present = device.count or 1
    counts = {device.hosts, *(v.resolved("auto", present)["devices"] for v in variants)}
    return tuple(n for n in sorted(counts) if 1 < n <= present and n % device.hosts == 0)


def measure_ceilings(
    worker: Worker, seconds: float, formats: tuple[str, ...], device_counts: tuple[int, ...]
) -> Ceilings:
    try:
        return worker.call(MeasureCeilings(seconds, formats, device_counts), CEILINGS_TIMEOUT)
    except Failure as failure:
        raise RunError(
            f"The device failed a plain matmul: {failure}\n"
            "Check that no other process holds it or its memory."
        ) from None


def _cpu_units(hello: Hello, ceilings: Ceilings) -> list[str]:
    """The narrow formats that a CPU multiplies in units of their own."""
    if hello.device.backend != "cpu":
        return []
    rates = ceilings.matmul_flops_per_second
    least = NATIVE_GAIN * rates["float32"]
    return [name for name in hello.cpu_formats if rates.get(name, 0) > least]


@dataclass(frozen=True)
class Calibration:
    # What `describe_worker` gave. `header` adds the ceilings and the peaks.
    description: Header
    hello: Hello
    ceilings: Ceilings
    user_peaks: UserPeaks = field(default_factory=UserPeaks)

    @classmethod
    def measure(
        cls,
        worker: Worker,
        name: str | None = None,
        seconds: float = CEILING_SECONDS,
        variants: Sequence[Variant] = (),
        settings: Mapping[str, str] | None = None,
    ) -> Self:
        """With all that `variants` need of it."""
        description = describe_worker(worker, name, settings=settings)
        formats, counts = formats_of(variants), device_counts_of(variants, description.device)
        ceilings = measure_ceilings(worker, seconds, formats, counts)
        return cls(description, worker.start(), ceilings).tuned(worker, variants)

    def tuned(self, worker: Worker, variants: Sequence[Variant]) -> Self:
        """With the choices that `variants` need, beside those that it has."""
        backend, found = str(self.device.backend), self
        cases = cases_of(variants, backend)
        if backend == "cpu" and self._native_halves:
            found = found._with_choices(worker, DECIDE_AUTO, self._native_halves)
        dtypes = {found.resolve(variant)["dtype"] for variant in variants}
        return found._with_choices(worker, cases, dtypes)

    def _with_choices(self, worker: Worker, cases: set[Case], dtypes: Collection[str]) -> Self:
        choices = tune(worker, self.description, cases, dtypes)
        return replace(self, description=self.description.having(tuning=choices))

    @property
    def device(self) -> Device:
        return self.description.device

    @cached_property
    def header(self) -> Header:
        chip = chip_of_kind(self.device.kind)
        bandwidth = bandwidth_peak(chip, self.user_peaks, self.ceilings.bytes_per_second)
        assert bandwidth is not None
        return self.description.having(
            ceilings=self.ceilings,
            peak_bytes_per_second=bandwidth.value,
            peak_bytes_source=bandwidth.source,
            user_peak_flops_per_second=self.user_peaks.per_device(chip),
        )

    @cached_property
    def arithmetics(self) -> dict[str, Arithmetic]:
        """By number format."""
        device = self.device
        chip = chip_of_kind(device.kind)
        native = list(chip.tflops) if chip else []
        if device.backend == "cpu":
            native = _cpu_units(self.hello, self.ceilings)
        full_float32 = self.hello.full_float32 or self._is_tf32_off
        return {
            dtype: arithmetic_of(
                dtype, str(device.backend), device.capability, full_float32, native
            )
            for dtype in NUMBER_FORMATS
            if dtype != "tf32"
        }

    def arithmetic(self, dtype: str, precision: str | None = None) -> Arithmetic:
        """`precision` is the number format that the matmuls ask for."""
        if precision is None:
            return self.arithmetics[dtype]
        if precision not in ("float32", "tf32"):
            return self.arithmetics[precision]
        is_full = precision == "float32" or self._is_tf32_off
        return arithmetic_of(dtype, str(self.device.backend), self.device.capability, is_full)

    @property
    def _is_tf32_off(self) -> bool:
        return (
            self.device.backend == "gpu"
            and self.description.settings.get("NVIDIA_TF32_OVERRIDE") == "0"
        )

    @property
    def _native_halves(self) -> list[str]:
        return [dtype for dtype in HALF_DTYPES if not self.arithmetics[dtype].emulated]

    @cached_property
    def auto_dtype(self) -> str:
        """The first 16-bit type that the device has units for. A CPU's must gain on the probes."""
        for dtype in self._native_halves:
            gains = [
                choice.over_float32 or 1
                for choice in self.description.tuning
                if choice.dtype == dtype and (choice.kind, choice.training) in DECIDE_AUTO
            ]
            if self.device.backend != "cpu" or geometric_mean(gains or [1]) > STEP_GAIN:
                return dtype
        return "float32"

    def resolve(self, variant: Variant) -> Variant:
        """`variant` with `auto` and `all` replaced by what they mean on this device."""
        return variant.resolved(self.auto_dtype, self.device.count or 1)

    def job(self, variant: Variant, **fields: Any) -> Job:
        """A `Job` for a resolved variant, computed in the way that won on this platform."""
        case = variant["mode"] == "train", variant["dtype"]
        own = (each for each in self.description.tuning if (each.training, each.dtype) == case)
        return Job(
            variant,
            formulations="formulations" not in self.description.settings,
            winners={choice.kind: choice.winner for choice in own},
            **fields,
        )

    def ceiling(self, dtype: str) -> float:
        """The best measured rate of the arithmetic that a format runs in, or else of any."""
        own = self._measured_rate(self.arithmetics[dtype].name)
        return own or max(self.ceilings.matmul_flops_per_second.values())

    def _measured_rate(self, arithmetic: str) -> float | None:
        rates = self.ceilings.matmul_flops_per_second.items()
        alike = (rate for name, rate in rates if self.arithmetics[name].name == arithmetic)
        return max(alike, default=None)

    def ceiling_of(self, variant: Variant) -> float:
        """That of its dtype, or of its quantized matmuls if those can be faster."""
        narrow = matmul_format(variant["quantization"])
        return max(self.ceiling(variant["dtype"]), self.ceiling(narrow) if narrow else 0)

    def speeds(self, variant: Variant) -> Speeds:
        units, ceilings = self.device.units(variant["devices"]), self.ceilings
        rate, bandwidth = self.ceiling_of(variant) * units, ceilings.bytes_per_second * units
        call = ceilings.shared_calls.get(variant["devices"], ceilings)
        return Speeds(
            rate, bandwidth, call.empty_step_seconds, ceilings.launch_seconds, call.array_seconds
        )

    def peak(self, dtype: str, precision: str | None = None) -> Peak | None:
        """The catalogue's FLOP/s for one device, or else the ceiling, if that was measured."""
        arithmetic = self.arithmetic(dtype, precision).name
        if listed := compute_peak(chip_of_kind(self.device.kind), arithmetic, UserPeaks()):
            return listed
        rate = self._measured_rate(arithmetic)
        return Peak(rate, "measured") if rate else None
