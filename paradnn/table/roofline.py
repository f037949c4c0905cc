"""A platform's roofs, and what they say of each variant's step."""

from collections.abc import Mapping
from typing import Any

from paradnn.costs.operations import Kind
from paradnn.costs.seconds import Speeds, largest_kind, step_parts
from paradnn.store.platforms import Platform, Run
from paradnn.store.records import Record
from paradnn.table import causes


class Roofs:
    """The ceilings of one run, and the peaks that the user gave for its whole platform."""

    def __init__(self, platform: Platform, run: Run) -> None:
        self._on_cpu = platform.header.device.backend == "cpu"
        self._ceilings, self._matmul_rates = run.headers[-1].ceilings, run.matmul_ceilings()
        self._user_peaks, self._bandwidth = platform.user_peaks(), platform.bandwidth_peak(run)
        self._platform, self._bandwidth_ceiling = platform, run.bandwidth_ceiling()
        self._profiled = [
            causes.Profiled(record, shares)
            for record in platform.records.values()
            if record.work and record.samples and (shares := platform.profile_of(record))
        ]

    def columns(self, record: Record, units: int) -> dict[str, float | str]:
        """Those that replace or add to what `record` holds, for `units` devices."""
        columns: dict[str, float | str] = {}
        dtype = str(record.axes.get("dtype"))
        arithmetic = record.arithmetic or dtype
        if self._bandwidth:
            columns["peak_bytes_per_second"] = self._bandwidth.value * units
        if self._bandwidth_ceiling:
            columns["ceiling_bytes_per_second"] = self._bandwidth_ceiling * units
        rate = self._matmul_rates.get(arithmetic) or self._matmul_rates.get(dtype)
        # An accelerator's float32 ceiling is that of its default, reduced precision.
        is_full_float32 = record.precision == "float32" and not self._on_cpu
        is_unmeasured = arithmetic in ("int8", "fp8") and arithmetic not in self._matmul_rates
        is_other = (is_full_float32 or is_unmeasured) and record.peak_source != "measured"
        if rate and not is_other:
            ceiling = rate * units
            if record.peak_source == "measured":
                ceiling = max(ceiling, record.peak_flops_per_second or 0)
                columns["peak_flops_per_second"] = ceiling
            columns["ceiling_flops_per_second"] = ceiling
        if peak := self._user_peaks.get(arithmetic):
            columns |= {"peak_flops_per_second": peak * units, "peak_source": "user"}
        return columns

    def speeds(self, record: Record, columns: Mapping[str, Any]) -> Speeds | None:
        """The measured ceilings among a row's `columns`, or else its peaks."""
        rate, bandwidth = (
            columns.get(f"ceiling_{work}_per_second") or columns.get(f"peak_{work}_per_second")
            for work in ("flops", "bytes")
        )
        if not (rate and bandwidth):
            return None
        if self._ceilings is None:
            return Speeds(rate, bandwidth)
        call = (record.call_seconds or self._ceilings.empty_step_seconds) / record.steps_per_call
        return Speeds(rate, bandwidth, call, self._ceilings.launch_seconds)

    def explain(self, record: Record, row: Mapping[str, Any]) -> dict[str, Any]:
        """The columns that say why a finished variant's step takes as long as it does."""
        columns: dict[str, Any] = {}
        if record.bytes is not None and (peak := row.get("peak_bytes_per_second")):
            columns["bandwidth_utilization"] = record.bytes / row["step_seconds"] / peak
        speeds, step = self.speeds(record, row), row["step_seconds"]
        found = None
        if speeds and record.flops is not None and record.bytes is not None:
            # Another tool's or an older record has only its totals.
            work = record.work or [(Kind.MATMUL, record.flops, record.bytes, 0)]
            parts = step_parts(work, speeds)
            columns |= {f"{name}_seconds": seconds for name, seconds in parts._asdict().items()}
            if largest := largest_kind(record.work, parts.bound(step)):
                columns["largest_kind"], columns["largest_kind_share"] = largest
            similar = [each for each in self._profiled if each.record.is_like(record)]
            if similar and record.work:
                found = causes.by_similar_profile(record, step, speeds, similar)
            else:
                found = causes.by_model(record, step, speeds, parts)
        if shares := self._platform.profile_of(record):
            found = causes.by_profile(causes.Profiled(record, shares), speeds)
        return columns | (found._asdict() if found else {})
