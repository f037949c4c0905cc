"""Loading a user's family, and finding its axes."""

import dataclasses
import hashlib
import importlib
import importlib.util
import inspect
import operator
import pickle
import sys
import traceback
import types
import typing
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from flax import linen as nn

from paradnn.engine.failures import user_frame
from paradnn.protocol import Failure
from paradnn.scratch import scratch_folder
from paradnn.spec.axes import Axis
from paradnn.spec.columns import axis_of_field
from paradnn.spec.plugin import Plugin, Source
from paradnn.store.records import Cause

_SCALARS = (bool, int, float, str)
_SET_BY_RUNNER = {"self", "dtype", "rngs", "parent", "name"}
# A sweep and a record cannot do without these names.
_RESERVED = ("family", "batch_size", "devices")
_loaded: dict[tuple[Source, str], type] = {}
# What the last family added to the module path.
_folders: list[str] = []


def is_nnx(family: Any) -> bool:
    """NNX is never imported here: on some stacks that fails, and Linen works all the same."""
    nnx = sys.modules.get("flax.nnx")
    return nnx is not None and issubclass(family, nnx.Module)


def describe(source: Source) -> Plugin:
    """Run the family's code. Raises a `Failure` that tells its author what to fix."""
    with _isolated_imports(source) as own_modules:
        return _describe(source, own_modules)


def _describe(source: Source, own_modules: Callable[[], dict[str, Path]]) -> Plugin:
    try:
        family = _load(source)
    except Failure:
        raise
    except (Exception, SystemExit) as error:
        place = user_frame(error)
        cause = "".join(traceback.format_exception_only(error)).strip()
        where = f" at {place.filename}, line {place.lineno}" if place else ""
        raise Failure(
            Cause.ERROR, f"loading {source.name} failed{where}: {cause}. Fix that."
        ) from None
    if not isinstance(family, type) or not (issubclass(family, nn.Module) or is_nnx(family)):
        raise Failure(
            Cause.ERROR, f"{source.name} is not a Flax module. Derive it from flax.linen.Module."
        )
    if not callable(getattr(family, "inputs", None)):
        raise Failure(
            Cause.ERROR, f"{source.name} needs a method inputs(self, key, batch_size). Add it."
        )
    fields = _fields(family)
    root = _root(source) or Path()
    files = {str(path.relative_to(root)): path.read_bytes() for path in own_modules().values()}
    origin = getattr(sys.modules.get(family.__module__), "__file__", None)
    code = source.pickle or (Path(origin).read_bytes() if origin else b"")
    digest = hashlib.sha256(repr((code, sorted(files.items()))).encode()).hexdigest()[:16]
    axes = {
        axis_of_field(n): axis
        for n, field in fields.items()
        if (axis := _axis(source.name, n, *field))
    }
    return Plugin(source, axes, "dtype" in fields, files, digest)


def load_plugin(plugin: Plugin) -> type:
    """The family's class, from the copies of its files that the plug-in carries."""
    key = plugin.source, plugin.digest
    if key not in _loaded:
        source = plugin.source
        if plugin.files:
            folder = scratch_folder() / plugin.digest
            for name, code in plugin.files.items():
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                (folder / name).write_bytes(code)
            file = source.file and str(folder / Path(source.file).name)
            source = dataclasses.replace(source, file=file, folders=(str(folder), *source.folders))
        with _isolated_imports(source, plugin.files):
            _loaded[key] = _load(source)
    return _loaded[key]


def _root(source: Source) -> Path | None:
    """The folder of the user's own modules."""
    if source.file:
        return Path(source.file).parent
    return Path(source.folders[0]) if source.folders else None


@contextmanager
def _isolated_imports(
    source: Source, files: Iterable[str] = ()
) -> Iterator[Callable[[], dict[str, Path]]]:
    """Let a family import the modules beside it, and no other family's of the same name.

    Gives a function that lists those imported so far. `files` are to be imported afresh.
    """
    sys.path[:] = [folder for folder in sys.path if folder not in _folders]
    wanted = dict.fromkeys([str(_root(source) or ""), *source.folders])
    _folders[:] = [folder for folder in wanted if folder and folder not in sys.path]
    sys.path += _folders
    importlib.invalidate_caches()
    helpers = set(files) - {Path(source.file or "").name}
    packages = {Path(file).parts[0].removesuffix(".py") for file in helpers}
    hidden = {n: sys.modules.pop(n) for n in list(sys.modules) if n.split(".")[0] in packages}
    before = set(sys.modules)

    def own_modules() -> dict[str, Path]:
        return _own_modules(source, set(sys.modules) - before)

    try:
        yield own_modules
    finally:
        for name in own_modules():
            del sys.modules[name]
        sys.modules.update(hidden)


def _load(source: Source) -> Any:
    if source.pickle:
        return pickle.loads(source.pickle)
    if source.file:
        name = f"paradnn_plugin_{hashlib.sha256(source.file.encode()).hexdigest()[:8]}"
        module = sys.modules[name] = types.ModuleType(name)
        module.__file__ = source.file
        # Compiled here, since a cached .pyc can hide an edit made within the same second.
        exec(compile(Path(source.file).read_bytes(), source.file, "exec"), vars(module))
    else:
        module = importlib.import_module(str(source.module))
    try:
        return operator.attrgetter(source.attribute)(module)
    except AttributeError:
        known = [name for name, item in vars(module).items() if hasattr(item, "inputs")]
        listed = f"Its families are: {', '.join(known)}." if known else "Define it there."
        place = source.file or source.module
        raise Failure(Cause.ERROR, f"{place} has no {source.attribute!r}. {listed}") from None


def _own_modules(source: Source, imported: set[str]) -> dict[str, Path]:
    """The family's file, and the modules that it imported from beside it."""
    root, found = _root(source), {}
    for name in imported:
        path = Path(getattr(sys.modules[name], "__file__", None) or "")
        if root and path.suffix == ".py" and path.is_relative_to(root):
            # Under the root there may also be a whole environment, with its libraries.
            package = path.relative_to(root).parts[0].removesuffix(".py")
            if str(path) == source.file or package == name.split(".")[0] != "paradnn":
                found[name] = path
    return found


def _fields(family: type) -> dict[str, tuple[Any, Any]]:
    """Each argument's annotation and default."""
    try:
        hints = typing.get_type_hints(family.__init__ if is_nnx(family) else family)  # type: ignore[misc]
    except (NameError, TypeError):
        hints = {}
    return {
        name: (hints.get(name, parameter.annotation), parameter.default)
        for name, parameter in inspect.signature(family.__init__).parameters.items()  # type: ignore[misc]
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
        return Axis(tuple(others), words, default, positive=False)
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
    return Axis(kinds, (), default, positive=False)
