"""The tasks that a worker performs, and their results.

A worker starts by sending a `Hello`. For each `Task` it then sends any number of `Progress`
messages, and last the task's result or a `Failure`.
"""

import math
from dataclasses import dataclass, field
from typing import Generic, NamedTuple, TypeVar

from paradnn.costs.seconds import Speeds
from paradnn.costs.step import Work
from paradnn.costs.totals import Costs
from paradnn.costs.tuning import XLA, ProbedKind, Winners
from paradnn.hardware.catalogue import Chip
from paradnn.spec.plugin import Plugin, Source
from paradnn.spec.variant import Variant
from paradnn.stats import SAMPLING_SECONDS, SETTLED_SPREAD
from paradnn.store.extras import OperationTime, ProbePoint
from paradnn.store.records import Cause, Ceilings, Conditions, Device

Result = TypeVar("Result")


@dataclass(frozen=True)
class Hello:
    """The device and the software that a worker found."""

    device: Device
    software: dict[str, str]
    settings: dict[str, str]
    host: dict[str, str | int]
    # The narrow number formats that the processor has instructions for.
    cpu_formats: list[str]
    full_float32: bool


@dataclass(frozen=True)
class Job:
    """A variant, and the limits within which to measure it."""

    variant: Variant
    seconds: float = math.inf
    # Refuse the variant, before allocating, if it needs more. None allocates whatever it needs.
    memory_bytes: int | None = None
    # No step runs faster than this, so a variant that is too slow need not be started.
    best_flops_per_second: float = math.inf
    # The platform's ceilings, which say how long the step and its call should take.
    speeds: Speeds | None = None
    formulations: bool = True
    # Formulations to leave out, to measure what they gain or because their kernel failed.
    without: tuple[str, ...] = ()
    winners: Winners = field(default_factory=dict)
    # The most steps in a loop on the device.
    steps_per_call: int = 1
    loop_only_if_short: bool = False
    sampling_seconds: float = SAMPLING_SECONDS
    # Sampling ends once the interval is this tight.
    settled_spread: float = SETTLED_SPREAD
    # A folder in which a GPU's compiler keeps the kernels that it has chosen.
    autotune_cache: str | None = None
    # Other jobs run beside it, so `memory_bytes` is only its share of what is free.
    shares_memory: bool = False


@dataclass(frozen=True)
class StepInfo:
    """What is known of a step before it runs. Tracing and compiling each add to it."""

    costs: Costs
    # Why the FLOPs were not counted, where they were not.
    note: str | None = None
    model_digest: str | None = None
    formulations: tuple[str, ...] = ()
    tuned_for: ProbedKind | None = None
    steps_per_call: int = 1
    call_seconds: float | None = None
    trace_seconds: float | None = None
    compile_seconds: float | None = None
    memory_bytes: int | None = None


@dataclass(frozen=True)
class Measurement:
    """`store.records.Record` explains the fields."""

    step: StepInfo
    samples: list[float]
    steps_per_sample: int | None = None
    resident_samples: list[float] = field(default_factory=list)
    conditions: Conditions | None = None
    finite: bool | None = None
    stepping_seconds: float | None = None


@dataclass(frozen=True)
class StepProfile:
    """`measurement` is without the profiler, and `step_seconds` with it."""

    measurement: Measurement
    steps: int
    step_seconds: float
    operations: list[OperationTime]
    modelled: list[Work]
    perfetto_trace: bytes


class Entrant(NamedTuple):
    """A candidate of `costs.tuning`, in one dtype."""

    dtype: str
    candidate: str


# What the results of all entrants are checked against.
REFERENCE = Entrant("float32", XLA)


class Trial(NamedTuple):
    """An entrant that this device or software does not have is in neither field."""

    # Seconds per step, round by round. One that is far behind has fewer rounds.
    samples: dict[Entrant, list[float]]
    # Those that failed or gave other results than the `REFERENCE`, each with the reason.
    rejected: dict[Entrant, str]


class Pace(NamedTuple):
    """A job's mean and 99th-percentile step within a window, and how many steps that touched."""

    step_seconds: float
    p99_seconds: float
    steps: int


class Check(NamedTuple):
    """`passed` is None where there is nothing to check against."""

    name: str
    passed: bool | None
    evidence: str


@dataclass(frozen=True)
class Progress:
    stage: str
    step: StepInfo | None = None


class Failure(Exception):
    """A task that gave no result. `step` is what had been found out by then."""

    def __init__(self, cause: Cause, detail: str, step: StepInfo | None = None) -> None:
        super().__init__(cause, detail, step)
        self.cause, self.detail, self.step = cause, detail, step

    def __str__(self) -> str:
        return self.detail

    @property
    def leaves_worker_usable(self) -> bool:
        return self.cause in (Cause.TOO_LARGE, Cause.TOO_SLOW, Cause.INVALID, Cause.MODEL_ERROR)


class Task(Generic[Result]):
    """`worker.call(task)` returns a `Result`. `engine.tasks` has the code for each."""


@dataclass(frozen=True)
class Measure(Task[Measurement]):
    """With `may_profile`, the step stays on the device for the `ProfileLast` that must follow."""

    job: Job
    may_profile: bool = False


@dataclass(frozen=True)
class MeasureReference(Task[Measurement]):
    """A short measurement. The worker keeps the compiled step, to time it again and again."""

    job: Job


@dataclass(frozen=True)
class CompileAhead(Task[None]):
    """Compile on several threads, for the `Measure` tasks that follow in this order.

    With `overlap` it ends once the first is ready, if that one's step is too long to feel the rest.
    """

    jobs: list[Job]
    threads: int
    overlap: bool = False


@dataclass(frozen=True)
class MeasureCeilings(Task[Ceilings]):
    seconds_each: float
    # The number formats whose matmul rates are wanted.
    formats: tuple[str, ...]
    # The numbers of devices that a call's cost is wanted for, beside one.
    device_counts: tuple[int, ...] = ()


@dataclass(frozen=True)
class MeasureMatmulRate(Task[float]):
    """The matmul ceiling once more, in FLOP/s. The earlier rate gives the matrices' size."""

    dtype: str
    earlier_rate: float


@dataclass(frozen=True)
class MeasureBandwidth(Task[float]):
    """The bandwidth ceiling once more, in bytes per second."""


@dataclass(frozen=True)
class TimeCandidates(Task[Trial]):
    kind: ProbedKind
    training: bool
    entrants: tuple[Entrant, ...]
    formulations: bool = True


@dataclass(frozen=True)
class Train(Task[list[float]]):
    """The loss at each step, from initial values that are the same on any devices."""

    job: Job
    steps: int
    learning_rate: float


@dataclass(frozen=True)
class DescribePlugin(Task[Plugin]):
    source: Source


@dataclass(frozen=True)
class CountCosts(Task[StepInfo]):
    variant: Variant


@dataclass(frozen=True)
class CheckFamily(Task[list[Check]]):
    """The other fields hold the values that a sweep gives these axes."""

    variant: Variant
    modes: tuple[str, ...] = ("train", "infer")
    dtypes: tuple[str, ...] = ("auto",)
    quantizations: tuple[str, ...] = ("none",)


@dataclass(frozen=True)
class CompileFor(Task[StepInfo]):
    """With the chip's real compiler, and without the chip. A TPU's refuses what does not fit."""

    job: Job
    chip: Chip


@dataclass(frozen=True)
class RunProbe(Task[ProbePoint]):
    name: str
    size: int
    dtype: str


@dataclass(frozen=True)
class ProfileStep(Task[StepProfile]):
    job: Job


@dataclass(frozen=True)
class ProfileLast(Task[dict[str, float]]):
    """Each kind of operation's share of some more calls of what `Measure` has just timed.

    With no calls, it only frees that step's memory.
    """

    calls: int
    # What a call took without the profiler.
    call_seconds: float


@dataclass(frozen=True)
class Hold(Task[Measurement]):
    """Compile a job, put its arrays on the device and warm it up, for `RunHeld`."""

    slot: int
    job: Job


@dataclass(frozen=True)
class RunHeld(Task[list[Pace | Failure | None]]):
    """Step the held jobs of some slots from now until `stop`. One that began late gives None.

    The times are those of `time.monotonic`, which all processes of a machine share.
    """

    slots: tuple[int, ...]
    opens: float
    closes: float
    stop: float
    # Each job gets a thread of its own. Otherwise the one job runs on the main thread.
    in_threads: bool
