"""A family that is not built in: where it comes from, and what it turned out to have."""

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path
from typing import Any

from paradnn.errors import InputError, suggest
from paradnn.spec.axes import Axis
from paradnn.spec.families import FAMILIES

ENTRY_POINTS = "paradnn.families"


@dataclass(frozen=True)
class Source:
    """How a worker finds the class: in `file`, in `module`, or as a `pickle` of the
    class itself.
    """

    name: str
    attribute: str = ""
    file: str | None = None
    module: str | None = None
    pickle: bytes | None = field(default=None, repr=False)
    # Folders to import from, besides the worker's own path.
    folders: tuple[str, ...] = ()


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


Describe = Callable[[Source], Plugin]


def _is_reserved(name: str) -> bool:
    return name in FAMILIES and not FAMILIES[name].yields_name


def is_built_in(name: str) -> bool:
    """Whether a sweep's `family`, in lower case, means a built-in one."""
    return _is_reserved(name) or (
        name in FAMILIES and name not in map(str.lower, installed_families())
    )


def installed_families() -> dict[str, metadata.EntryPoint]:
    points = metadata.entry_points(group=ENTRY_POINTS)
    return {point.name: point for point in points if not _is_reserved(point.name.lower())}


def find_source(family: Any, folder: Path) -> Source:
    """The source that a sweep's `family` names. A file's path is relative to `folder`."""
    folders = (str(folder.resolve()),)
    if isinstance(family, type):
        import cloudpickle

        try:
            return _named(
                Source(family.__name__, pickle=cloudpickle.dumps(family), folders=folders)
            )
        except TypeError as error:
            raise InputError(
                f"{family.__name__} cannot be sent to a worker: {error}. Put it in a file."
            ) from None
    text = str(family).strip()
    installed = installed_families()
    for name, point in installed.items():
        if name.lower() == text.lower():
            return Source(name, point.attr or "", module=point.module)
    place, _, attribute = text.rpartition(":")
    if not place or not re.fullmatch(r"[^\W\d][\w.]*", attribute):
        raise InputError(
            f"unknown family {family!r}. {suggest(text, [*FAMILIES, *installed])} "
            'Or name your own, as "my_models.py:Mlp".'
        )
    name = attribute.rpartition(".")[2]
    if not place.lower().endswith(".py"):
        return _named(Source(name, attribute, module=place, folders=folders))
    file = (folder / Path(place).expanduser()).resolve()
    if not os.path.isfile(file):
        raise InputError(f"there is no file {file}. Give its path relative to the sweep file.")
    return _named(Source(name, attribute, file=str(file)))


def _named(source: Source) -> Source:
    if _is_reserved(source.name):
        raise InputError(f"a built-in family is called {source.name!r} too. Rename the class.")
    return source
