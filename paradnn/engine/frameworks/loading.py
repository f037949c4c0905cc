"""Running a user's code, to get the class or function of a family. No framework is imported."""

import dataclasses
import hashlib
import importlib
import operator
import os
import pickle
import sys
import types
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from paradnn.errors import suggest
from paradnn.protocol import Failure
from paradnn.scratch import scratch_folder
from paradnn.spec.plugin import KERAS_APPLICATIONS, Plugin, Source
from paradnn.store.records import Cause

_loaded: dict[tuple[Source, str], Any] = {}
# What the last family added to the module path.
_folders: list[str] = []


def load_source(source: Source) -> tuple[Any, dict[str, bytes], str]:
    """The family, the user's files that it is made of by relative path, and their digest."""
    with _isolated_imports(source) as own_modules:
        family, root = _load(source), _root(source) or Path()
        paths = own_modules().values()
        files = {str(path.relative_to(root)): path.read_bytes() for path in paths}
        origin = getattr(sys.modules.get(getattr(family, "__module__", "")), "__file__", None)
    code = source.pickle or source.config or (Path(origin).read_bytes() if origin else b"")
    digest = hashlib.sha256(repr((code, sorted(files.items()))).encode()).hexdigest()[:16]
    return family, files, digest


def load_plugin(plugin: Plugin) -> Any:
    """The family, from the copies of its files that the plug-in carries."""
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
    # Keras reads it on import.
    os.environ["KERAS_BACKEND"] = "jax"
    if source.config is not None:
        return importlib.import_module("paradnn.engine.frameworks.huggingface").family_of(source)
    if source.pickle:
        return pickle.loads(source.pickle)
    if source.file:
        name = f"paradnn_plugin_{hashlib.sha256(source.file.encode()).hexdigest()[:8]}"
        module = sys.modules[name] = types.ModuleType(name)
        module.__file__ = source.file
        code = Path(source.file).read_bytes()
        if b"KERAS_BACKEND" in code:
            # Keras is then on JAX before the file can choose another backend.
            importlib.import_module("keras")
        # Compiled here, since a cached .pyc can hide an edit made within the same second.
        exec(compile(code, source.file, "exec"), vars(module))
    else:
        module = importlib.import_module(str(source.module))
    try:
        return operator.attrgetter(source.attribute)(module)
    except AttributeError:
        known = [name for name, item in vars(module).items() if hasattr(item, "inputs")]
        listed = f"Its families are: {', '.join(known)}." if known else "Define it there."
        if source.module == KERAS_APPLICATIONS:
            listed = suggest(source.attribute, [name for name in dir(module) if name[0].isupper()])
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
