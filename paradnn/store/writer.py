"""Appending records to a run folder, so that no accident loses a finished one."""

import errno
import os
from contextlib import ExitStack, suppress
from io import FileIO
from pathlib import Path
from typing import Self

import filelock

from paradnn.errors import RunError
from paradnn.store.files import encode, make_folder, new_file_name
from paradnn.store.records import Header, Record

# A run keeps this much of the disk in a file, to give up for the current record when it fills.
RESERVE_BYTES = 128 * 1024
# A run that is starting holds the others' locks for a moment, to see whether they are free.
LOCK_WAIT_SECONDS = 0.5


def _write(file: FileIO, data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        rest = rest[file.write(rest) :]
    os.fsync(file.fileno())


class RunWriter:
    """Holds a run folder against other runs, and writes one new file in it for each header.

    Runs that name different `part`s, as shards do, may hold the folder together.
    """

    def __init__(self, folder: Path, part: str | None = None) -> None:
        self.folder, self._part = folder, part
        suffix = f"-{part}" if part else ""
        self._lock_file = folder / f".lock{suffix}"
        self._reserve_file = folder / f".reserve{suffix}"
        self._files: dict[bytes, FileIO] = {}
        self._held = ExitStack()

    def __enter__(self) -> Self:
        make_folder(self.folder)
        with ExitStack() as held:
            held.enter_context(self._locked(self._lock_file))
            rivals = [self.folder / ".lock"] if self._part else self.folder.glob(".lock-*")
            for rival in rivals:
                self._locked(rival).close()
            self._reserve()
            self._held = held.pop_all()
        return self

    def _locked(self, path: Path) -> ExitStack:
        held = ExitStack()
        try:
            # Some network drives cannot lock. Unique file names keep the folder whole even so.
            with suppress(NotImplementedError):
                held.enter_context(filelock.FileLock(path, timeout=LOCK_WAIT_SECONDS))
        except filelock.Timeout:
            raise RunError(
                f"{self.folder}: another run is writing here. Wait for it, or choose another --out."
            ) from None
        except OSError as error:
            if error.errno not in (errno.ENOLCK, errno.EOPNOTSUPP):
                raise self._cannot_write(error) from None
        return held

    def _reserve(self) -> None:
        try:
            with FileIO(self._reserve_file, "w") as file:
                _write(file, os.urandom(RESERVE_BYTES))
        except OSError as error:
            self._release_reserve()
            # A cap on the size of one file leaves room for the rescue file in any case.
            if error.errno != errno.EFBIG:
                raise self._cannot_write(error) from None

    def _release_reserve(self) -> None:
        with suppress(OSError):
            self._reserve_file.unlink()

    def append(self, header: Header, record: Record) -> None:
        """Put the record on the disk, in the file that starts with `header`."""
        lines = encode(header), encode(record)
        try:
            self._append(*lines)
        except OSError as error:
            self._release_reserve()
            with suppress(OSError):
                self._append(*lines)
            self._require_folder()
            raise self._cannot_write(error) from None
        self._require_folder()

    def _require_folder(self) -> None:
        """An open file takes writes even when it has been deleted."""
        names = [Path(str(file.name)) for file in self._files.values()]
        if not all(path.exists() for path in (self.folder, *names)):
            raise RunError(
                f"{self.folder}: the folder or its results were moved or deleted during the run, "
                "so it has stopped. If they were moved, resume with --out and the new place."
            )

    def _append(self, header: bytes, record: bytes) -> None:
        if header not in self._files:
            self._files[header] = FileIO(self.folder / new_file_name(), "x")
        file = self._files[header]
        whole = file.tell()
        try:
            _write(file, record if whole else header + record)
        except OSError:
            # The file is given up, without the part of a line that the failed write left in it.
            with suppress(OSError), self._files.pop(header):
                file.truncate(whole)
                if not whole:
                    Path(str(file.name)).unlink()
            raise

    def _cannot_write(self, error: OSError) -> RunError:
        return RunError(
            f"{self.folder}: cannot write: {error.strerror}. The results so far are kept. "
            "Free some space or fix the folder's permissions, then run the same command to resume."
        )

    def __exit__(self, *exception: object) -> None:
        for file in self._files.values():
            file.close()
        self._release_reserve()
        self._held.close()
