"""Reading results files. A damaged line is reported and skipped; nothing in a file is run."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from pydantic import ValidationError

from paradnn.errors import InputError
from paradnn.spec.variant import Key
from paradnn.store.extras import Colocation, Probe, Profile
from paradnn.store.migrations import upgrade, upgrade_axes
from paradnn.store.records import FORMAT_VERSION, Header, Record
from paradnn.store.source import RunSource, folder_source

_Extra = TypeVar("_Extra", Profile, Probe, Colocation)
# Damage beyond this many lines of one file is counted, not listed.
LISTED_LINES = 5


@dataclass
class ResultsFile:
    run: str
    header: Header
    records: list[Record] = field(default_factory=list)
    out: Path | None = None


def missing_from(held: list[ResultsFile], offered: Iterable[ResultsFile]) -> list[ResultsFile]:
    """The offered records that are not held, each once, as one file for each header."""
    known: dict[tuple[str, str], dict[Key, list[Record]]] = {}
    for file in held:
        by_key = known.setdefault(file.header.origin, {})
        for record in file.records:
            by_key.setdefault(record.key, []).append(record)
    missing: dict[tuple[str, str], ResultsFile] = {}
    for file in offered:
        header, gap = file.header.origin, ResultsFile(file.run, file.header)
        if header not in known:
            # Even without records, it may state a peak.
            missing[header], known[header] = gap, {}
        for record in file.records:
            if record not in (alike := known[header].setdefault(record.key, [])):
                alike.append(record)
                missing.setdefault(header, gap).records.append(record)
        if header in missing:
            # In format 1 a file has only the peaks of its own records.
            first = missing[header].header
            peaks = first.user_peak_flops_per_second | file.header.user_peak_flops_per_second
            missing[header].header = first.having(user_peak_flops_per_second=peaks)
    return list(missing.values())


def read_files(source: RunSource, notices: list[str]) -> Iterator[ResultsFile]:
    """Every results file of a run. What had to be skipped is added to `notices`."""
    for name in source.names("*.jsonl"):
        found = _parse(source.read(name).splitlines(keepends=True), source.name, name, notices)
        if found:
            yield ResultsFile(found.run, *upgrade(found.header, found.records))


def read_folder(folder: Path, notices: list[str]) -> list[ResultsFile]:
    return list(read_files(folder_source(folder), notices))


def read_extras(
    source: RunSource, kind: type[_Extra], pattern: str, notices: list[str]
) -> Iterator[_Extra]:
    """A run's profiles, probes or colocations."""
    for name in source.names(pattern):
        try:
            extra = kind.model_validate(_versioned(source.read(name), f"{source.name}/{name}"))
            jobs = extra.jobs if isinstance(extra, Colocation) else []
            extra.header, _ = upgrade(extra.header, [job.record for job in jobs])
            yield extra
        except InputError:
            raise
        except (ValueError, RecursionError) as error:
            notices.append(f"{source.name}/{name}: damaged ({_cause(error)}), so it was skipped.")


def _parse(lines: Iterable[bytes], run: str, name: str, notices: list[str]) -> ResultsFile | None:
    place = f"{run}/{name}"
    found = None
    damaged = []
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            if found is None:
                found = ResultsFile(run, Header.model_validate(_versioned(line, place)))
            else:
                found.records.append(_record(found.header, line))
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


def _record(header: Header, line: bytes) -> Record:
    record = upgrade_axes(header, Record.model_validate_json(line))
    if record.variant.id != record.variant_id:
        raise ValueError("its axes do not match its variant_id")
    return record


def _versioned(text: bytes, place: str) -> object:
    fields = json.loads(text)
    version = fields.get("format_version") if isinstance(fields, dict) else None
    if not isinstance(version, int):
        raise ValueError("no format_version")
    if version > FORMAT_VERSION:
        raise InputError(
            f"{place}: written in results format {version}, and this paradnn reads up to "
            f"{FORMAT_VERSION}. Upgrade paradnn to open it."
        )
    return fields


def _cause(error: Exception) -> str:
    if not isinstance(error, ValidationError):
        return "not JSON" if isinstance(error, json.JSONDecodeError) else str(error)
    first = error.errors()[0]
    if first["type"] == "json_invalid":
        return "not JSON"
    return ": ".join([*map(str, first["loc"][:1]), first["msg"]])
