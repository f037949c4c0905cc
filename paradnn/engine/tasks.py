"""What a worker can be asked to do, by name."""

import ctypes
import gc
from collections.abc import Callable
from typing import Any

import jax

from paradnn.engine import measure, plugins
from paradnn.engine.blame import as_failure
from paradnn.engine.ceilings import matmul_ceiling, measure_ceilings
from paradnn.engine.compiling import Compiler, Tell
from paradnn.engine.contract import check_family
from paradnn.engine.counting import count_costs
from paradnn.engine.fitting import memory_on
from paradnn.engine.model import build_model
from paradnn.engine.probes import run_probe
from paradnn.engine.profiling.capture import profile

# Clearing JAX's caches makes the next trace slower, so it is done after this many tasks.
CLEAR_EVERY = 10


class Tasks:
    """`tell` carries a task's progress to the parent."""

    def __init__(self, tell: Tell) -> None:
        compiler = Compiler(tell)
        self._done = 0
        self._by_name: dict[str, Callable[..., Any]] = {
            "ceilings": measure_ceilings,
            "matmul": matmul_ceiling,
            "prepare": compiler.prepare,
            "measure": lambda job: measure.measure(job, compiler, tell),
            "reference": lambda job: measure.reference(job, compiler, tell),
            "losses": measure.losses,
            "describe": plugins.describe,
            "count": lambda variant: count_costs(variant, build_model(variant)),
            "contract": check_family,
            "fit": memory_on,
            "probe": run_probe,
            "profile": lambda job: profile(job, tell),
        }

    def perform(self, name: str, arguments: tuple[Any, ...]) -> Any:
        """The task's result, or its `Failure`."""
        try:
            answer = self._by_name[name](*arguments)
        except Exception as error:
            answer = as_failure(error)
        self._tidy()
        return answer

    def _tidy(self) -> None:
        """Give back what the last task held, so that it weighs on no later one."""
        self._done += 1
        if self._done % CLEAR_EVERY == 0:
            jax.clear_caches()
        gc.collect()
        if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
            trim(0)
