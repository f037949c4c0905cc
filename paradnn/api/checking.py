"""The accelerator check from start to end."""

import time
from collections.abc import Iterator
from pathlib import Path

from paradnn.api.running import run
from paradnn.errors import RunError
from paradnn.runner import check
from paradnn.runner.bench import Bench
from paradnn.runner.environment import plan_launch
from paradnn.runner.worker import Worker
from paradnn.units import counted

# The whole check ends within this, so the sweep gets less if the rest was slow.
TOTAL_SECONDS = 440
LEAST_SWEEP_SECONDS = 20


def check_accelerator(device: str, out: Path, sweep: str, seconds: float) -> Iterator[check.Result]:
    """Each check as it ends.

    The last is a sweep of at most `seconds`, whose run folder is `out`.
    """
    deadline = time.monotonic() + TOTAL_SECONDS
    with Worker(plan_launch(device)) as worker, Worker(plan_launch("cpu")) as cpu:
        if worker.start().device.backend == "cpu" and device.lower() != "cpu":
            raise RunError(
                "JAX finds no GPU or TPU here. To try the check itself, add --device cpu."
            )
        bench = Bench.of(worker)
        header = bench.header
        versions = ", ".join(f"{name} {version}" for name, version in header.software.items())
        yield check.Result("device", True, f"{header.platform}; {versions}")
        yield from check.check_ceilings(bench)
        yield from check.check_losses(worker, cpu, bench)
        yield from check.check_several_devices(worker, bench)
        yield from check.check_recovery(worker, bench)

    budget = min(seconds, max(deadline - time.monotonic(), LEAST_SWEEP_SECONDS))
    table = run(sweep, out=out, device=device, budget=budget)
    done = table["status"] == "ok"
    broken = table["status"].isin(["crashed", "error"]) | table["warnings"].str.contains(
        "non_finite|over_peak"
    )
    families = ", ".join(table.loc[done, "family"].unique())
    yield check.Result(
        "sweep",
        bool(done.any() and not broken.any()),
        f"{counted(int(done.sum()), 'variant')} measured ({families}), {broken.sum()} broken",
    )
