"""A parameterized DNN benchmark suite for CPUs, GPUs and TPUs."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from paradnn.errors import InputError, ParadnnError, RunError
from paradnn.version import __version__

if TYPE_CHECKING:
    from paradnn.api.comparing import compare
    from paradnn.api.diagnosing import doctor
    from paradnn.api.importing import import_results
    from paradnn.api.inspecting import probe, profile
    from paradnn.api.planning import plan
    from paradnn.api.predicting import predict, recommend
    from paradnn.api.reading import export, load, pack, reference_runs
    from paradnn.api.reports import report
    from paradnn.api.running import run

# Loaded on first use, so that a worker imports no pandas and a sweep check no matplotlib.
_VERBS = {
    "compare": "comparing",
    "doctor": "diagnosing",
    "export": "reading",
    "import_results": "importing",
    "load": "reading",
    "pack": "reading",
    "plan": "planning",
    "predict": "predicting",
    "recommend": "predicting",
    "probe": "inspecting",
    "profile": "inspecting",
    "reference_runs": "reading",
    "report": "reports",
    "run": "running",
}

__all__ = [
    "InputError",
    "ParadnnError",
    "RunError",
    "__version__",
    "compare",
    "doctor",
    "export",
    "import_results",
    "load",
    "pack",
    "plan",
    "predict",
    "probe",
    "profile",
    "recommend",
    "reference_runs",
    "report",
    "run",
]


def __getattr__(name: str) -> Any:
    if name == "figures":
        return import_module("paradnn.figures")
    if name not in _VERBS:
        raise AttributeError(f"module 'paradnn' has no attribute {name!r}")
    return getattr(import_module(f"paradnn.api.{_VERBS[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "figures"]
