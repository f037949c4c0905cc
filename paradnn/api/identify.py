"""`paradnn.identify`."""

import json
import os
from collections import Counter
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import pandas as pd

from paradnn.analysis.identification import READINGS_PER_WINDOW, identify_job
from paradnn.api.common import Runs, announce, open_runs
from paradnn.diagnostics.watch import require_process, started, watch
from paradnn.errors import InputError, RunError
from paradnn.hardware import host, telemetry
from paradnn.runner.signals import unwinding_on_termination
from paradnn.spec.families import FAMILIES
from paradnn.store.files import write_whole
from paradnn.store.platforms import Platform
from paradnn.store.records import Record
from paradnn.units import counted, duration, parse_duration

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
    decided, and the `nearest` variants of the runs. `sweep_out` is a file to write those to.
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
    with unwinding_on_termination(), started(command) if command else nullcontext(pid) as watched:
        assert watched is not None
        wait = f", after {duration(waiting)}" if waiting else ""
        announce(f"Watching process {watched} for {duration(watching)}{wait}.")
        readings = watch(watched, waiting, watching)
    if len(readings) < READINGS_PER_WINDOW:
        raise RunError(
            "The job ended before it had been watched for a second. Give it more to do, or start "
            "watching sooner with --after."
        )
    answer = identify_job(records, readings)
    if sweep_out is not None and answer["nearest"]:
        write_whole(Path(sweep_out), _as_sweep(answer["nearest"]).encode())
        for family in {each["family"] for each in answer["nearest"]} - FAMILIES.keys():
            announce(f'{sweep_out}: name the file of {family} there, as in "my_net.py:{family}".')
    return pd.DataFrame([answer])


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
