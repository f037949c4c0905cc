"""Finding the run that a user names: a folder, a zip or a reference run, or a run inside one."""

import io
import json
import os
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any

from paradnn.errors import InputError, suggest
from paradnn.resources import reference_runs
from paradnn.store.listing import Listing, list_folder, list_zip
from paradnn.textfile import encodable
from paradnn.units import si

RunPath = str | os.PathLike[str]

MOST_UNPACKED_BYTES = 10**9
LONGEST_HEADER = 10**6
_EXTRAS = ("profiles", "probes", "colocations")
_DATA = ("*.jsonl", *(f"{folder}/*" for folder in _EXTRAS))
_PACKED = (*_DATA, "*.txt", "report/*", "report/figures/*")
_SUBFOLDERS = (*_EXTRAS, "report", "figures")


@dataclass(frozen=True, eq=False)
class RunSource:
    """`path` is the folder or zip that holds it, and `files` are relative to the run itself."""

    path: Path
    name: str
    files: Listing

    def names(self, *patterns: str) -> list[str]:
        return sorted(
            str(place)
            for place in self.files
            for pattern in patterns
            if len(place.parts) == pattern.count("/") + 1 and place.match(pattern)
        )

    def read(self, name: str) -> bytes:
        return self.files[PurePosixPath(name)].read()

    @cached_property
    def headers(self) -> list[dict[str, Any]]:
        """The first line of each results file, unchecked. Other JSON Lines files give none."""
        found = []
        for name in self.names("*.jsonl"):
            with (
                self.files[PurePosixPath(name)].open() as file,
                suppress(ValueError, RecursionError),
            ):
                found.append(json.loads(file.readline(LONGEST_HEADER)))
        return [line for line in found if isinstance(line, dict) and "format_version" in line]

    @property
    def origins(self) -> set[tuple[str, str]]:
        """Copies of a run have one of these in common, whatever their format."""
        return {(str(line.get("created")), str(line.get("platform"))) for line in self.headers}


def called(sources: Sequence[RunSource], name: str, sweep: str) -> list[RunSource]:
    """The runs of this name or, if there are none, those of this sweep."""
    named = [source for source in sources if source.name.removesuffix(".zip") == name]
    return named or [s for s in sources if any(line.get("sweep") == sweep for line in s.headers)]


def folder_source(folder: Path) -> RunSource:
    return RunSource(folder, encodable(folder.resolve().name), list_folder(folder, _SUBFOLDERS))


def _zip_sources(path: Path) -> Iterator[RunSource]:
    files = list_zip(path)
    roots = {place.parent for place in files if place.suffix == ".jsonl"}
    roots |= {place.parent.parent for place in files if place.parent.name in _EXTRAS}
    for root in sorted(roots):
        inside = {p.relative_to(root): file for p, file in files.items() if p.is_relative_to(root)}
        yield RunSource(path, root.name or encodable(path.name), inside)


def find_runs(folder: Path) -> Iterator[RunSource]:
    """Every run below a folder, those in zips included. Unrelated files are passed over."""
    files = list_folder(folder)
    parents = sorted({place.parent for place in files if place.suffix == ".jsonl"})
    found = [folder_source(folder / parent) for parent in parents]
    for place in sorted(place for place in files if place.suffix.lower() == ".zip"):
        with suppress(InputError):
            found += [source for source in _zip_sources(folder / place) if source.headers]
    return (source for source in found if source.headers)


def locate(run: RunPath, name: str = "", sweep: str = "") -> RunSource:
    """What a RUN names. Of several runs inside it, the one of that name or sweep is taken."""
    path = Path(run)
    if os.path.isdir(path):
        source = folder_source(path)
        is_run = source.headers or source.names(*(f"{folder}/*.json" for folder in _EXTRAS))
        found = [source] if is_run else list(find_runs(path)) or [source]
    elif not os.path.exists(path):
        shipped = reference_runs()
        if str(run) not in shipped:
            raise InputError(
                f"{run}: neither a folder nor a reference run. {suggest(path.name, shipped)}"
            )
        return folder_source(shipped[str(run)])
    elif path.suffix.lower() == ".zip" or zipfile.is_zipfile(path):
        found = list(_zip_sources(path))
        found = [source for source in found if source.headers] or found
    else:
        raise InputError(
            f"{run}: a run is a folder or a zip, and this is neither. Unpack it if it is another "
            "kind of archive, or convert another tool's results with `paradnn import`."
        )
    return _as_one(path, called(found, name, sweep) or found, found)


def _as_one(path: Path, wanted: list[RunSource], found: list[RunSource]) -> RunSource:
    """The first wanted run with its copies, such as its mirror. The others must be among them."""
    copies = wanted[:1]
    while related := [
        source
        for source in found
        if source not in copies and any(source.origins & copy.origins for copy in copies)
    ]:
        copies += related
    if any(source not in copies for source in wanted):
        listed = ", ".join(dict.fromkeys(source.name for source in wanted))
        raise InputError(f"{path}: holds several runs ({listed}). Name one, unpacking if need be.")
    files: Listing = {}
    for copy in copies:
        for place in map(PurePosixPath, copy.names(*_PACKED)):
            # Of two copies of a file that was appended to, the longer is the later.
            if place not in files or copy.files[place].size > files[place].size:
                files[place] = copy.files[place]
    if sum(file.size for file in files.values() if file.member) > MOST_UNPACKED_BYTES:
        raise InputError(
            f"{path}: unpacks to over {si(MOST_UNPACKED_BYTES, 'B')}. "
            "If you trust it, unpack it yourself and name the folder."
        )
    return RunSource(path, encodable(path.resolve().name), files)


def pack_run(source: RunSource) -> bytes:
    """A zip of the run's results, extras and report."""
    return zipped({encodable(name): source.read(name) for name in source.names(*_PACKED)})


def zipped(files: Mapping[str, bytes]) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()
