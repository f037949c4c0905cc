"""The code behind each task of `paradnn.protocol`."""

import ctypes
import gc
import sys
from typing import Any, cast

import jax

from paradnn import protocol
from paradnn.engine.contract import check_family
from paradnn.engine.failures import as_failure
from paradnn.engine.frameworks.building import build_model
from paradnn.engine.frameworks.describing import describe
from paradnn.engine.profiling.capture import profile, profile_loaded
from paradnn.engine.step.compiler import Compiler
from paradnn.engine.step.compiling import Report, compile_program, trace
from paradnn.engine.timing.ceilings import bandwidth_ceiling, matmul_ceiling, measure_ceilings
from paradnn.engine.timing.measure import Loaded, losses, measure, measure_reference
from paradnn.engine.timing.probes import run_probe
from paradnn.engine.timing.together import HeldSteps
from paradnn.engine.tracing.counting import count_costs
from paradnn.engine.tuning.trial import time_candidates
from paradnn.protocol import Failure, Result, Task

# Clearing JAX's caches makes the next trace slower, so it is done after this many tasks.
CLEAR_EVERY = 10


class Engine:
    """`report` carries a task's progress to the parent."""

    def __init__(self, report: Report) -> None:
        self._report, self._compiler = report, Compiler(report)
        self._held = HeldSteps(self._compiler, report)
        self._tasks_done = 0
        # The step that was just timed, for as long as it may be profiled.
        self._last: Loaded | None = None

    def perform(self, task: Task[Result]) -> Result | Failure:
        outcome: Result | Failure
        try:
            outcome = cast(Result, self._dispatch(task))
        except Exception as error:
            outcome = as_failure(error)
        if self._last is None:
            self._free_memory()
        return outcome

    def _dispatch(self, task: Task[Any]) -> object:
        if not isinstance(task, protocol.ProfileLast):
            self._last = None
        if not isinstance(task, protocol.Measure | protocol.CompileAhead | protocol.ProfileLast):
            self._compiler.finish()
        match task:
            case protocol.Measure(job):
                found, loaded = measure(job, self._compiler, self._report)
                self._last = loaded if task.may_profile else None
                return found
            case protocol.ProfileLast(calls, call_seconds):
                last, self._last = self._last, None
                return profile_loaded(last, calls, call_seconds) if last and calls else {}
            case protocol.MeasureReference(job):
                return measure_reference(job, self._compiler, self._report)
            case protocol.CompileAhead(jobs, threads, overlap):
                self._compiler.compile_ahead(jobs, threads, overlap)
                return None
            case protocol.MeasureCeilings(seconds_each, formats, device_counts):
                return measure_ceilings(seconds_each, formats, device_counts)
            case protocol.MeasureMatmulRate(dtype, earlier_rate):
                return matmul_ceiling(dtype, earlier_rate)
            case protocol.MeasureBandwidth():
                return bandwidth_ceiling()
            case protocol.TimeCandidates():
                return time_candidates(task)
            case protocol.Train(job, steps, learning_rate):
                return losses(job, steps, learning_rate, self._report)
            case protocol.DescribePlugin(source):
                return describe(source)
            case protocol.CountCosts(variant):
                return count_costs(variant, build_model(variant))
            case protocol.CheckFamily():
                return check_family(task)
            case protocol.CompileFor(job, chip):
                return compile_program(trace(job, chip, report=self._report)).info
            case protocol.RunProbe(name, size, dtype):
                return run_probe(name, size, dtype)
            case protocol.ProfileStep(job):
                return profile(job, self._report)
            case protocol.Hold():
                return self._held.hold(task)
            case protocol.RunHeld():
                return self._held.run(task)
        raise NotImplementedError(f"the engine has no code for {task}")

    def _free_memory(self) -> None:
        """Give back what the last task held, so that it weighs on no later one."""
        self._tasks_done += 1
        if self._tasks_done % CLEAR_EVERY == 0:
            jax.clear_caches()
        gc.collect()
        if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
            trim(0)
