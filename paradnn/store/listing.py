"""The files below a folder or inside a zip, which is never unpacked."""

import os
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import IO

from paradnn.errors import InputError

MOST_ZIP_ENTRIES = 100_000
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError)


@dataclass(frozen=True)
class StoredFile:
    """A file at `path`, or the `member` of the zip at `path`."""

    path: Path
    size: int
    member: str | None = None

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        if self.member is not None:
            with _opened_zip(self.path) as archive, archive.open(self.member) as file:
                yield file
            return
        with _readable(self.path), self.path.open("rb") as file:
            yield file

    def read(self) -> bytes:
        with self.open() as file:
            # The stated size bounds the read, whatever the compressed data would expand to.
            return file.read(-1 if self.member is None else self.size)


Listing = dict[PurePosixPath, StoredFile]


@contextmanager
def _readable(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(
            f"{path}: cannot be read: {error.strerror}. Check the path and its permissions."
        ) from None


@contextmanager
def _opened_zip(path: Path) -> Iterator[zipfile.ZipFile]:
    try:
        with _readable(path), zipfile.ZipFile(path) as archive:
            yield archive
    except _ZIP_ERRORS as error:
        raise InputError(
            f"{path}: a damaged zip ({error}). Download it again, or unpack it and name the folder."
        ) from None


def _is_hidden(name: str) -> bool:
    """Jupyter's checkpoints and the Finder's resource forks are among these."""
    return name.startswith(".") or name == "__MACOSX"


def list_folder(folder: Path, only: tuple[str, ...] | None = None) -> Listing:
    """With `only`, just the folder itself and the subfolders of those names."""
    found: Listing = {}
    seen: set[str] = set()
    with _readable(folder):
        os.scandir(folder).close()
        for parent, subfolders, names in os.walk(folder, followlinks=True):
            if (real := os.path.realpath(parent)) in seen:
                subfolders.clear()
                continue
            seen.add(real)
            subfolders[:] = [n for n in subfolders if not _is_hidden(n) and (not only or n in only)]
            for path in (Path(parent, name) for name in names if not _is_hidden(name)):
                if (only or path.suffix.lower() in (".jsonl", ".zip")) and path.is_file():
                    place = PurePosixPath(path.relative_to(folder).as_posix())
                    found[place] = StoredFile(path, path.stat().st_size)
    return found


def list_zip(path: Path) -> Listing:
    with _opened_zip(path) as archive:
        entries = archive.infolist()
    if len(entries) > MOST_ZIP_ENTRIES:
        raise InputError(
            f"{path}: has over {MOST_ZIP_ENTRIES:,} files. Unpack it yourself and name the folder."
        )
    found: Listing = {}
    for entry in entries:
        place = PurePosixPath(entry.filename.replace("\\", "/"))
        if place.is_absolute() or ".." in place.parts or entry.filename[1:2] == ":":
            raise InputError(
                f"{path}: the entry {entry.filename!r} points outside the zip. "
                "Make it again with `paradnn pack`."
            )
        if not entry.filename.endswith(("/", "\\")) and not any(map(_is_hidden, place.parts)):
            found[place] = StoredFile(path, entry.file_size, entry.filename)
    return found
