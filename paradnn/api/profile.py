"""`paradnn.profile`."""

import os
from collections.abc import Mapping
from pathlib import Path
from statistics import median
from typing import Any

import pandas as pd

from paradnn.api.common import check_name
from paradnn.diagnostics import advice
from paradnn.errors import InputError, RunError, suggest
from paradnn.protocol import Failure, ProfileStep
from paradnn.runner.calibration import Calibration
from paradnn.runner.fallback import KernelFallback
from paradnn.runner.progress import Display
from paradnn.runner.recording import make_record
from paradnn.spec.axes import canonical
from paradnn.spec.columns import public_names
from paradnn.spec.sweep import SweepLike
from paradnn.spec.validity import why_invalid
from paradnn.spec.variant import Variant
from paradnn.store.extras import Profile
from paradnn.store.files import make_folder, write_whole
from paradnn.table.profiles import modelled_times, operation_table
from paradnn.units import parse_duration
from paradnn.workers.choose import open_worker
from paradnn.workers.cpu_tasks import open_sweep
from paradnn.workers.launch import plan_launch

_ADVICE_COLUMNS = dict(
    change="object", speedup="float64", memory_bytes="Int64", changes_model="bool"
)


def profile(
    sweep: SweepLike | None = None,
    *,
    model: Any = None,
    axes: Mapping[str, Any] | None = None,
    variant: str | None = None,
    where: Mapping[str, object] | None = None,
    out: str | os.PathLike[str] | None = None,
    name: str | None = None,
    device: str = "auto",
    timeout: str | float = "10m",
    formulations: bool = True,
    advise: bool = False,
) -> pd.DataFrame:
    """Trace one variant of a sweep, and return each operation's time per step.

    Beside it are the modelled times of its whole kind and its whole layer. `model` and `axes` are
    as for `plan`.

    `variant` (the start of an id) or `where` (values of axes) picks it. The profile is stored in
    the run folder `out`. `attrs` hold the `variant`, the `trace` file for Perfetto, and
    `step_seconds` with and `untraced_step_seconds` without the profiler.

    With `advise` it times the variant's neighbours instead, and returns the changes that help, the
    best first: `change`, `speedup` per example, `memory_bytes` and `changes_model`. `attrs` then
    hold the `variant`, its `step_seconds` and `memory_bytes`, the `noise`, and the changes that
    gave `no_gain` or that `failed`. Nothing is stored.
    """
    check_name(name)
    launch, seconds = plan_launch(device), parse_duration(timeout, "--timeout")
    grids = open_sweep(sweep, seconds, model=model, axes=axes)
    chosen = _choose(list(grids), variant, where or {})
    devices = None if chosen["devices"] == "all" else chosen["devices"]
    folder = (Path("results", grids.name) if out is None else Path(out)) / "profiles"
    if not advise:
        make_folder(folder)
    settings = {} if formulations else {"formulations": "off"}
    with Display() as display, open_worker(launch, display, devices) as worker:
        calibration = Calibration.measure(worker, name, variants=[chosen], settings=settings)
        chosen = calibration.resolve(chosen)
        if reason := why_invalid(chosen, calibration.device.count or 1):
            raise InputError(f"{chosen}: {reason}.")
        display.working_on(chosen)
        job = calibration.job(chosen, seconds=seconds, memory_bytes=worker.free_bytes())
        fallback = KernelFallback(display.announce)
        try:
            if advise:
                return _advice_table(
                    chosen, advice.advise(worker, calibration, chosen, seconds, display)
                )
            result = fallback.call(worker, ProfileStep(job), seconds)
        except Failure as failure:
            raise RunError(
                f"{chosen} could not be profiled: {failure.cause.status}: {failure}"
            ) from None
    found = Profile(
        header=calibration.header,
        record=make_record(calibration, chosen, result.measurement, fallback.failed),
        steps=result.steps,
        step_seconds=result.step_seconds,
        operations=result.operations,
        modelled=modelled_times(result.modelled, calibration.speeds(chosen)),
    )
    stem = f"{chosen.id}-{chosen['dtype']}-{chosen['devices']}-{calibration.header.stack}"
    write_whole(folder / f"{stem}.trace.json.gz", result.perfetto_trace)
    write_whole(folder / f"{stem}.json", found.model_dump_json(exclude_none=True).encode())
    table = operation_table(found)
    table.attrs["trace"] = str(folder / f"{stem}.trace.json.gz")
    return table


def _advice_table(variant: Variant, found: advice.Advice) -> pd.DataFrame:
    rows = [
        (str(neighbour), speedup, memory, neighbour.changes_model)
        for neighbour, speedup, memory in found.gains
    ]
    table = pd.DataFrame(rows, columns=list(_ADVICE_COLUMNS)).astype(_ADVICE_COLUMNS)
    table.attrs = {
        "variant": str(variant),
        "step_seconds": median(found.baseline.samples),
        "memory_bytes": found.baseline.step.memory_bytes,
        "noise": found.noise,
        "no_gain": list(map(str, found.no_gain)),
        "failed": {str(neighbour): str(failure) for neighbour, failure in found.failed},
    }
    return table


def _choose(variants: list[Variant], start: str | None, where: Mapping[str, object]) -> Variant:
    left = [
        (variant, {"family": variant.family, **public_names(variant.axes)})
        for variant in variants
        if variant.id.startswith((start or "").lower())
    ]
    if not left:
        raise InputError(f"--variant: no id starts with {start!r}. `paradnn plan` lists them.")
    for axis, wanted in where.items():
        known = dict.fromkeys(axes[axis] for _, axes in left if axis in axes)
        if not known:
            raise InputError(f"--where: no axis {axis!r}. {suggest(axis, left[0][1])}")
        left = [(v, axes) for v, axes in left if canonical(axes.get(axis)) == canonical(wanted)]
        if not left:
            raise InputError(f"--where: no variant has {axis}={wanted}. {suggest(wanted, known)}")
    variant, first = left[0]
    if differing := [a for a in first if any(axes.get(a) != first[a] for _, axes in left)]:
        raise InputError(
            f"{len(left):,} variants match, and they differ in {', '.join(differing)}. Pick one "
            f"with --variant ID, or narrow them with --where {differing[0]}={first[differing[0]]}."
        )
    return variant
