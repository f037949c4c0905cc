"""`profile` and `probe`."""

import os
from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from paradnn.analysis.probes import probe_table
from paradnn.analysis.profiles import operation_table
from paradnn.errors import InputError, RunError, suggest
from paradnn.protocol import Failure, Job
from paradnn.runner.bench import Bench
from paradnn.runner.environment import plan_launch
from paradnn.runner.helper import open_sweep
from paradnn.runner.probing import run_probes
from paradnn.runner.progress import Display
from paradnn.runner.run import open_worker
from paradnn.spec.axes import COMMON_AXES, canonical
from paradnn.spec.sweep import SweepLike
from paradnn.spec.validity import why_invalid
from paradnn.spec.variant import Variant
from paradnn.store.extras import Profile
from paradnn.store.files import make_folder, new_file_name, write_whole
from paradnn.store.importing.entry import parse_axis
from paradnn.units import counted, parse_duration


def profile(
    sweep: SweepLike,
    *,
    variant: str | None = None,
    where: Mapping[str, object] | None = None,
    out: str | os.PathLike[str] | None = None,
    name: str | None = None,
    device: str = "auto",
    timeout: str | float = "10m",
    formulations: bool = True,
) -> pd.DataFrame:
    """Trace one variant of a sweep, and return each operation's time per step.

    `variant` (the start of an id) or `where` (values of axes) picks it. The profile is stored in
    the run folder `out`. `attrs` hold the `variant`, the `trace` file for Perfetto, and
    `step_seconds` with and `untraced_step_seconds` without the profiler.
    """
    launch, seconds = plan_launch(device), parse_duration(timeout, "--timeout")
    grids = open_sweep(sweep)
    chosen = _choose(list(grids), variant, where or {})
    folder = (Path("results", grids.name) if out is None else Path(out)) / "profiles"
    make_folder(folder)
    with Display() as display, open_worker(launch, display) as worker:
        bench = Bench.of(worker, name)
        chosen = bench.resolve(chosen)
        if reason := why_invalid(chosen, bench.header.device.count or 1):
            raise InputError(f"{chosen}: {reason}.")
        display.working_on(chosen)
        job = Job(chosen, seconds, worker.free_bytes(), formulations=formulations)
        try:
            fields, trace = worker.call("profile", job, seconds=seconds)
        except Failure as failure:
            raise RunError(f"{chosen} could not be profiled: {failure.status}: {failure}") from None
        untraced = fields.pop("untraced_step_seconds")
        record = bench.record(chosen, "ok", samples=[untraced], **worker.progress.fields)
    found = Profile(header=bench.header, record=record, **fields)
    stem = f"{chosen.id}-{chosen['dtype']}-{chosen['devices']}-{bench.header.stack}"
    write_whole(folder / f"{stem}.trace.json.gz", trace)
    write_whole(folder / f"{stem}.json", found.model_dump_json(exclude_none=True).encode())
    table = operation_table(found)
    table.attrs["trace"] = str(folder / f"{stem}.trace.json.gz")
    return table


def _choose(variants: list[Variant], start: str | None, where: Mapping[str, object]) -> Variant:
    left = [variant for variant in variants if variant.id.startswith((start or "").lower())]
    if not left:
        raise InputError(f"--variant: no id starts with {start!r}. `paradnn plan` lists them.")
    for axis, wanted in where.items():
        values = [{"family": v.family, **v.axes}.get(axis) for v in left]
        if all(value is None for value in values):
            raise InputError(
                f"--where: no axis {axis!r}. {suggest(axis, ['family', *left[0].axes])}"
            )
        if canonical(wanted) not in map(canonical, values):
            known = dict.fromkeys(value for value in values if value is not None)
            raise InputError(f"--where: no variant has {axis}={wanted}. {suggest(wanted, known)}")
        left = [
            v
            for v, value in zip(left, values, strict=True)
            if canonical(value) == canonical(wanted)
        ]
    if len(left) > 1:
        rows = [{"family": variant.family, **variant.axes} for variant in left]
        open_axes = [
            axis for axis in rows[0] if any(row.get(axis) != rows[0][axis] for row in rows)
        ]
        raise InputError(
            f"{counted(len(left), 'variant')} match, and a profile is of one. "
            "Pick it with --variant ID, "
            f"or narrow them with --where {open_axes[0]}={rows[0][open_axes[0]]} (they differ in "
            f"{', '.join(open_axes)})."
        )
    return left[0]


def probe(
    *,
    out: str | os.PathLike[str] = "results/probe",
    name: str | None = None,
    device: str = "auto",
    dtype: str = "auto",
    quick: bool = False,
) -> pd.DataFrame:
    """Time transfers, all-reduce, memory and matrix products against their size.

    The result is stored in the run folder `out`, whose report then plots it. `quick` takes fewer
    and smaller sizes.
    """
    launch = plan_launch(device)
    precision = str(parse_axis(COMMON_AXES["dtype"], dtype, "--dtype"))
    make_folder(Path(out, "probes"))
    with Display() as display, open_worker(launch, display) as worker:
        found = run_probes(worker, Bench.of(worker, name), precision, quick, display)
    path = Path(out, "probes", new_file_name()).with_suffix(".json")
    write_whole(path, found.model_dump_json(exclude_none=True).encode())
    return probe_table([found])
