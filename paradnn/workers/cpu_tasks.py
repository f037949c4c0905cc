"""Questions about families that need JAX but no device, put to a worker on the CPU."""

import sys
from collections.abc import Mapping
from functools import partial
from typing import Any

from paradnn.errors import InputError
from paradnn.hardware import host
from paradnn.protocol import DescribePlugin, Failure
from paradnn.spec.one_model import read_model
from paradnn.spec.plugin import Plugin, Source
from paradnn.spec.sweep import NOTHING_ASSUMED, Assumed, Sweep, SweepLike, read_sweep
from paradnn.store.records import Cause
from paradnn.textfile import encodable
from paradnn.units import duration
from paradnn.workers.launch import plan_launch
from paradnn.workers.process import ProcessWorker

TASK_SECONDS = 300


def describe_plugin(source: Source, seconds: float = TASK_SECONDS) -> Plugin:
    """In a worker of its own, so that the user's code can start JAX, print or crash."""
    launch = plan_launch("cpu")
    # The code may ask PyTorch for a GPU as soon as it is imported.
    launch.variables.update(host.NO_ACCELERATOR)
    with ProcessWorker(launch) as worker:
        try:
            return worker.call(DescribePlugin(source), seconds)
        except Failure as failure:
            if failure.cause == Cause.TIME_LIMIT:
                raise InputError(
                    f"importing {source.file or source.module or source.name} did not end within "
                    f"{duration(seconds)}. Check its top-level code for a hang, or allow more with "
                    "--timeout and --budget."
                ) from None
            raise InputError(encodable(failure.detail)) from None


def open_sweep(
    sweep: SweepLike | None,
    seconds: float = TASK_SECONDS,
    *,
    model: Any = None,
    axes: Mapping[str, Any] | None = None,
    assumed: Assumed = NOTHING_ASSUMED,
) -> Sweep:
    """A sweep, or else that of one `model`. `seconds` is how long a plug-in may take to import."""
    if model is not None and sweep is not None:
        raise InputError("--model takes the place of a sweep. Give one of the two.")
    if model is None and axes:
        raise InputError("--axis sets an axis of --model. For a sweep, set it in the file.")
    describe = partial(describe_plugin, seconds=seconds)
    if model is not None:
        found = read_model(model, axes or {}, describe, assumed)
    elif sweep is not None:
        found = read_sweep(sweep, describe, assumed)
    else:
        raise InputError("Name a sweep, or a model with --model, such as --model net.py:Net.")
    frameworks = {grid.plugin.framework for grid in found.grids if grid.plugin}
    for notice in (*found.notices, *(each.caveat for each in sorted(frameworks) if each.caveat)):
        print(notice, file=sys.stderr)
    return found
