"""Naming and encoding results files, and writing whole files that appear at once."""

import errno
import itertools
import time
import uuid
from collections.abc import Iterable
from pathlib import Path

from paradnn.errors import InputError, RunError
from paradnn.store.records import Header, Record

_files_named = itertools.count()


def encode(line: Header | Record) -> bytes:
    # A header states every field, since some defaults belong to the version that wrote it.
    terse = isinstance(line, Record)
    return line.model_dump_json(exclude_none=True, exclude_defaults=terse).encode() + b"\n"


def encode_file(header: Header, records: Iterable[Record]) -> bytes:
    return b"".join([encode(header), *map(encode, records)])


def new_file_name() -> str:
    """Unique, and sorting after this process's earlier ones, which keeps platforms in order."""
    second = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
    return f"{second}-{next(_files_named):06d}{uuid.uuid4().hex[:8]}.jsonl"


def make_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        kind = RunError if error.errno in (errno.ENOSPC, errno.EDQUOT) else InputError
        raise kind(
            f"{folder}: cannot be made a folder: {error.strerror}. Choose another place."
        ) from None


def write_closed(
    folder: Path, header: Header, records: Iterable[Record], make_parents: bool = True
) -> Path:
    """Add a finished results file to a folder."""
    path = folder / new_file_name()
    write_whole(path, encode_file(header, records), make_parents)
    return path


def write_whole(path: Path, data: bytes, make_parents: bool = True) -> None:
    """Write a file that is either complete or as it was before."""
    partial = path.parent / f".partial-{uuid.uuid4().hex[:8]}"
    try:
        if path.is_dir():
            raise InputError(f"{path}: this is a folder. Name a file in it with --out.")
        if make_parents:
            path.parent.mkdir(parents=True, exist_ok=True)
        if path.is_char_device() or path.is_fifo():
            path.write_bytes(data)
            return
        try:
            partial.write_bytes(data)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(
            f"{path}: cannot be written: {error.strerror}. Choose another place."
        ) from None
