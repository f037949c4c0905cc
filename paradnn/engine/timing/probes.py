"""Single operations against their size: collectives, transfers, memory and matmuls."""

import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec

from paradnn.engine.step.placement import AXIS, mesh_of
from paradnn.engine.step.values import normal, put
from paradnn.engine.timing.ceilings import compiled_stepper, matmul_samples, stream_samples
from paradnn.engine.timing.timer import Rules, Stepper, time_steps
from paradnn.stats import estimate
from paradnn.store.extras import ProbePoint

RULES = Rules(block_seconds=0.01, settled_samples=5, least_seconds=0.05, most_seconds=0.25)
SKINNY_SIDE = {"cpu": 1024, "accelerator": 4096}


def _values(size: int) -> Any:
    return normal(np.random.default_rng(0), (size // 4,), np.float32)


def _all_reduce(size: int, dtype: str) -> tuple[list[float], float]:
    """`size` bytes on each device. Bus bandwidth counts 2(n-1)/n of them, as NCCL's tests do."""
    count, spec = jax.device_count(), PartitionSpec(AXIS)
    mesh = mesh_of(jax.devices())
    mean: Any = jax.shard_map(
        lambda x: jax.lax.pmean(x, AXIS), mesh=mesh, in_specs=spec, out_specs=spec, check_vma=False
    )
    array = put(_values(size * count), NamedSharding(mesh, spec))
    function = jax.jit(lambda x, _: mean(x), donate_argnums=0).lower(array, ()).compile()
    return time_steps(Stepper(function, array, ()), RULES).samples, size * 2 * (count - 1) / count


def _to_device(size: int, dtype: str) -> tuple[list[float], float]:
    values = _values(size)

    def run(steps: int) -> None:
        for _ in range(steps):
            jax.device_put(values, may_alias=False).block_until_ready()

    return time_steps(run, RULES).samples, size


def _to_host(size: int, dtype: str) -> tuple[list[float], float]:
    # JAX keeps the host's copy of an array, so each transfer needs a new one. Making
    # it is not timed.
    stepper = compiled_stepper(
        lambda _, x: 1 - x, np.zeros(1, np.float32), _values(size), donate=False
    )
    to_host: Callable[[Any], Any] = np.asarray
    if jax.default_backend() == "cpu":
        to_host = np.array
    seconds = 0.0

    def run(steps: int) -> None:
        nonlocal seconds
        for _ in range(steps):
            fresh = stepper.function(stepper.carried, stepper.fixed).block_until_ready()
            start = time.perf_counter()
            to_host(fresh)
            seconds += time.perf_counter() - start

    return time_steps(run, RULES, clock=lambda: seconds).samples, size


def _memory(size: int, dtype: str) -> tuple[list[float], float]:
    return stream_samples(size, RULES), 2 * size


def _square(side: int, dtype: str) -> tuple[list[float], float]:
    return matmul_samples((side, side, side), dtype, RULES), 2 * side**3


def _skinny(rows: int, dtype: str) -> tuple[list[float], float]:
    side = SKINNY_SIDE["cpu" if jax.default_backend() == "cpu" else "accelerator"]
    return matmul_samples((rows, side, side), dtype, RULES), 2 * rows * side**2


# Each gives its samples, and the bytes or FLOPs of one operation.
_PROBES = {
    "all_reduce": _all_reduce,
    "host_to_device": _to_device,
    "device_to_host": _to_host,
    "memory": _memory,
    "matmul_square": _square,
    "matmul_rows": _skinny,
}


def run_probe(name: str, size: int, dtype: str) -> ProbePoint:
    samples, work = _PROBES[name](size, dtype)
    seconds = estimate(samples).median
    return ProbePoint(probe=name, size=size, seconds=seconds, rate=work / seconds)
