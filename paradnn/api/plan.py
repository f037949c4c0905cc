"""`plan`."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from paradnn.api.common import announce
from paradnn.diagnostics.fit import compilable_chip, fit_on
from paradnn.errors import InputError
from paradnn.estimation import wall_time
from paradnn.estimation.question import Question
from paradnn.hardware.arithmetic import auto_dtype_on
from paradnn.hardware.catalogue import Chip
from paradnn.hardware.chip_names import find_chip
from paradnn.runner.progress import Display
from paradnn.spec.ladder import Outcome
from paradnn.spec.order import sampled
from paradnn.spec.sweep import SweepLike, distinct, within_devices
from paradnn.spec.validity import why_invalid
from paradnn.spec.variant import Variant
from paradnn.table.frames import tabulate
from paradnn.table.names import public_table
from paradnn.workers.counting import costs_of
from paradnn.workers.cpu_tasks import open_sweep


def plan(
    sweep: SweepLike | None = None,
    *,
    model: Any = None,
    axes: Mapping[str, Any] | None = None,
    costs: bool = False,
    sample: int | None = None,
    seed: int = 0,
    fit: str | None = None,
    on: str | None = None,
) -> pd.DataFrame:
    """The variants of a sweep, without running any.

    `model` takes the place of a sweep. It is whatever a grid's `family` or `config` can be, and
    `axes` are the grid's other lines.

    `sample` and `seed` give those that `run` would measure first, in its order. `costs` adds
    `params`, and `flops`, `masked_flops` and `bytes` per step. `fit` names an NVIDIA chip or a TPU,
    such as `"T4"` or `"v5e"`. Each variant is compiled for it, which adds `fits`, `memory_bytes`
    per device and `detail`. `on` names any chip, and adds the `estimated_seconds` that measuring
    each variant would take there, compiling included. `attrs["estimated_seconds"]` is that of the
    whole run.
    """
    timed_on = find_chip(on, "--on") if on else None
    if fit and timed_on and find_chip(fit, "--fit") != timed_on:
        raise InputError(
            f"--fit {fit} and --on {on} are two chips. Name the same one, or drop one."
        )
    fitted_to = compilable_chip(fit) if fit else None
    chip = fitted_to or timed_on
    grids = open_sweep(sweep, model=model, axes=axes)
    variants = list(grids if sample is None else sampled(grids, sample, seed))
    if chip:
        variants = list(
            distinct(
                variant.resolved(auto_dtype_on(chip), chip.host_devices) for variant in variants
            )
        )
        variants = within_devices(variants, chip.host_devices) if grids.is_study else variants
    rows = [variant.row() for variant in variants]
    trailing: dict[str, str] = {}
    if costs:
        trailing |= dict.fromkeys(("params", "flops", "masked_flops", "bytes"), "Int64")
        for row, found in zip(rows, costs_of(variants, announce), strict=True):
            row |= {name: getattr(found, name) for name in trailing}
    if fitted_to:
        trailing |= {"fits": "boolean", "memory_bytes": "Int64", "detail": "object"}
        for row, verdict in zip(rows, fit_on(variants, fitted_to, Display()), strict=True):
            row |= verdict._asdict()
    expected = _expected(variants, timed_on) if timed_on else []
    for row, each in zip(rows, expected, strict=False):
        trailing["estimated_seconds"], row["estimated_seconds"] = "float64", round(each.seconds, 1)
    table = tabulate(rows, {"variant_id": "object", "family": "object"}, trailing)
    table = public_table(table.drop(columns="own_axes"))
    if timed_on:
        reached = wall_time.climbed(expected) if grids.has_ladders else expected
        table.attrs["estimated_seconds"] = sum(each.seconds for each in reached)
        table.attrs["chip"] = timed_on.name
    return table


def _expected(variants: list[Variant], chip: Chip) -> list[wall_time.Expected]:
    # Imported late, since a plain plan needs no estimator.
    from paradnn.estimation.predict import predict_variants
    from paradnn.table.rows import to_table

    if not variants:
        return []
    costs = dict(zip((v.key for v in variants), costs_of(variants, announce), strict=True))
    rows, _ = predict_variants(
        to_table([]), {}, Question(variants), lambda some: [costs[v.key] for v in some], [chip]
    )
    found = []
    for variant, step, fits in zip(variants, rows["step_seconds"], rows["fits"], strict=True):
        outcome: Outcome = None if pd.isna(step) else step if pd.isna(fits) or fits else "oom"
        outcome = "invalid" if why_invalid(variant, variant["devices"]) else outcome
        found.append(wall_time.expect(variant, costs[variant.key].forward, outcome, chip.backend))
    return found
