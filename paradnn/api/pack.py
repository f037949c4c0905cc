"""`paradnn.pack`."""

import getpass
import os
import platform
from contextlib import suppress
from pathlib import Path

from paradnn.api.common import announce, open_runs
from paradnn.errors import InputError
from paradnn.store.files import encode_file, write_whole
from paradnn.store.platforms import Platform, Run
from paradnn.store.results import Results
from paradnn.store.source import RunPath, locate, pack_run, zipped

# Names that many machines have, and that therefore tell nothing of their owner.
_COMMON_NAMES = ("", "root", "user", "admin", "ubuntu", "localhost", "runner", "kaggle", "colab")
HOW_TO_CONTRIBUTE = (
    "{zip} is fit to share. To contribute it, attach it to an issue in the repository that you "
    "installed paradnn from. Or unpack it into results/reference/CHIP-SWEEP in a clone, run "
    "`python benchmarks/reference_table.py` there, and open a pull request. Either way it is "
    "published under the Apache-2.0 licence."
)


def pack(
    run: RunPath, *, out: str | os.PathLike[str] | None = None, reference: bool = False
) -> Path:
    """Write a run and its report as one zip, which is accepted wherever a run is.

    With `reference`, the run must be fit to share as a reference run, and the zip has only its
    records.
    """
    results, source = open_runs([run]), locate(run)
    stem = source.name.removesuffix(".zip") + ("-reference" if reference else "")
    target = Path(f"{stem}.zip" if out is None else out)
    if target.resolve() == source.path.resolve():
        raise InputError(f"{target} is packed already. Name another file with --out.")
    if not reference:
        write_whole(target, pack_run(source))
        return target
    shareable = _shareable(results, source.path)
    runs = [_records_of(each, run) for each in shareable for run in each.runs.values()]
    files = {f"platform-{n}.jsonl": content for n, content in enumerate(runs, 1)}
    write_whole(target, zipped(files))
    announce(HOW_TO_CONTRIBUTE.format(zip=target))
    return target


def _shareable(results: Results, path: Path) -> list[Platform]:
    """A run may hold several platforms, as when a runtime changed. The unfit ones are left out."""
    # Imported late, since a plain pack needs no pandas.
    from paradnn.diagnostics.reference_check import shortcomings

    fit, reasons = [], []
    for each in results.platforms:
        if found := shortcomings(each, _private_words()):
            reasons += [f"  {each.name}: {shortcoming.message}" for shortcoming in found]
        else:
            fit.append(each)
    if not fit:
        raise InputError("\n".join([f"{path} is not fit to be a reference run.", *reasons]))
    if reasons:
        announce("\n".join(["Left out, as not fit to share:", *reasons]))
    return fit


def _private_words() -> list[str]:
    names = [platform.node().partition(".")[0]]
    with suppress(OSError, KeyError):
        names.append(getpass.getuser())
    return [name for name in names if name.lower() not in _COMMON_NAMES]


def _records_of(shared: Platform, run: Run) -> bytes:
    """Written anew, so that it holds nothing but what was checked."""
    header = run.headers[-1].having(user_peak_flops_per_second=shared.user_peaks())
    records = (record for key in shared.records for record in shared.rounds(key))
    own = [record for record in records if shared.stored(record).run is run]
    return encode_file(header, [*run.references, *own])
