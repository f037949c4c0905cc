"""Appending records to a run folder, so that no accident loses a finished one."""

import errno
import fcntl
import os
from contextlib import suppress
from io import FileIO
from pathlib import Path
from typing import Self

from paradnn.errors import RunError
from paradnn.store.files import encode, make_folder, new_file_name
from paradnn.store.records import Header, Record

# The lock file holds this much of the disk, to give up for the record in hand when it fills.
RESERVE_BYTES = 128 * 1024


def _write(file: FileIO, data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        rest = rest[file.write(rest) :]
    os.fsync(file.fileno())


class RunWriter:
    """Holds a run folder against other runs, and writes one new file in it."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._file: FileIO | None = None

    def __enter__(self) -> Self:
        make_folder(self.folder)
        try:
            self._lock = FileIO(self.folder / ".lock", "a")
        except OSError as error:
            raise self._cannot_write(error) from None
        try:
            # Some network drives cannot lock. Unique file names keep the folder whole even so.
            with suppress(OSError):
                self._take_lock()
            self._reserve()
        except RunError:
            self._lock.close()
            raise
        return self

    def _take_lock(self) -> None:
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise RunError(
                f"{self.folder}: another run is writing here. Wait for it, or choose another --out."
            ) from None

    def _reserve(self) -> None:
        try:
            self._lock.truncate(0)
            _write(self._lock, os.urandom(RESERVE_BYTES))
        except OSError as error:
            self._release_reserve()
            # A cap on the size of one file leaves room for the rescue file in any case.
            if error.errno != errno.EFBIG:
                raise self._cannot_write(error) from None

    def _release_reserve(self) -> None:
        with suppress(OSError):
            self._lock.truncate(0)

    def append(self, header: Header, *records: Record) -> None:
        """Put the records on the disk. The first call creates the file, which starts with `header`."""
        data = b"".join(map(encode, records))
        try:
            self._append(header, data)
        except OSError as error:
            self._abandon_file()
            self._release_reserve()
            try:
                self._append(header, data)
            except OSError:
                self._abandon_file()
            raise self._cannot_write(error) from None

    def _append(self, header: Header, data: bytes) -> None:
        if self._file is None:
            self._file, self._whole = FileIO(self.folder / new_file_name(), "x"), 0
            data = encode(header) + data
        _write(self._file, data)
        self._whole += len(data)

    def _abandon_file(self) -> None:
        """Close the file, without the part of a line that a failed write left in it."""
        if self._file is not None:
            with suppress(OSError), self._file as file:
                file.truncate(self._whole)
                if not self._whole:
                    Path(str(file.name)).unlink()
            self._file = None

    def _cannot_write(self, error: OSError) -> RunError:
        return RunError(
            f"{self.folder}: cannot write: {error.strerror}. The results so far are kept. "
            "Free some space or mend the folder's permissions, then run the same command to go on."
        )

    def __exit__(self, *exception: object) -> None:
        if self._file is not None:
            self._file.close()
        self._release_reserve()
        self._lock.close()
