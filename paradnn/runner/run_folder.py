"""A run's folder while it is being written: what it held, what is added, and the mirror."""

import threading
from contextlib import ExitStack
from typing import Self

from paradnn.runner.progress import Display
from paradnn.runner.request import Request
from paradnn.store.files import make_folder, write_closed
from paradnn.store.mirror import Mirror, missing_from
from paradnn.store.platforms import Platform, group_by_platform
from paradnn.store.reader import ResultsFile, read_files, read_folder
from paradnn.store.records import Header, Record
from paradnn.store.writer import RunWriter
from paradnn.units import counted


class RunFolder:
    def __init__(self, request: Request, display: Display) -> None:
        self._request, self._display = request, display
        self._lock = threading.Lock()
        self._mirror: Mirror | None = None
        self.platforms: list[Platform] = []

    def __enter__(self) -> Self:
        request, shard = self._request, self._request.shard
        with ExitStack() as stack:
            part = f"{shard.number}-of-{shard.count}" if shard else None
            self._writer = stack.enter_context(RunWriter(request.folder, part))
            self.platforms = group_by_platform(self._restore())
            if request.mirror:
                self._mirror = stack.enter_context(Mirror(request.mirror, self._display.announce))
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._stack.close()

    def _restore(self) -> list[ResultsFile]:
        """Bring the folder and the mirror up to date with each other and with earlier outputs."""
        request = self._request
        notices: list[str] = []
        held = read_folder(request.folder, notices)
        mirrored = []
        if request.mirror:
            make_folder(request.mirror)
            mirrored = read_folder(request.mirror, notices)
        earlier = [file for source in request.resume_from for file in read_files(source, notices)]
        restored = missing_from(held, mirrored + earlier)
        for file in restored:
            write_closed(request.folder, file.header, file.records)
        if request.mirror:
            for file in missing_from(mirrored, held + restored):
                write_closed(request.mirror, file.header, file.records)
        if count := sum(record.role == "variant" for file in restored for record in file.records):
            notices.append(f"Restored {counted(count, 'record')} into {request.folder}.")
        for notice in notices:
            self._display.announce(notice)
        return held + restored

    def add_header(self, header: Header, platform: Platform) -> None:
        """A header is written with its first record, or at once if it has a new peak to state."""
        with self._lock:
            before = (
                (platform.user_peaks(), platform.bandwidth_peak()) if platform.headers else None
            )
            platform.headers.append(header)
            if before and before != (platform.user_peaks(), platform.bandwidth_peak()):
                write_closed(self._request.folder, header, [])
                if self._mirror:
                    self._mirror.add(header, [])

    def add_record(self, header: Header, platform: Platform, record: Record) -> None:
        with self._lock:
            # First, so that the mirror has it even if the local disk is full.
            if self._mirror:
                self._mirror.add(header, [record])
            self._writer.append(header, record)
            platform.add(record)
            if record.role == "variant":
                self._display.finished(record)
