"""Appending records to a run folder, so that no accident loses a finished one."""

import errno
import fcntl
import os
from contextlib import ExitStack, suppress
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
    """Holds a run folder against other runs, and writes one new file in it for each header.

    Runs that name different `part`s, as shards do, may hold the folder together.
    """

    def __init__(self, folder: Path, part: str | None = None) -> None:
        self.folder, self._part = folder, part
        self._files: dict[bytes, FileIO] = {}
        self._held = ExitStack()

    def __enter__(self) -> Self:
        make_folder(self.folder)
        with ExitStack() as held:
            self._lock = held.enter_context(self._take(".lock", shared=self._part is not None))
            if self._part is not None:
                self._lock = held.enter_context(self._take(f".lock-{self._part}", shared=False))
            self._reserve()
            self._held = held.pop_all()
        return self

    def _take(self, name: str, shared: bool) -> FileIO:
        try:
            file = FileIO(self.folder / name, "a+")
        except OSError as error:
            raise self._cannot_write(error) from None
        # Some network drives cannot lock. Unique file names keep the folder whole even so.
        with suppress(OSError):
            try:
                fcntl.flock(file, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
            except BlockingIOError:
                file.close()
                raise RunError(
                    f"{self.folder}: another run is writing here. Wait for it, "
                    "or choose another --out."
                ) from None
        return file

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

    def append(self, header: Header, record: Record) -> None:
        """Put the record on the disk, in the file that starts with `header`."""
        lines = encode(header), encode(record)
        try:
            self._append(*lines)
        except OSError as error:
            self._release_reserve()
            with suppress(OSError):
                self._append(*lines)
            raise self._cannot_write(error) from None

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
            "Free some space or mend the folder's permissions, then run the same command to go on."
        )

    def __exit__(self, *exception: object) -> None:
        for file in self._files.values():
            file.close()
        self._release_reserve()
        self._held.close()
