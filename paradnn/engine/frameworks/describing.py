"""Finding a user's family's framework and axes."""

import hashlib
import inspect
import sys
import traceback
import types
import typing
from typing import Any

from paradnn.engine.failures import missing_extra, user_frame
from paradnn.engine.frameworks.loading import load_source
from paradnn.protocol import Failure
from paradnn.spec.axes import LARGEST_VALUE, Axis
from paradnn.spec.columns import axis_of_field
from paradnn.spec.plugin import KERAS_APPLICATIONS, Framework, Plugin, Source
from paradnn.store.records import Cause

_SCALARS = (bool, int, float, str)
_SET_BY_RUNNER = {"self", "dtype", "rngs", "parent", "name"}
# A sweep and a record cannot do without these names.
_RESERVED = ("family", "batch_size", "devices")
_LIBRARIES = ("torch", "transformers", "timm", "keras")
# Each framework's base class, by its module and name.
_BASES = {
    Framework.LINEN: ("flax.linen", "Module"),
    Framework.NNX: ("flax.nnx", "Module"),
    Framework.KERAS: ("keras", "Model"),
    Framework.PYTORCH: ("torch.nn", "Module"),
}


def describe(source: Source) -> Plugin:
    """Run the family's code. Raises a `Failure` that tells its author what to fix."""
    try:
        family, files, digest = load_source(source)
    except Failure:
        raise
    except (Exception, SystemExit) as error:
        place = user_frame(error)
        cause = "".join(traceback.format_exception_only(error)).strip()
        where = f" at {place.filename}, line {place.lineno}" if place else ""
        remedy = missing_extra(error, source.config is not None) or "Fix that"
        detail = f"loading {source.name} failed{where}: {cause}. {remedy}."
        raise Failure(Cause.ERROR, detail) from None
    framework = _framework(family, source.name)
    if framework != Framework.KERAS and not callable(getattr(family, "inputs", None)):
        arguments = "self, key, batch_size" if framework.is_flax else "self, batch_size"
        raise Failure(Cause.ERROR, f"{source.name} needs a method inputs({arguments}). Add it.")
    fields = _fields(family, framework)
    if source.module == KERAS_APPLICATIONS:
        fields.pop("weights", None)
    axes = {
        axis_of_field(name): axis
        for name, field in fields.items()
        if (axis := _axis(source.name, name, *field))
    }
    takes_dtype = "dtype" in fields or not framework.is_flax
    notice = family.notice if source.config is not None else None
    if not framework.is_flax:
        # Another release of the framework may build another model from the same code.
        versions = [getattr(sys.modules.get(name), "__version__", "") for name in _LIBRARIES]
        digest = hashlib.sha256(repr((digest, versions)).encode()).hexdigest()[:16]
    return Plugin(source, axes, takes_dtype, files, digest, framework, notice)


def _framework(family: Any, name: str) -> Framework:
    """None is imported here: it may be missing, and on some stacks importing NNX fails."""
    for framework, (module, base) in _BASES.items():
        is_class = module in sys.modules and isinstance(family, type)
        if is_class and issubclass(family, getattr(sys.modules[module], base)):
            return framework
    # Only a call would show what a function gives.
    if inspect.isfunction(family) and "keras" in {*sys.modules, *family.__code__.co_names}:
        return Framework.KERAS
    raise Failure(
        Cause.ERROR,
        f"{name} is not a Flax module, a torch.nn.Module or a keras.Model. Derive it from one of "
        "those, or name a function that gives a keras.Model.",
    )


def _fields(family: Any, framework: Framework) -> dict[str, tuple[Any, Any]]:
    """Each argument's annotation and default."""
    function = family.__init__ if isinstance(family, type) else family  # type: ignore[misc]
    try:
        hints = typing.get_type_hints(family if framework == Framework.LINEN else function)
    except (NameError, TypeError):
        hints = {}
    return {
        name: (hints.get(name, parameter.annotation), parameter.default)
        for name, parameter in inspect.signature(function).parameters.items()
        if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    }


def _axis(family: str, name: str, hint: Any, default: Any) -> Axis | None:
    """None for a field that is not an axis: one that the runner sets, or not a plain value."""
    required = default is inspect.Parameter.empty
    if name in _SET_BY_RUNNER or not (required or isinstance(default, _SCALARS)):
        return None
    if name in _RESERVED:
        raise Failure(
            Cause.ERROR, f"{family} has a field {name!r}, which paradnn sets itself. Rename it."
        )
    default = None if required else default
    if typing.get_origin(hint) is typing.Literal:
        choices = typing.get_args(hint)
        others = dict.fromkeys(type(choice) for choice in choices if not isinstance(choice, str))
        words = tuple(choice for choice in choices if isinstance(choice, str))
        return Axis(tuple(others), words, default, least=-LARGEST_VALUE)
    union = typing.get_origin(hint) in (typing.Union, types.UnionType)
    named = typing.get_args(hint) if union else (hint,)
    kinds = tuple(kind for kind in _SCALARS if kind in named or kind.__name__ in named)
    if not kinds and (hint in (Any, inspect.Parameter.empty) or not required):
        kinds = _SCALARS
    if not kinds:
        raise Failure(
            Cause.ERROR,
            f"the field {name!r} of {family} is not a number, a string or a bool, so a sweep "
            "cannot set it. Give it a default.",
        )
    if kinds == (float,) and default is not None:
        default = float(default)
    return Axis(kinds, (), default, least=-LARGEST_VALUE)
