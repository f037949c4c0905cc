"""Closed copies of a run's records in a folder that outlives the runtime.

Drive uploads late and has lost files that were appended to, so a mirror's files never change.
Kaggle's output breaks at about 500 files, so small files are merged into larger ones.
"""

import os
import re
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Self

from paradnn.errors import InputError, ParadnnError
from paradnn.store.files import make_folder, write_closed
from paradnn.store.reader import ResultsFile, missing_from, read_folder

EVERY_SECONDS = 20
# This many files become one of the next tier, so twelve hours leave fewer than fifty.
MERGE_COUNT = 10
# Where Colab, Linux and macOS put a mounted drive.
_MOUNT_POINT = re.compile(r"/content/g?drive(?=/)|/((run/)?media/[^/]+|mnt|Volumes)/[^/]+(?=/)")


def prepare_mirror(folder: Path) -> None:
    """Make the folder, but not in place of a drive that is not mounted."""
    mount = _MOUNT_POINT.match(folder.absolute().as_posix())
    if mount and not Path(mount[0]).exists():
        raise InputError(f"--mirror: {mount[0]} is not there. Mount it, or name another folder.")
    make_folder(folder)


class Mirror:
    """Copies what it is given every `EVERY_SECONDS`, even in the middle of a long variant."""

    def __init__(self, folder: Path, announce: Callable[[str], None]) -> None:
        self._folder, self._announce = folder.absolute(), announce
        real = folder.resolve()
        self._mount = next(place for place in (real, *real.parents) if os.path.ismount(place))
        # All that the mirror should hold, and the part of that which is not written yet.
        self._everything = read_folder(folder, [])
        self._waiting: list[ResultsFile] = []
        self._sizes = self._list_sizes()
        # The files of this run that are not merged yet, by header and tier.
        self._unmerged: dict[tuple[tuple[str, str], int], dict[Path, ResultsFile]] = {}
        self._superseded: list[Path] = []
        self._lock, self._closing = threading.Lock(), threading.Event()
        self._thread = threading.Thread(target=self._keep_up, daemon=True)
        self._is_behind = False

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._closing.set()
        self._thread.join()

    def add(self, file: ResultsFile) -> None:
        with self._lock:
            self._waiting.append(file)

    def _keep_up(self) -> None:
        while not self._closing.wait(EVERY_SECONDS):
            self.flush()
        self.flush()

    def flush(self) -> None:
        with self._lock:
            new, self._waiting = self._waiting, []
        self._everything += new
        try:
            if self._is_behind or not self._is_intact():
                self._repair()
            else:
                self._write(new, tier=0)
        except (OSError, ParadnnError) as error:
            if not self._is_behind or self._closing.is_set():
                self._announce(
                    f"Warning: the mirror is behind. {error} The results are safe in the run's "
                    "own folder, and are copied once the mirror is back."
                )
            self._is_behind = True

    def _list_sizes(self) -> dict[Path, int]:
        return {path: path.stat().st_size for path in self._folder.glob("*.jsonl")}

    def _is_intact(self) -> bool:
        is_there = self._folder.is_dir() and os.path.ismount(self._mount)
        return is_there and self._sizes.items() <= self._list_sizes().items()

    def _repair(self) -> None:
        # Making the parents again would put the mirror on the local disk, under the mount point.
        if not (self._folder.parent.is_dir() and os.path.ismount(self._mount)):
            raise InputError(f"{self._folder} has gone, as if its drive were no longer mounted.")
        self._folder.mkdir(exist_ok=True)
        self._sizes, self._unmerged, self._superseded = self._list_sizes(), {}, []
        if missing := missing_from(read_folder(self._folder, []), self._everything):
            self._write(missing, tier=0)
            self._announce(f"The mirror {self._folder} had lost results. They were copied again.")
        self._is_behind = False

    def _write(self, files: list[ResultsFile], tier: int) -> None:
        for file in missing_from([], files):
            path = write_closed(self._folder, file.header, file.records, make_parents=False)
            self._sizes[path] = path.stat().st_size
            unmerged = self._unmerged.setdefault((file.header.origin, tier), {})
            unmerged[path] = file
            if len(unmerged) == MERGE_COUNT:
                if tier == 0:
                    self._remove_superseded()
                self._write(list(unmerged.values()), tier + 1)
                self._superseded += unmerged
                unmerged.clear()

    def _remove_superseded(self) -> None:
        """They stay until the next merge, which gives a drive minutes to upload their successor."""
        for path in self._superseded:
            del self._sizes[path]
            with suppress(OSError):
                path.unlink()
        self._superseded = []
