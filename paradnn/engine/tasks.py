"""What a worker can be asked to do, by name."""

import ctypes
import gc
from collections.abc import Callable
from typing import Any

import jax

from paradnn.engine import measure
from paradnn.engine.ceilings import measure_ceilings


def tasks(tell: measure.Tell) -> dict[str, Callable[..., Any]]:
    """`tell` carries a task's progress to the parent."""
    return {
        "ceilings": measure_ceilings,
        "measure": lambda job: measure.measure(job, tell),
        "reference": lambda job: measure.measure(job, tell, measure.REFERENCE_RULES),
        "losses": measure.losses,
    }


def tidy() -> None:
    """Give back what the last task held, so that it weighs on no later one."""
    jax.clear_caches()
    gc.collect()
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
