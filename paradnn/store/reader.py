"""Reading results files. A damaged line is reported and skipped; nothing in a file is run."""

import codecs
import json
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import ValidationError

from paradnn.errors import InputError, suggest
from paradnn.resources import reference_runs
from paradnn.store.records import FORMAT_VERSION, Header, Record

RunPath = str | os.PathLike[str]
# Damage beyond this many lines of one file is counted, not listed.
LISTED_LINES = 5


@dataclass
class ResultsFile:
    run: str
    header: Header
    records: list[Record] = field(default_factory=list)


def locate(run: RunPath) -> Path:
    """The folder that a RUN names: a path, or else a shipped reference run."""
    path = Path(run)
    if path.is_dir():
        return path
    if path.exists():
        raise InputError(
            f"{run}: a run is a folder, and this is a file. Name the folder that holds the .jsonl "
            "files, or convert another tool's results with `paradnn import`."
        )
    shipped = reference_runs()
    if str(run) not in shipped:
        remedy = suggest(path.name, shipped) if shipped else "Check the path."
        raise InputError(f"{run}: neither a folder nor a reference run. {remedy}")
    return shipped[str(run)]


def read_folder(folder: Path, notices: list[str]) -> Iterator[ResultsFile]:
    """Every results file of a folder. What had to be skipped is added to `notices`."""
    for path in sorted(folder.glob("[!.]*.jsonl")):
        try:
            with path.open("rb") as lines:
                found = _parse(lines, folder.resolve().name, path, notices)
        except OSError as error:
            raise InputError(f"{path}: cannot be read: {error.strerror}.") from None
        if found:
            yield found


def _parse(lines: Iterable[bytes], run: str, path: Path, notices: list[str]) -> ResultsFile | None:
    place = f"{run}/{path.name}"
    found = None
    damaged = []
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            if found is None:
                found = ResultsFile(run, _parse_header(line.removeprefix(codecs.BOM_UTF8), path))
            else:
                found.records.append(Record.model_validate_json(line))
        except InputError:
            raise
        except (ValueError, RecursionError) as error:
            if found is None:
                notices.append(
                    f"{place}, line {number}: not a results header ({_cause(error)}), so the file "
                    "was skipped. Restore it from a copy, or move it out of the folder."
                )
                return None
            if b'"format_version"' in line:
                notices.append(
                    f"{place}, line {number}: a second header, so the rest was skipped. "
                    "Keep results files apart: copy them into one folder to merge runs."
                )
                break
            cause = _cause(error) if line.endswith(b"\n") else "cut off by an interrupted write"
            damaged.append(f"{place}, line {number}: damaged ({cause}), so it was skipped.")
    notices.extend(damaged[:LISTED_LINES])
    if len(damaged) > LISTED_LINES:
        notices.append(f"{place}: {len(damaged) - LISTED_LINES:,} more damaged lines were skipped.")
    return found


def _parse_header(line: bytes, path: Path) -> Header:
    fields = json.loads(line)
    version = fields.get("format_version") if isinstance(fields, dict) else None
    if not isinstance(version, int):
        raise ValueError("no format_version")
    if version > FORMAT_VERSION:
        raise InputError(
            f"{path}: written in results format {version}, and this paradnn reads up to "
            f"{FORMAT_VERSION}. Upgrade paradnn to open it."
        )
    return Header.model_validate(fields)


def _cause(error: Exception) -> str:
    if not isinstance(error, ValidationError):
        return "not JSON" if isinstance(error, json.JSONDecodeError) else str(error)
    first = error.errors()[0]
    if first["type"] == "json_invalid":
        return "not JSON"
    return ": ".join([*map(str, first["loc"][:1]), first["msg"]])
