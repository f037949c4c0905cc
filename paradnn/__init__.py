"""A parameterized DNN benchmark suite for CPUs, GPUs and TPUs."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from paradnn.errors import InputError, ParadnnError, RunError
from paradnn.version import __version__

if TYPE_CHECKING:
    from paradnn.api.colocate import colocate
    from paradnn.api.compare import compare
    from paradnn.api.doctor import doctor
    from paradnn.api.export import export
    from paradnn.api.identify import identify
    from paradnn.api.import_results import import_results
    from paradnn.api.load import load, reference_runs
    from paradnn.api.pack import pack
    from paradnn.api.plan import plan
    from paradnn.api.predict import predict
    from paradnn.api.probe import probe
    from paradnn.api.profile import profile
    from paradnn.api.recommend import recommend
    from paradnn.api.report import report
    from paradnn.api.run import run
    from paradnn.api.score import score
    from paradnn.api.submit import submit

__all__ = [
    "InputError",
    "ParadnnError",
    "RunError",
    "__version__",
    "colocate",
    "compare",
    "doctor",
    "export",
    "identify",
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
    "score",
    "submit",
]


def __getattr__(name: str) -> Any:
    """A verb is imported on first use, so that a worker imports no pandas or matplotlib."""
    if name in ("figures", "hardware"):
        return import_module(f"paradnn.{name}")
    if name not in __all__:
        raise AttributeError(f"module 'paradnn' has no attribute {name!r}")
    module = "load" if name == "reference_runs" else name
    return getattr(import_module(f"paradnn.api.{module}"), name)


def __dir__() -> list[str]:
    return [*__all__, "figures", "hardware"]
