"""Closed copies of a run's records in a folder that outlives the runtime.

Drive uploads late and has lost files that were appended to, so a mirror only ever gains new files.
"""

import threading
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Self

from paradnn.errors import ParadnnError
from paradnn.store.files import encode, write_closed
from paradnn.store.reader import ResultsFile
from paradnn.store.records import Header, Record

EVERY_SECONDS = 20


def missing_from(held: list[ResultsFile], offered: Iterable[ResultsFile]) -> list[ResultsFile]:
    """The offered records that are not held, as one file for each header."""
    seen = {(file.header.created, encode(record)) for file in held for record in file.records}
    headers = [file.header for file in held]
    missing: dict[bytes, ResultsFile] = {}
    for file in offered:
        # A file without records may still state a peak.
        if not file.records and file.header not in headers:
            missing.setdefault(encode(file.header), ResultsFile(file.run, file.header))
        for record in file.records:
            if (name := (file.header.created, encode(record))) not in seen:
                seen.add(name)
                gap = missing.setdefault(encode(file.header), ResultsFile(file.run, file.header))
                gap.records.append(record)
    return list(missing.values())


class Mirror:
    """Copies what it is given every `EVERY_SECONDS`, even in the middle of a long variant."""

    def __init__(self, folder: Path, announce: Callable[[str], None]) -> None:
        self._folder, self._announce = folder, announce
        self._waiting: list[ResultsFile] = []
        self._lock, self._closing = threading.Lock(), threading.Event()
        self._thread = threading.Thread(target=self._keep_up, daemon=True)
        self._failing = False

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._closing.set()
        self._thread.join()

    def add(self, header: Header, records: list[Record]) -> None:
        with self._lock:
            self._waiting.append(ResultsFile("", header, records))

    def _keep_up(self) -> None:
        while not self._closing.wait(EVERY_SECONDS):
            self._flush()
        self._flush()

    def _flush(self) -> None:
        with self._lock:
            taken, self._waiting = self._waiting, []
        for file in missing_from([], taken):
            try:
                write_closed(self._folder, file.header, file.records)
                self._failing = False
            except ParadnnError as error:
                with self._lock:
                    self._waiting.append(file)
                if not self._failing or self._closing.is_set():
                    self._announce(f"The mirror is behind, but the run continues. {error}")
                self._failing = True
