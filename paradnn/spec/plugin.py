"""A family that is not built in: where it comes from, and what it turned out to have."""

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from importlib import metadata
from pathlib import Path
from typing import Any

from paradnn.errors import InputError, suggest
from paradnn.spec.axes import Axis
from paradnn.spec.families import FAMILIES

ENTRY_POINTS = "paradnn.families"
HUGGINGFACE = "huggingface"
KERAS_APPLICATIONS = "keras.applications"


class Framework(StrEnum):
    LINEN = "Flax Linen"
    NNX = "Flax NNX"
    KERAS = "Keras"
    PYTORCH = "PyTorch"

    @property
    def is_flax(self) -> bool:
        return self in (Framework.LINEN, Framework.NNX)

    @property
    def caveat(self) -> str | None:
        """What anyone who reads the speed of its models should know."""
        if self.is_flax:
            return None
        return f"A {self} model runs through JAX here, so its speed is XLA's and not {self}'s own."


@dataclass(frozen=True)
class Source:
    """How a worker finds the class: in `file`, in `module`, as a `pickle` of the class itself, or
    from a Hugging Face `config`.
    """

    name: str
    attribute: str = ""
    file: str | None = None
    module: str | None = None
    pickle: bytes | None = field(default=None, repr=False)
    # Folders to import from, besides the worker's own path.
    folders: tuple[str, ...] = ()
    # The text of a config.json, and what the sweep calls it.
    config: str | None = field(default=None, repr=False)
    config_name: str | None = None


@dataclass(frozen=True)
class Plugin:
    """A source that a worker has loaded.

    `files` holds the user's code by relative path. Workers run these copies, so neither an edit
    during a run nor a machine without the files changes the model.
    """

    source: Source
    axes: Mapping[str, Axis]
    takes_dtype: bool
    files: Mapping[str, bytes] = field(repr=False)
    digest: str
    framework: Framework = Framework.LINEN
    # What the user should be told about it.
    notice: str | None = None

    @property
    def extra(self) -> str | None:
        """The extra of this package that installs its framework."""
        if self.source.config is not None:
            return HUGGINGFACE
        return {Framework.KERAS: "keras", Framework.PYTORCH: "torch"}.get(self.framework)


Describe = Callable[[Source], Plugin]


def _is_reserved(name: str) -> bool:
    return name in FAMILIES and not FAMILIES[name].yields_name


def is_built_in(name: str) -> bool:
    """Whether a sweep's `family`, in lower case, means a built-in one."""
    return _is_reserved(name) or (
        name in FAMILIES and name not in map(str.lower, installed_families())
    )


def is_huggingface(name: str) -> bool:
    return name == HUGGINGFACE and name not in map(str.lower, installed_families())


def installed_families() -> dict[str, metadata.EntryPoint]:
    points = metadata.entry_points(group=ENTRY_POINTS)
    return {point.name: point for point in points if not _is_reserved(point.name.lower())}


def find_source(family: Any, folder: Path) -> Source:
    """The source that a sweep's `family` names. A file's path is relative to `folder`."""
    folders = (str(folder.resolve()),)
    if callable(family):
        return _pickled(family, folders)
    text = str(family).strip()
    installed = installed_families()
    for name, point in installed.items():
        if name.lower() == text.lower():
            return Source(name, point.attr or "", module=point.module)
    is_application = text.startswith(f"{KERAS_APPLICATIONS}.") and ":" not in text
    place, _, attribute = text.rpartition("." if is_application else ":")
    if not place or not re.fullmatch(r"[^\W\d][\w.]*", attribute):
        raise InputError(
            f"unknown family {family!r}. {suggest(text, [*FAMILIES, HUGGINGFACE, *installed])} "
            'Or name your own, as "my_models.py:Mlp".'
        )
    name = attribute.rpartition(".")[2]
    if not place.lower().endswith(".py"):
        return _named(Source(name, attribute, module=place, folders=folders))
    file = (folder / Path(place).expanduser()).resolve()
    if not os.path.isfile(file):
        raise InputError(f"there is no file {file}. Give its path relative to the sweep file.")
    return _named(Source(name, attribute, file=str(file)))


def _pickled(family: Any, folders: tuple[str, ...]) -> Source:
    import cloudpickle

    name = getattr(family, "__name__", None)
    if name is None:
        raise InputError(
            f"the family is an instance of {type(family).__name__}. Give the class itself, or a "
            "function that builds a Keras model."
        )
    if family.__module__.startswith("keras.src.applications."):
        return Source(name, name, module=KERAS_APPLICATIONS, folders=folders)
    try:
        return _named(Source(name, pickle=cloudpickle.dumps(family), folders=folders))
    except TypeError as error:
        raise InputError(f"{name} cannot be sent to a worker: {error}. Put it in a file.") from None


def _named(source: Source) -> Source:
    if _is_reserved(source.name):
        raise InputError(f"a built-in family is called {source.name!r} too. Rename the class.")
    return source
