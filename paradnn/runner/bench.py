"""A device made ready to measure on: its header, its arithmetic and its peaks."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

from paradnn.errors import RunError
from paradnn.hardware.arithmetic import Arithmetic, arithmetic_of
from paradnn.hardware.catalogue import UserPeaks, bandwidth_peak, chip_of_kind, compute_peak
from paradnn.protocol import Failure, Hello
from paradnn.runner.agent import Agent
from paradnn.spec.axes import DTYPES
from paradnn.spec.closed_forms import closed_form
from paradnn.spec.variant import Variant
from paradnn.store.records import TIMING_METHOD, Ceilings, Header, Record, Status, now
from paradnn.units import counted

# A CPU may have a 16-bit unit that XLA does not use. It counts only if it shows this much gain.
NATIVE_GAIN = 1.2
CEILING_SECONDS = 0.5
CEILINGS_TIMEOUT = 600


def describe_worker(
    worker: Agent, name: str | None, sweep: str | None, settings: Mapping[str, str] | None = None
) -> Header:
    """The header of a new results file, as far as it is known without measuring."""
    hello = worker.start()
    device, chip = hello.device, chip_of_kind(hello.device.kind)
    default_name = chip.name if chip else str(device.kind)
    if device.cores:
        default_name += f" ({counted(device.cores, 'core')})"
    return Header(
        platform=name or default_name,
        timing_method=TIMING_METHOD,
        sweep=sweep,
        device=device,
        software=hello.software,
        settings=hello.settings | dict(settings or {}),
        host=hello.host,
    )


def measure_ceilings(worker: Agent, seconds: float = CEILING_SECONDS) -> Ceilings:
    try:
        ceilings: Ceilings = worker.call("ceilings", seconds, seconds=CEILINGS_TIMEOUT)
    except Failure as failure:
        raise RunError(
            f"The device failed a plain matrix product: {failure}\n"
            "Check that no other process holds it or its memory."
        ) from None
    return ceilings


@dataclass(frozen=True)
class Bench:
    """Turns what a worker measures into records."""

    described: Header
    hello: Hello
    ceilings: Ceilings
    user_peaks: UserPeaks

    @classmethod
    def of(cls, worker: Agent, name: str | None = None, peaks: UserPeaks | None = None) -> "Bench":
        """A bench that continues no earlier run."""
        header = describe_worker(worker, name, None)
        return cls(header, worker.start(), measure_ceilings(worker), peaks or UserPeaks())

    @cached_property
    def header(self) -> Header:
        chip = chip_of_kind(self.hello.device.kind)
        peak = bandwidth_peak(chip, self.user_peaks, self.ceilings.bytes_per_second)
        assert peak is not None
        return self.described.having(
            ceilings=self.ceilings, peak_bytes_per_second=peak.value, peak_bytes_source=peak.source
        )

    @cached_property
    def arithmetics(self) -> dict[str, Arithmetic]:
        """By dtype."""
        device, rates = self.hello.device, self.ceilings.matmul_flops_per_second
        native = [
            dtype
            for dtype in DTYPES[1:]
            if dtype in self.hello.cpu_units and rates[dtype] > NATIVE_GAIN * rates["float32"]
        ]
        full = self.hello.full_float32 or (
            device.backend == "gpu" and self.described.settings.get("NVIDIA_TF32_OVERRIDE") == "0"
        )
        return {
            dtype: arithmetic_of(dtype, str(device.backend), device.capability, full, native)
            for dtype in DTYPES
        }

    def resolve(self, variant: Variant) -> Variant:
        """`variant` with `auto` and `all` replaced by what they mean on this device."""
        if variant["dtype"] == "auto":
            native = (dtype for dtype in DTYPES[1:] if not self.arithmetics[dtype].emulated)
            chooses = variant.plugin is None or variant.plugin.takes_dtype
            variant = variant.having(dtype=next(native, "float32") if chooses else "float32")
        if variant["devices"] == "all":
            variant = variant.having(devices=self.hello.device.count)
        return variant

    def ceiling(self, dtype: str) -> float:
        """The best measured rate of the arithmetic that `dtype` runs in."""
        return max(
            rate
            for other, rate in self.ceilings.matmul_flops_per_second.items()
            if self.arithmetics[other].name == self.arithmetics[dtype].name
        )

    def units(self, variant: Variant) -> int:
        """How many times a device's peak the variant has. Virtual CPU devices share their cores."""
        return 1 if self.hello.device.backend == "cpu" else int(variant["devices"])

    def record(self, variant: Variant, status: Status, **fields: Any) -> Record:
        arithmetic = self.arithmetics[variant["dtype"]]
        chip = chip_of_kind(self.hello.device.kind)
        peak = compute_peak(chip, arithmetic.name, self.user_peaks, self.ceiling(variant["dtype"]))
        assert peak is not None
        return Record.of(
            variant,
            status,
            finished=now(),
            source_digest=variant.plugin and variant.plugin.digest,
            arithmetic=arithmetic.name,
            emulated=arithmetic.emulated,
            peak_flops_per_second=peak.value * self.units(variant),
            peak_source=peak.source,
            # A traced count, where the worker got that far, replaces the closed form.
            **(asdict(closed_form(variant)) | fields),
        )
