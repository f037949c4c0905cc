"""Whose fault an exception is, and the status that it gives a record."""

import sysconfig
import traceback
from pathlib import Path

from paradnn.protocol import Failure, is_out_of_memory

_LIBRARIES = {"jax", "jaxlib", "flax", "optax", "numpy", "chex", "opt_einsum", "engine"}
_STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib"))


def _is_models(frame: traceback.FrameSummary) -> bool:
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
    return next(filter(_is_models, reversed(traceback.extract_tb(error.__traceback__))), None)


def as_failure(error: Exception) -> Failure:
    """A `ValueError` that a family raises itself marks its grid point invalid."""
    if isinstance(error, Failure):
        return Failure(error.status, error.detail, error.clean)
    message = f"{type(error).__name__}: {error}"
    if is_out_of_memory(message):
        return Failure("oom", message)
    frames, place = traceback.extract_tb(error.__traceback__), user_frame(error)
    if place is None:
        return Failure("error", message)
    if isinstance(error, ValueError) and _is_models(frames[-1]):
        return Failure("invalid", str(error), clean=True)
    return Failure(
        "error", f"{Path(place.filename).name}, line {place.lineno}: {message}", clean=True
    )
