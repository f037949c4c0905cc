"""From an exception in a worker to a `Failure` with its cause."""

import sysconfig
import traceback
from pathlib import Path

from paradnn.error_text import cause_of
from paradnn.protocol import Failure
from paradnn.store.records import Cause

_LIBRARIES = {"jax", "jaxlib", "flax", "optax", "numpy", "chex", "opt_einsum", "engine"}
_LIBRARIES |= {"torch", "keras", "sympy"}
# By the module that is missing.
_EXTRAS = {"torch": "torch", "keras": "keras", "transformers": "huggingface"}
_STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib"))


def _is_in_family(frame: traceback.FrameSummary) -> bool:
    path = Path(frame.filename)
    if "site-packages" in path.parts or "dist-packages" in path.parts:
        inside = [n for n, part in enumerate(path.parts) if part.endswith("-packages")][-1]
        package = path.parts[inside + 1 : inside + 3]
        return package[0] not in _LIBRARIES and package != ("paradnn", "engine")
    ours = path.is_relative_to(Path(__file__).parent)
    generated = frame.filename.startswith(("<frozen", "<string"))
    return not (ours or generated or path.is_relative_to(_STANDARD_LIBRARY))


def user_frame(error: BaseException) -> traceback.FrameSummary | None:
    """The innermost place in a family's own code that the error passed through."""
    return next(filter(_is_in_family, reversed(traceback.extract_tb(error.__traceback__))), None)


def missing_extra(error: BaseException, is_huggingface: bool = False) -> str | None:
    """The remedy, if the error is that a framework is not installed."""
    extra = _EXTRAS.get(str(error.name)) if isinstance(error, ModuleNotFoundError) else None
    return extra and f"Run pip install 'paradnn[{'huggingface' if is_huggingface else extra}]'"


def as_failure(error: Exception) -> Failure:
    """A `ValueError` that a family raises itself marks its grid point invalid."""
    if isinstance(error, Failure):
        return Failure(error.cause, error.detail)
    message = f"{type(error).__name__}: {error}"
    if cause := cause_of(message):
        return Failure(cause, message)
    if remedy := missing_extra(error):
        return Failure(Cause.ERROR, f"{message}. {remedy}")
    frames, place = traceback.extract_tb(error.__traceback__), user_frame(error)
    if place is None:
        return Failure(Cause.ERROR, message)
    if isinstance(error, ValueError) and _is_in_family(frames[-1]):
        return Failure(Cause.INVALID, str(error))
    return Failure(
        Cause.MODEL_ERROR, f"{Path(place.filename).name}, line {place.lineno}: {message}"
    )
