"""The lines of a results file: one `Header`, then one `Record` per variant."""

import hashlib
import json
import uuid
from datetime import UTC, datetime
from enum import StrEnum
from typing import Annotated, Literal, Self, get_args

from pydantic import BaseModel, ConfigDict, Field, model_validator

from paradnn.costs.operations import ForwardPass
from paradnn.costs.totals import WorkGroup
from paradnn.costs.tuning import ProbedKind
from paradnn.hardware.catalogue import PeakSource
from paradnn.spec.columns import internal_names, public_names
from paradnn.spec.plugin import Framework
from paradnn.spec.variant import Key, Variant
from paradnn.version import __version__

FORMAT_VERSION = 3
# Raised whenever a change to the timer or the models can move a step time.
TIMING_METHOD = 3

Status = Literal["ok", "oom", "timeout", "crashed", "invalid", "error"]
STATUSES: tuple[Status, ...] = get_args(Status)
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Count = Annotated[int, Field(ge=0)]

# paradnn sets these itself where it can, and cannot in a process that has already started JAX.
OWN_SETTINGS = (
    "MALLOC_MMAP_MAX_",
    "MALLOC_TRIM_THRESHOLD_",
    "MALLOC_TOP_PAD_",
    "MALLOC_ARENA_MAX",
    "XLA_CLIENT_MEM_FRACTION",
)
_WAYS_TO_RUN = ("mode", "dtype", "devices", "feed", "quantization")


class Cause(StrEnum):
    """Why a task failed. It is finer than the status, and the runner decides by it."""

    # The device refused an allocation.
    DEVICE_MEMORY = "device_memory"
    # The host's memory ran out, or the parent killed the worker just before it would.
    HOST_MEMORY = "host_memory"
    # Its size showed beforehand that it would not fit.
    TOO_LARGE = "too_large"
    # The parent killed the worker at the time limit.
    TIME_LIMIT = "time_limit"
    # Its size or its first step showed that it would pass the time limit.
    TOO_SLOW = "too_slow"
    CRASH = "crash"
    INVALID = "invalid"
    # An exception in the family's own code.
    MODEL_ERROR = "model_error"
    # A kernel hit a limit at this one shape, which says nothing of larger variants.
    KERNEL_LIMIT = "kernel_limit"
    # The installed cuDNN has no kernels for this card.
    NO_CUDNN_KERNEL = "no_cudnn_kernel"
    # Another process holds the device, or has only just let go of it.
    DEVICE_BUSY = "device_busy"
    ERROR = "error"

    @property
    def status(self) -> Status:
        return _STATUS_OF_CAUSE.get(self, "error")


_STATUS_OF_CAUSE: dict[Cause, Status] = {
    Cause.DEVICE_MEMORY: "oom",
    Cause.HOST_MEMORY: "oom",
    Cause.TOO_LARGE: "oom",
    Cause.TIME_LIMIT: "timeout",
    Cause.TOO_SLOW: "timeout",
    Cause.CRASH: "crashed",
    Cause.INVALID: "invalid",
}


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")


class _Line(BaseModel):
    model_config = ConfigDict(frozen=True)

    def having(self, **fields: object) -> Self:
        """A copy with some fields changed."""
        return self.model_copy(update=fields)


class Device(_Line):
    """One JAX device. What an imported file does not say is None."""

    backend: str | None = None
    kind: str | None = None
    count: int | None = None
    hosts: int = 1
    devices_per_chip: Annotated[int, Field(ge=1)] = 1
    memory_bytes: int | None = None
    capability: float | None = None
    cores: int | None = None
    generation: str | None = None

    def units(self, devices: int) -> int:
        """How many times this device's peak `devices` have. Virtual CPU devices share one."""
        return 1 if self.backend == "cpu" else devices


class CallCost(_Line):
    """The host's time for calling a step that does nothing, and what each array adds to it."""

    empty_step_seconds: Positive
    array_seconds: float


class Ceilings(_Line):
    """The best that one device was measured to do. Matmul rates are by number format."""

    matmul_flops_per_second: dict[str, Positive]
    bytes_per_second: Positive
    empty_step_seconds: Positive
    # What each operation adds to a call, however little it does.
    launch_seconds: float | None = None
    # What each array among a call's arguments adds to it.
    array_seconds: float | None = None
    # By the number of devices, from two on. The host launches a call on each in turn.
    shared_calls: dict[int, CallCost] = {}
    # Before timing method 3, of a CPU with 16-bit units: their training steps' gain over float32.
    step_speedups: dict[str, Positive] = {}


class Choice(_Line):
    """The candidate that a platform uses for one kind of operation, and what its probe showed."""

    kind: ProbedKind
    training: bool
    dtype: str
    winner: str
    # Of each candidate that was timed, over the default.
    speedups: dict[str, Positive] = {}
    # The candidates that failed or gave other results, each with the reason.
    rejected: dict[str, str] = {}
    # Of 16 bits: the winner's speedup over float32's, and whether it is clearly below 1.
    over_float32: Positive | None = None
    loses_to_float32: bool = False

    @property
    def key(self) -> tuple[ProbedKind, bool, str]:
        return self.kind, self.training, self.dtype


class Header(_Line):
    """What all records of a file share."""

    format_version: int = FORMAT_VERSION
    timing_method: int | None = None
    paradnn_version: str = __version__
    created: str = Field(default_factory=now)
    platform: str
    # A name that only the files of one run share, however often it was resumed or copied.
    run: str = Field(default_factory=lambda: uuid.uuid4().hex[:6])
    imported_from: str | None = None
    # Of imported results: whose they are, and what anyone who compares with them should know.
    credit: str | None = None
    caveat: str | None = None
    # The noise floor that an imported export gave.
    stated_noise_floor: Positive | None = None
    sweep: str | None = None
    # The `--model` and `--axis` arguments that took the place of a sweep.
    model_flags: tuple[str, ...] = ()
    # Whether each model's batch size was raised until the rate stopped rising.
    has_ladders: bool = False
    device: Device = Device()
    host: dict[str, str | int] = {}
    software: dict[str, str] = {}
    settings: dict[str, str] = {}
    ceilings: Ceilings | None = None
    tuning: tuple[Choice, ...] = ()
    peak_bytes_per_second: Positive | None = None
    peak_bytes_source: PeakSource | None = None
    # The user's figures for one device, by arithmetic. They apply to the whole platform.
    user_peak_flops_per_second: dict[str, Positive] = {}
    # The `stack` of the earlier results that this file continues, although its own differs.
    continues: str | None = None

    @property
    def origin(self) -> tuple[str, str]:
        """The same in every copy of this header, such as a mirror's."""
        return self.created, self.platform

    @property
    def machine(self) -> str | None:
        return str(self.host["id"]) if "id" in self.host else None

    def hardware_facts(self) -> dict[str, object]:
        device = self.device
        return {"device": device.kind, "cores": device.cores, "processor": device.generation}

    def facts(self) -> dict[str, object]:
        """Everything that must agree before two files count as one platform."""
        method = {"timing method": self.timing_method, "imported": bool(self.imported_from)}
        return self.hardware_facts() | self.software | self.settings | method

    @property
    def stack(self) -> str:
        """A short name for the `facts`."""
        text = json.dumps(self.facts(), sort_keys=True)
        return self.continues or hashlib.sha256(text.encode()).hexdigest()[:12]

    def differences(self, other: "Header") -> dict[str, tuple[object, object]]:
        """The facts that differ, each with its value here and in `other`."""
        here, there = self.facts(), other.facts()
        pairs = {name: (here.get(name), there.get(name)) for name in here | there}
        return {
            name: pair
            for name, pair in pairs.items()
            if pair[0] != pair[1] and not (name in OWN_SETTINGS and None in pair)
        }


def describe_differences(differences: dict[str, tuple[object, object]]) -> str:
    """`jax 0.7.2 against 0.10.2; ...`"""
    return "; ".join(
        f"{name} {' against '.join('unset' if value is None else str(value) for value in pair)}"
        for name, pair in differences.items()
    )


class Conditions(_Line):
    """What happened while a variant was timed. What could not be measured is None or absent."""

    # By name, such as `power_watts`: the summary that `stats.summarise_series` gives.
    series: dict[str, dict[str, float]] = {}
    # From the energy counters of all the GPUs used.
    mean_watts: Positive | None = None
    # By reason, the share of the readings in which the clock was held down.
    throttled: dict[str, float] | None = None
    other_gpu_processes: int | None = None
    other_cpu_share: float | None = None


class Record(_Line):
    """One variant on one platform. Rates are derived on reading."""

    variant_id: str
    family: str
    axes: dict[str, bool | int | float | str | None]
    status: Status
    # A `reference` record re-times one small variant, to find the run's noise floor.
    role: Literal["variant", "reference"] = "variant"
    round: Annotated[int, Field(ge=1)] = 1
    # Picked by `--adaptive`, and so no fair test of a prediction.
    adaptive: bool = False
    cause: Cause | None = None
    detail: str | None = None
    # The status was concluded from other measurements; the variant was never started.
    inferred: bool = False
    finished: str | None = None

    params: Count | None = None
    flops: Count | None = None
    bytes: Count | None = None
    products: Count | None = None
    activations: Count | None = None
    masked_flops: Count | None = None
    tokens: Count | None = None
    work: tuple[WorkGroup, ...] = ()
    # Of a traced family, so that it can be estimated again without its code.
    forward_pass: ForwardPass | None = None
    # Marks of an upgraded record: the bytes are those of format 1's cruder model, and inference in
    # 16 bits read float32 weights.
    has_old_bytes: bool = False
    has_float32_weights: bool = False

    # Seconds per step, each the mean of `steps_per_sample` steps.
    samples: list[Positive] = Field(default_factory=list)
    steps_per_sample: int | None = None
    # Above 1, the steps ran in a loop on the device.
    steps_per_call: int = 1
    # What the host takes to make a call with as many arrays as this step has.
    call_seconds: float | None = None
    formulations: list[str] = Field(default_factory=list)
    # The kind of operation whose winning candidate it was compiled with.
    tuned_for: ProbedKind | None = None
    # The libraries' kernels that it went without, since they had failed, each with its error.
    failed_kernels: dict[str, str] = Field(default_factory=dict)
    # With `feed = "host"`: the same step on a batch that stays on the device.
    resident_samples: list[Positive] = Field(default_factory=list)
    conditions: Conditions | None = None
    # From a profile of a few more steps: each kind of operation's share of the time.
    profile: dict[str, float] = Field(default_factory=dict)
    # The interval that an imported file gave, in place of samples to derive it from.
    stated_interval: tuple[Positive, Positive] | None = None
    stated_warnings: list[str] = Field(default_factory=list)
    finite: bool | None = None

    # The number format that the model's matmuls ran in, where that is not up to its dtype.
    precision: str | None = None
    arithmetic: str | None = None
    emulated: bool | None = None
    # Of all the devices used. A peak that the user gave takes its place on reading.
    peak_flops_per_second: Positive | None = None
    peak_source: PeakSource | None = None
    # Of a reference record: the matmul rate and the bandwidth just then, on a device whose peaks
    # are its measured ceilings.
    ceiling_flops_per_second: Positive | None = None
    ceiling_bytes_per_second: Positive | None = None

    # Of a plug-in: digests of its code, and of the computation that this variant traced to.
    source_digest: str | None = None
    model_digest: str | None = None
    # What a plug-in was written in.
    framework: Framework | None = None

    memory_bytes: Count | None = None
    trace_seconds: float | None = None
    compile_seconds: float | None = None
    stepping_seconds: float | None = None
    limit_seconds: float | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.status == "ok" and not self.samples:
            raise ValueError("an ok record has no samples")
        batch, devices = self.axes.get("batch_size"), self.axes.get("devices")
        if not all(type(n) is int and n >= 1 for n in (batch, 1 if devices is None else devices)):
            raise ValueError("batch_size and devices must be whole numbers from 1")
        return self

    @classmethod
    def of(cls, variant: Variant, status: Status, **fields: object) -> Self:
        named = {
            "variant_id": variant.id,
            "family": variant.family,
            "axes": public_names(variant.axes),
        }
        return cls.model_validate({**named, "status": status, **fields})

    @property
    def variant(self) -> Variant:
        return Variant.of(self.family, **internal_names(self.axes))

    def is_like(self, other: "Record") -> bool:
        """Whether both are of one family, and run in the same way."""
        same = (self.axes.get(name) == other.axes.get(name) for name in _WAYS_TO_RUN)
        return self.family == other.family and all(same)

    @property
    def was_skipped(self) -> bool:
        """Whether a budget left it out, so that it says nothing about its platform."""
        return self.inferred and self.status == "timeout"

    @property
    def key(self) -> Key:
        return self.variant_id, self.axes.get("dtype"), self.axes.get("devices")  # type: ignore[return-value]
