"""`paradnn.identify`."""

import json
import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from paradnn.analysis.identification import READINGS_PER_WINDOW, identify_job
from paradnn.api.common import Runs, announce, open_runs
from paradnn.diagnostics.watch import Watched, require_process, watch, watch_command
from paradnn.errors import InputError, RunError
from paradnn.hardware import host, telemetry
from paradnn.runner.signals import unwinding_on_termination
from paradnn.spec.families import FAMILIES
from paradnn.store.files import write_whole
from paradnn.store.platforms import Platform
from paradnn.store.records import Record
from paradnn.units import counted, duration, parse_duration
from paradnn.workers.process import describe_exit

FEWEST_PER_FAMILY = 8
# A command imports and compiles for a while before its steps are worth watching.
COMMAND_START_SECONDS = 10
SHORTEST_WATCH_SECONDS = 2
_REMEDY = (
    "Measure some on this machine with `paradnn run telemetry --sample 150`, and name that run."
)


def identify(
    *runs: Runs,
    pid: int | None = None,
    command: Sequence[str] | None = None,
    seconds: str | float = "10s",
    after: str | float | None = None,
    sweep_out: str | os.PathLike[str] | None = None,
) -> pd.DataFrame:
    """Say what the process `pid` is like, or a `command` that is started and then ended.

    The one row has the `family` and `mode` or `"unknown"`, the `confidence`, the `readings` that
    decided, the `nearest` variants of the runs, the `watched_seconds`, and the `exit_status` of a
    command that ended early. `sweep_out` is a file to write the nearest variants to.
    """
    if (pid is None) == (not command) or isinstance(command, str):
        raise InputError("Name one job to watch: a process with --pid, or a command after --.")
    watching, waiting = _durations(seconds, after, pid)
    if not telemetry.is_supported():
        raise RunError(
            "identify reads /proc/PID/schedstat, which this system lacks. It needs Linux."
        )
    if pid is not None:
        require_process(pid)
    records = _training_records(open_runs(runs).platforms)

    def on_start(process: int) -> None:
        wait = f", after {duration(waiting)}" if waiting else ""
        announce(f"Watching process {process} for {duration(watching)}{wait}.")

    with unwinding_on_termination():
        if pid is None:
            watched = watch_command(command or (), waiting, watching, on_start)
        else:
            on_start(pid)
            watched = watch(pid, waiting, watching)
    if len(watched.readings) < READINGS_PER_WINDOW:
        raise RunError(
            _early_end(watched, waiting)
            if watched.has_ended
            else "The machine is too busy to read the job often enough. Give more --seconds."
        )
    if watched.has_ended:
        announce(_early_end(watched, waiting))
    answer = identify_job(records, watched.readings)
    answer |= {"watched_seconds": round(watched.seconds, 1), "exit_status": watched.exit_status}
    if sweep_out is not None:
        _write_sweep(Path(sweep_out), answer["nearest"])
    return pd.DataFrame([answer])


def _early_end(watched: Watched, waiting: float) -> str:
    status = watched.exit_status
    when = (
        f"after {watched.seconds:.1f} s of watching" if watched.seconds else "before watching began"
    )
    if status:
        advice = "Check that the command works by itself. Whatever it printed is above."
    elif waiting:
        advice = "Give it more to do, or start watching sooner with --after."
    else:
        advice = "Give it more to do."
    return f"The job {describe_exit(status)} {when}. {advice}"


def _write_sweep(path: Path, nearest: list[dict[str, Any]]) -> None:
    if not nearest:
        old = " The file that is there is an older one." if path.exists() else ""
        announce(f"{path} was not written, since no measured variant is near this job.{old}")
        return
    write_whole(path, _as_sweep(nearest).encode())
    for family in {each["family"] for each in nearest} - FAMILIES.keys():
        announce(f'{path}: name the file of {family} there, as in "my_net.py:{family}".')


def _durations(
    seconds: str | float, after: str | float | None, pid: int | None
) -> tuple[float, float]:
    watching = parse_duration(seconds, "--seconds")
    if watching < SHORTEST_WATCH_SECONDS:
        raise InputError(
            f"--seconds: {seconds} is too short. Give {SHORTEST_WATCH_SECONDS} or more."
        )
    if after is None:
        return watching, COMMAND_START_SECONDS if pid is None else 0
    return watching, 0 if after in (0, "0", "0s") else parse_duration(after, "--after")


def _training_records(platforms: list[Platform]) -> list[Record]:
    """Those of this machine's platform with the most telemetry."""
    here = {"cpu": host.cpu_model(), "cores": host.cores()}
    ours = [p for p in platforms if here.items() <= p.header.host.items()]
    if not ours:
        names = ", ".join(platform.name for platform in platforms)
        raise InputError(
            f"The runs are of {names}, and were not measured on this machine. {_REMEDY}"
        )
    records = max(map(_with_telemetry, ours), key=len)
    sizes = Counter(record.family for record in records)
    usable = [record for record in records if sizes[record.family] >= FEWEST_PER_FAMILY]
    if len({record.family for record in usable}) < 2:
        raise RunError(
            f"The runs have {counted(len(records), 'record')} with telemetry, and it takes "
            f"{FEWEST_PER_FAMILY} of each of two families. {_REMEDY}"
        )
    if few := [family for family, size in sizes.items() if size < FEWEST_PER_FAMILY]:
        announce(f"Leaving out {', '.join(few)}, with fewer than {FEWEST_PER_FAMILY} records.")
    return usable


def _with_telemetry(platform: Platform) -> list[Record]:
    return [
        record
        for record in platform.records.values()
        if record.conditions and telemetry.SERIES.keys() <= record.conditions.series.keys()
    ]


def _as_sweep(nearest: list[dict[str, Any]]) -> str:
    """JSON writes these names and values as TOML does."""
    grids = ({"family": each["family"], **each["axes"]} for each in nearest)
    lines = (
        [
            f"{json.dumps(name)} = {json.dumps(value, ensure_ascii=False)}\n"
            for name, value in grid.items()
        ]
        for grid in grids
    )
    return "\n".join("".join(["[[grid]]\n", *each]) for each in lines)
