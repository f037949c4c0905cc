"""The named warnings that a measurement may carry."""

from enum import StrEnum, auto

import pandas as pd

from paradnn import stats
from paradnn.costs.attention import KERNELS
from paradnn.costs.operations import Kind
from paradnn.costs.seconds import HOST_BOUND_CALLS, UNEXPLAINED
from paradnn.store.records import Choice, Header, Record

NOISY_SPREAD = 0.05
DRIFT = 0.05
OUTLIER_SHARE = 0.25
THROTTLED_SHARE = 0.25
# Others' share of the cores, by whether the CPU is what is timed. An accelerator needs few.
SHARED_CORES = {True: 0.1, False: 0.6}
# For a record that lacks the cost of its call: on an H200, a small model's took four empty steps.
EMPTY_STEPS_PER_CALL = 4


class WarningName(StrEnum):
    FAILED_ROUND = auto()
    NOISY = auto()
    DRIFTING = auto()
    FEW_SAMPLES = auto()
    OUTLIERS = auto()
    NON_FINITE = auto()
    OVER_PEAK = auto()
    THROTTLED = auto()
    SHARED_GPU = auto()
    SHARED_CORES = auto()
    HOST_BOUND = auto()
    KERNEL_FAILED = auto()
    SLOWER_PRECISION = auto()
    FLOPS_UNKNOWN = auto()
    OLD_BYTES = auto()
    FLOAT32_WEIGHTS = auto()
    VIRTUAL_DEVICES = auto()


SHARED_DEVICE = (WarningName.SHARED_CORES, WarningName.SHARED_GPU)


def warning_names(joined: str) -> list[str]:
    """Those in a cell of the column `warnings`. An imported table may bring names of its own."""
    return [name for name in joined.split(";") if name]


def warned(warnings: pd.Series, *names: WarningName) -> pd.Series:
    """Which cells of a column of warnings have any of these."""
    cells = warnings.dropna().unique()
    return warnings.isin([cell for cell in cells if set(names) & set(warning_names(cell))])


def is_virtual(table: pd.DataFrame) -> pd.Series:
    return warned(table["warnings"], WarningName.VIRTUAL_DEVICES)


def was_waiting(table: pd.DataFrame) -> pd.Series:
    """Which steps timed something other than the device, such as the host or an input pipeline.

    Our own steps have their batch in place. Of another tool's, only the time can tell: it is then
    several times what the device needs.
    """
    is_slow = table["bound"].isin([UNEXPLAINED]) & (table["unexplained_share"] > 0)
    return (table["imported"].astype(bool) & is_slow) | warned(
        table["warnings"], WarningName.HOST_BOUND
    )


def warnings_for(
    every_round: list[Record],
    header: Header,
    estimate: stats.Estimate,
    outliers: list[int],
    utilization: float | None,
) -> str:
    """The names of a measured variant's warnings, joined by semicolons."""
    rounds = [record for record in every_round if record.status == "ok"]
    first, counts = rounds[0], [len(record.samples) for record in rounds]
    measured = header.imported_from is None
    on_cpu = header.device.backend == "cpu"
    seen = [record.conditions for record in rounds if record.conditions]
    found = {
        WarningName.FAILED_ROUND: len(rounds) < len(every_round),
        WarningName.NOISY: estimate.spread > NOISY_SPREAD,
        WarningName.DRIFTING: any(abs(stats.drift(record.samples)) > DRIFT for record in rounds),
        WarningName.FEW_SAMPLES: measured and sum(counts) < stats.SAMPLES_FOR_CONFIDENCE,
        WarningName.OUTLIERS: sum(outliers) > max(OUTLIER_SHARE * sum(counts), 1),
        WarningName.NON_FINITE: any(record.finite is False for record in rounds),
        WarningName.OVER_PEAK: (utilization or 0) > 1,
        WarningName.THROTTLED: any(
            max((c.throttled or {}).values(), default=0) >= THROTTLED_SHARE for c in seen
        ),
        WarningName.SHARED_GPU: any(c.other_gpu_processes for c in seen),
        WarningName.SHARED_CORES: any(
            (c.other_cpu_share or 0) > SHARED_CORES[on_cpu] for c in seen
        ),
        WarningName.HOST_BOUND: _is_host_bound(first, header, estimate.median),
        WarningName.KERNEL_FAILED: bool(first.failed_kernels) or _lacks_kernel(first, header),
        WarningName.SLOWER_PRECISION: _loses_to_float32(first, header),
        WarningName.FLOPS_UNKNOWN: measured and first.flops is None,
        WarningName.OLD_BYTES: first.has_old_bytes,
        WarningName.FLOAT32_WEIGHTS: first.has_float32_weights,
        WarningName.VIRTUAL_DEVICES: on_cpu and int(first.axes.get("devices") or 1) > 1,
    }
    names = [name.value for name, applies in found.items() if applies]
    return ";".join(dict.fromkeys(names + first.stated_warnings))


def _loses_to_float32(record: Record, header: Header) -> bool:
    """An emulated format is marked as such already, and is never what `auto` picks."""
    own = (choice for choice in _choices(record, header) if choice.kind == record.tuned_for)
    return not record.emulated and any(choice.loses_to_float32 for choice in own)


def _lacks_kernel(record: Record, header: Header) -> bool:
    """Whether its attention went without a kernel that a probe had rejected."""
    if not any(KERNELS.intersection(choice.rejected) for choice in _choices(record, header)):
        return False
    has_attention = any(kind == Kind.ATTENTION for kind, *_ in record.work)
    return has_attention and KERNELS.isdisjoint(record.formulations)


def _choices(record: Record, header: Header) -> list[Choice]:
    case = record.axes.get("mode") == "train", record.axes.get("dtype")
    return [choice for choice in header.tuning if (choice.training, choice.dtype) == case]


def _is_host_bound(record: Record, header: Header, step_seconds: float) -> bool:
    if header.ceilings is None:
        return False
    call = record.call_seconds or EMPTY_STEPS_PER_CALL * header.ceilings.empty_step_seconds
    return step_seconds * record.steps_per_call < HOST_BOUND_CALLS * call
