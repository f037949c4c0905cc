"""Where a run's files are: a folder, a shipped reference run, or a zip, which is never unpacked."""

import io
import os
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import IO

from paradnn.errors import InputError, suggest
from paradnn.resources import reference_runs
from paradnn.units import si

RunPath = str | os.PathLike[str]

MOST_UNPACKED_BYTES = 10**9
MOST_ZIP_ENTRIES = 100_000
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError)


class RunSource:
    def __init__(self, path: Path) -> None:
        self.path, self.name = path, path.resolve().name

    def names(self, pattern: str) -> list[str]:
        """The files that match, relative to the run, without hidden ones."""
        found = (path for path in self.path.glob(pattern) if not path.name.startswith("."))
        return sorted(path.relative_to(self.path).as_posix() for path in found if path.is_file())

    @contextmanager
    def open(self, name: str) -> Iterator[IO[bytes]]:
        try:
            with (self.path / name).open("rb") as file:
                yield file
        except OSError as error:
            raise InputError(f"{self.path / name}: cannot be read: {error.strerror}.") from None


class ZipSource(RunSource):
    """The run is at the zip's root, or in its one folder."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        with self._opened() as archive:
            entries = archive.infolist()
        if (
            len(entries) > MOST_ZIP_ENTRIES
            or sum(e.file_size for e in entries) > MOST_UNPACKED_BYTES
        ):
            raise InputError(
                f"{path}: unpacks to over {si(MOST_UNPACKED_BYTES, 'B')} or "
                f"{MOST_ZIP_ENTRIES:,} files. "
                "If you trust it, unpack it yourself and name the folder."
            )
        self._members: dict[PurePosixPath, str] = {}
        for entry in entries:
            place = PurePosixPath(entry.filename.replace("\\", "/"))
            if place.is_absolute() or ".." in place.parts or entry.filename[1:2] == ":":
                raise InputError(
                    f"{path}: the entry {entry.filename!r} points outside the zip. "
                    "Make it again with `paradnn pack`."
                )
            if not entry.is_dir() and not place.name.startswith("."):
                self._members[place] = entry.filename
        roots = {place.parent for place in self._members if place.suffix == ".jsonl"}
        if len(roots) > 1:
            listed = ", ".join(sorted(map(str, roots)))
            raise InputError(f"{path}: holds several runs ({listed}). Unpack it and name them.")
        self._root = roots.pop() if roots else PurePosixPath()

    def names(self, pattern: str) -> list[str]:
        inside = (p.relative_to(self._root) for p in self._members if p.is_relative_to(self._root))
        depth = len(PurePosixPath(pattern).parts)
        return sorted(str(p) for p in inside if len(p.parts) == depth and p.match(pattern))

    @contextmanager
    def _opened(self) -> Iterator[zipfile.ZipFile]:
        try:
            with zipfile.ZipFile(self.path) as archive:
                yield archive
        except (OSError, *_ZIP_ERRORS) as error:
            raise InputError(f"{self.path}: a damaged zip ({error}). Download it again.") from None

    @contextmanager
    def open(self, name: str) -> Iterator[IO[bytes]]:
        with self._opened() as archive, archive.open(self._members[self._root / name]) as member:
            # The stated size bounds the read, whatever the compressed data would expand to.
            data = member.read(archive.getinfo(member.name).file_size)
        yield io.BytesIO(data)


def locate(run: RunPath) -> RunSource:
    """What a RUN names: a path, or else a shipped reference run."""
    path = Path(run)
    if path.is_dir():
        return RunSource(path)
    if path.is_file() and (path.suffix.lower() == ".zip" or zipfile.is_zipfile(path)):
        return ZipSource(path)
    if path.exists():
        raise InputError(
            f"{run}: a run is a folder or a zip, and this is neither. "
            "Name the folder that holds the "
            ".jsonl files, or convert another tool's results with `paradnn import`."
        )
    shipped = reference_runs()
    if str(run) not in shipped:
        remedy = suggest(path.name, shipped) if shipped else "Check the path."
        raise InputError(f"{run}: neither a folder nor a reference run. {remedy}")
    return RunSource(shipped[str(run)])


def pack_run(source: RunSource) -> bytes:
    """A zip of the run's results, profiles, probes and report."""
    buffer = io.BytesIO()
    patterns = ("*.jsonl", "*.txt", "profiles/*", "probes/*", "report/*", "report/figures/*")
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name in (name for pattern in patterns for name in source.names(pattern)):
            with source.open(name) as file:
                archive.writestr(name, file.read())
    return buffer.getvalue()
