"""Profiling one variant."""

import tempfile
import time
from collections import Counter
from pathlib import Path
from statistics import median
from typing import Any

import jax

from paradnn.costs.step import Execution
from paradnn.engine.frameworks.building import build_model
from paradnn.engine.profiling.events import (
    CLOCK_SLACK,
    WINDOW,
    ended_by_users,
    read_events,
    share_time,
)
from paradnn.engine.profiling.hlo import HloOp, read_program
from paradnn.engine.step.compiling import Report, compile_program, trace
from paradnn.engine.timing.feeding import FedStepper
from paradnn.engine.timing.measure import Loaded, load
from paradnn.engine.timing.timer import Rules, Stepper, time_steps
from paradnn.engine.tracing.counting import Count
from paradnn.protocol import Failure, Job, Measurement, Progress, StepProfile
from paradnn.scratch import scratch_folder
from paradnn.store.extras import OperationTime, kind_shares
from paradnn.store.records import Cause

TRACED_SECONDS = 0.3
TRACED_STEPS = (2, 20)
MOST_UNKNOWN_SHARE = 0.5
# Inside a CUDA graph all kernels bear one name. XLA leaves its graphs while a profiler runs, and
# this makes sure of that where the program is compiled anew.
_GPU_OPTIONS = {"xla_gpu_enable_command_buffer": ""}


def profile(job: Job, report: Report) -> StepProfile:
    for_gpu = _GPU_OPTIONS if jax.default_backend() == "gpu" else None
    program = compile_program(trace(job, report=report), for_gpu)
    stepper = load(program, job, report)
    if job.variant["feed"] == "host":
        stepper = FedStepper(program.step, stepper)
    report(Progress("stepping"))
    untraced = median(time_steps(stepper, Rules(most_seconds=1), job.seconds).samples)
    steps = min(max(round(TRACED_SECONDS / untraced), TRACED_STEPS[0]), TRACED_STEPS[1])
    with tempfile.TemporaryDirectory(dir=scratch_folder()) as folder:
        recorded = _record(stepper, steps, Path(folder), warm_up=True)
        perfetto = next(Path(folder).rglob("*.trace.json.gz")).read_bytes()
    seconds, operations = attribute(recorded, program.code.as_text(), steps)
    # Only a trace of the model says which layer each operation belongs to.
    work = Count(job.variant, build_model(job.variant)).work(
        Execution.of(program.info.formulations)
    )
    measurement = Measurement(program.info, [untraced])
    return StepProfile(measurement, steps, seconds, operations, work, perfetto)


def profile_loaded(loaded: Loaded, calls: int, call_seconds: float) -> dict[str, float]:
    """Each kind of operation's share of the time, in a step that has just been timed."""
    with tempfile.TemporaryDirectory(dir=scratch_folder()) as folder:
        # A single call is a long one, in which the profiler's start is lost.
        recorded = _record(loaded.stepper, calls, Path(folder), warm_up=calls > 1)
    shares = kind_shares(attribute(recorded, loaded.program.code.as_text(), calls)[1], call_seconds)
    if shares.get("other", 0) > MOST_UNKNOWN_SHARE:
        raise Failure(Cause.ERROR, "most of the trace's operations are not in the program")
    return shares


def _record(stepper: Stepper, calls: int, folder: Path, warm_up: bool) -> Any:
    options = jax.profiler.ProfileOptions()
    options.python_tracer_level = 0
    with jax.profiler.trace(folder, profiler_options=options):
        if warm_up:
            # The first step under the profiler is slow, so it stays outside the window.
            stepper(1)
            time.sleep(2e-9 * CLOCK_SLACK)
        with jax.profiler.TraceAnnotation(WINDOW):
            stepper(calls)
    return jax.profiler.ProfileData.from_file(str(next(folder.rglob("*.xplane.pb"))))


def attribute(recorded: Any, program_text: str, steps: int) -> tuple[float, list[OperationTime]]:
    """The seconds of a step, and those of each operation, which with the idle time add up to it."""
    events, (start, end) = read_events(recorded)
    if not events:
        raise Failure(
            Cause.ERROR, "the trace holds no operations. On a GPU, check that CUPTI is installed"
        )
    operations = read_program(program_text)
    events = ended_by_users(events, {name: found.needs for name, found in operations.items()})
    shares = share_time(events, {name for name, found in operations.items() if found.container})
    calls = Counter(event.name for event in events)
    per_step = 1e-9 / steps
    rows = []
    for name, nanoseconds in shares.most_common():
        moves = "memcpy" in name.lower() or "memset" in name.lower()
        found = operations.get(name) or HloOp("data movement" if moves else "other", "(no layer)")
        # Outside a loop, several events of one name are the kernels of a single call.
        repeats = calls[name] / steps if found.in_loop else 1
        rows.append(
            OperationTime(
                name=name,
                kind=found.kind,
                layer=found.layer,
                seconds=nanoseconds * per_step,
                flops=found.flops and found.flops * repeats,
                bytes=found.bytes and found.bytes * repeats,
            )
        )
    idle = max(end - start - shares.total(), 0) * per_step
    rows.append(OperationTime(name="idle", kind="idle", layer="(idle)", seconds=idle))
    return (end - start) * per_step, rows
