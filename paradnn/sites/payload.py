"""This installed paradnn and a user's files, packed into one string for a notebook to carry."""

import base64
import io
import tarfile
from collections.abc import Iterable, Mapping
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement

from paradnn.errors import RunError
from paradnn.resources import reference_runs, shipped_sweeps

# Kaggle refuses a source of a million bytes.
MOST_BYTES = 800_000


def payload(
    own_files: Mapping[str, bytes], references: Iterable[str] = (), extras: Iterable[str] = ()
) -> str:
    """It unpacks to `paradnn/` and `requirements.txt`, beside `own_files`."""
    package = Path(__file__).parents[1]
    paths = {
        f"paradnn/{path.relative_to(package).as_posix()}": path
        for path in sorted(package.rglob("*"))
        if path.is_file() and not {"__pycache__", "shipped"} & {*path.relative_to(package).parts}
    }
    paths |= {f"paradnn/shipped/sweeps/{path.name}": path for path in shipped_sweeps().values()}
    for name in references:
        place, folder = f"paradnn/shipped/results/reference/{name}", reference_runs()[name]
        paths |= {f"{place}/{path.name}": path for path in sorted(folder.glob("*.jsonl"))}
    files = {name: path.read_bytes() for name, path in paths.items()}
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:xz") as archive:
        for name, content in {
            **files,
            "requirements.txt": _requirements(extras),
            **own_files,
        }.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return base64.b85encode(buffer.getvalue()).decode()


def _requirements(extras: Iterable[str]) -> bytes:
    try:
        required = metadata.requires("paradnn") or []
    except metadata.PackageNotFoundError:
        raise RunError("paradnn is not installed here. Run `pip install .` first.") from None
    settings = [{"extra": extra} for extra in ("", *extras)]
    return "\n".join(
        f"{each.name}{each.specifier}"
        for each in map(Requirement, required)
        if not each.marker or any(map(each.marker.evaluate, settings))
    ).encode()
