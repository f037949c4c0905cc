"""`paradnn.pack`."""

import os
from pathlib import Path

from paradnn.api.common import open_runs
from paradnn.errors import InputError
from paradnn.store.files import write_whole
from paradnn.store.source import RunPath, locate, pack_run


def pack(run: RunPath, *, out: str | os.PathLike[str] | None = None) -> Path:
    """Write a run and its report as one zip, which is accepted wherever a run is."""
    open_runs([run])
    source = locate(run)
    target = Path(f"{source.name.removesuffix('.zip')}.zip" if out is None else out)
    if target.resolve() == source.path.resolve():
        raise InputError(f"{target} is packed already. Name another file with --out.")
    write_whole(target, pack_run(source))
    return target
