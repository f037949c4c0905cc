"""`paradnn.colocate`."""

import os
import time
from collections.abc import Iterable
from pathlib import Path

import pandas as pd

from paradnn.api.common import check_name
from paradnn.errors import InputError
from paradnn.hardware import host
from paradnn.runner.budget import Budget
from paradnn.runner.colocation import SharingPlan, run_colocations
from paradnn.runner.progress import Display
from paradnn.runner.request import Request
from paradnn.runner.resume import parse_retry
from paradnn.runner.signals import unwinding_on_termination
from paradnn.spec.order import sampled
from paradnn.spec.sweep import SweepLike
from paradnn.spec.validity import why_invalid
from paradnn.spec.variant import Variant
from paradnn.table.colocation import colocation_table
from paradnn.units import counted, parse_duration, si
from paradnn.workers import in_process
from paradnn.workers.cpu_tasks import open_sweep
from paradnn.workers.launch import plan_launch

MOST_JOBS = 16
# Their pairs grow with the square: 8 variants have 28.
MOST_VARIANTS = 8
# What a process with JAX takes of the host's memory before it holds a model.
BYTES_PER_PROCESS = 600 * 10**6


def colocate(
    sweep: SweepLike,
    *,
    out: str | os.PathLike[str] | None = None,
    jobs: int | Iterable[int] = 2,
    sample: int | None = None,
    window: str | float = "3s",
    pin: bool = False,
    threads: bool = False,
    retry: bool = False,
    name: str | None = None,
    device: str = "auto",
    timeout: str | float = "10m",
    quiet: bool = False,
) -> pd.DataFrame:
    """Time copies of each variant of a small sweep at once, and each pair of its variants.

    One number in `jobs` means every count of copies up to it, and several mean just those. Returns
    a row for each job of each group. The groups are stored in the run folder `out`, and those
    that it holds already are not measured again. docs/reference/commands.md explains the rest.
    """
    check_name(name)
    launch, limit = plan_launch(device), parse_duration(timeout, "--timeout")
    seconds, counts = parse_duration(window, "--window"), _counts(jobs)
    grids = open_sweep(sweep, limit)
    variants = _checked(list(sampled(grids, sample)), grids.name)
    in_threads = threads or launch.platform == "tpu" or in_process.holds_device(launch)
    _require_room(max(counts + [2] * (len(variants) > 1)), pin, in_threads)
    folder = Path("results", grids.name) if out is None else Path(out)
    request = Request(
        sweep=grids.name,
        variants=variants,
        folder=folder,
        name=name,
        device=device,
        budget=Budget(total=None, timeout=limit, started=time.monotonic()),
        retry=parse_retry("all" if retry else None),
        new_platform=True,
    )
    plan = SharingPlan(counts, in_threads, pin, seconds)
    with unwinding_on_termination(), Display(quiet) as display:
        table = colocation_table(run_colocations(request, plan, display))
    table.attrs["out"] = str(folder)
    return table


def _counts(jobs: int | Iterable[int]) -> list[int]:
    counts = sorted({jobs} if isinstance(jobs, int) else set(jobs)) or [2]
    if counts[0] < 1 or counts[-1] > MOST_JOBS:
        wrong = counts[0] if counts[0] < 1 else counts[-1]
        raise InputError(f"--jobs: {wrong} is out of range. Give 1 to {MOST_JOBS}.")
    return counts if len(counts) > 1 else list(range(1, counts[0] + 1))


def _checked(variants: list[Variant], sweep: str) -> list[Variant]:
    if len(variants) > MOST_VARIANTS:
        raise InputError(
            f"{sweep} has {len(variants):,} variants, and every pair of them would be timed. "
            f"The limit is {MOST_VARIANTS}: narrow the sweep, or take some with --sample."
        )
    variants = [variant.resolved("auto", 1) for variant in variants]
    for variant in variants:
        if variant["devices"] > 1 or variant["feed"] == "host":
            raise InputError(
                f"{sweep}: {variant} cannot share one device. Leave out devices and feed."
            )
        if reason := why_invalid(variant, 1):
            raise InputError(f"{sweep}: {variant}: {reason}.")
    return variants


def _require_room(jobs: int, pin: bool, in_threads: bool) -> None:
    if pin and (in_threads or not hasattr(os, "sched_getaffinity")):
        raise InputError("--pin: only processes on Linux can be given cores. Leave it out.")
    if pin and jobs > host.cores():
        raise InputError(
            f"--pin: {jobs} jobs cannot each have one of {counted(host.cores(), 'core')}. "
            "Lower --jobs, or leave out --pin."
        )
    if not in_threads and jobs * BYTES_PER_PROCESS > (spare := host.Memory().spare()):
        raise InputError(
            f"--jobs: {jobs} processes need {si(jobs * BYTES_PER_PROCESS, 'B')} of the host's "
            f"memory, and {si(spare, 'B')} are free. "
            f"Give {max(spare // BYTES_PER_PROCESS, 1)} or fewer."
        )
