"""The best that the device does: matmul rates, memory bandwidth, and what calls cost."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec

from paradnn.engine.compat import supported
from paradnn.engine.step.narrow_weights import LARGEST_DEVIATIONS, STORAGE
from paradnn.engine.step.placement import mesh_of, pick_devices
from paradnn.engine.step.values import normal, put
from paradnn.engine.timing.timer import Rules, Stepper, time_steps
from paradnn.hardware import host
from paradnn.stats import estimate
from paradnn.store.records import CallCost, Ceilings

ACCELERATOR_SIDE = 8192
CPU_FIRST_SIDE = 512
# On a CPU the side grows until a matmul takes about this long.
CPU_MATMUL_SECONDS = 0.05
# Far more than the caches hold.
STREAM_BYTES = 2**30
# A CPU's takes time to fill, so it is only this many times its largest cache, from a least size.
CACHES_PER_STREAM, LEAST_STREAM_BYTES = 8, 2**28
# For a plain matmul cuBLAS is the ceiling, and tuning Triton's kernels takes seconds.
_GPU_OPTIONS = {"xla_gpu_enable_triton_gemm": False}
_SUMS = {"int8": jnp.int32, "fp8": jnp.float32}
CHAIN_LENGTH, CHAIN_SIDE = 64, 16
CALL_ARRAYS = 64
_BRIEF = Rules(settled_samples=3, least_seconds=0, most_seconds=0.05)


def measure_ceilings(
    seconds: float, formats: Sequence[str], device_counts: Sequence[int] = ()
) -> Ceilings:
    """Each ceiling is sampled for `seconds`. Noise only slows, so rates are of the best sample."""
    rules = Rules(least_seconds=seconds, most_seconds=seconds)
    on_cpu = jax.default_backend() == "cpu"
    sides = {dtype: _cpu_side(dtype) if on_cpu else ACCELERATOR_SIDE for dtype in formats}
    rates = {dtype: _matmul_rate(side, dtype, rules) for dtype, side in sides.items()}
    bandwidth = bandwidth_ceiling(rules)
    call = _call_cost(jax.local_devices()[:1], rules)
    shared_calls = {count: _call_cost(pick_devices(count), rules) for count in device_counts}
    launch_seconds = max(_chain_seconds(rules) - call.empty_step_seconds, 0) / CHAIN_LENGTH
    if on_cpu:
        # Last, because the BLAS threads keep spinning for a moment after their work.
        rates["float32"] = max(rates["float32"], _numpy_rate(sides["float32"], rules))
    return Ceilings(
        matmul_flops_per_second=rates,
        bytes_per_second=bandwidth,
        empty_step_seconds=call.empty_step_seconds,
        launch_seconds=launch_seconds,
        array_seconds=call.array_seconds,
        shared_calls=shared_calls,
    )


def matmul_ceiling(dtype: str, rate: float) -> float:
    """The matmul rate once more, in brief. `rate` is an earlier one, which gives the size."""
    on_cpu = jax.default_backend() == "cpu"
    side = _side_for(rate) if on_cpu else ACCELERATOR_SIDE
    found = _matmul_rate(side, dtype, _BRIEF)
    return max(found, _numpy_rate(side, _BRIEF)) if on_cpu and dtype == "float32" else found


def bandwidth_ceiling(rules: Rules = _BRIEF) -> float:
    """Bytes read and written per second."""
    size = STREAM_BYTES
    if jax.default_backend() == "cpu":
        size = min(max(CACHES_PER_STREAM * host.largest_cache_bytes(), LEAST_STREAM_BYTES), size)
    return 2 * size / min(stream_samples(size, rules))


def compiled_stepper(
    function: Callable[[Any, Any], Any], carried: Any, fixed: Any, donate: bool = True
) -> Stepper:
    arrays = jax.device_put((carried, fixed), may_alias=False)
    jitted = jax.jit(function, donate_argnums=(0,) if donate else (), keep_unused=True)
    options = supported(_GPU_OPTIONS if jax.default_backend() == "gpu" else {})
    return Stepper(jitted.lower(*arrays).compile(compiler_options=dict(options)), *arrays)


def matmul_samples(shape: tuple[int, int, int], dtype: str, rules: Rules) -> list[float]:
    """Seconds for a matmul of (rows, inner, columns), on random values."""
    random = np.random.default_rng(0)
    stored, largest = STORAGE.get(dtype) or (jnp.dtype(dtype), LARGEST_DEVIATIONS)
    scale, sums = largest / LARGEST_DEVIATIONS, _SUMS.get(dtype)
    operands = [normal(random, size, stored, scale) for size in (shape[:2], shape[1:])]
    result = np.zeros((shape[0], shape[2]), sums or stored)
    stepper = compiled_stepper(
        lambda _, pair: jnp.matmul(*pair, preferred_element_type=sums), result, operands
    )
    return time_steps(stepper, rules).samples


def stream_samples(size: int, rules: Rules) -> list[float]:
    """Seconds for an element-wise pass that reads and writes `size` bytes."""
    values = normal(np.random.default_rng(0), (size // 4,), np.float32)
    return time_steps(compiled_stepper(lambda x, _: 1 - x, values, ()), rules).samples


def _chain_seconds(rules: Rules) -> float:
    """A call of tiny matmuls in a row, which cannot fuse, and which cost only their launches."""
    rotation = np.eye(CHAIN_SIDE, dtype=np.float32)[::-1].copy()
    stepper = compiled_stepper(
        lambda x, weights: reduce(jnp.matmul, weights, x), rotation, [rotation] * CHAIN_LENGTH
    )
    return estimate(time_steps(stepper, rules).samples).median


def _call_cost(devices: Sequence[Any], rules: Rules) -> CallCost:
    """From an empty step, and one that carries many arrays along as a real one does its weights."""
    everywhere = NamedSharding(mesh_of(devices), PartitionSpec())
    step = jax.jit(lambda x, _: [x[0] + 1, *x[1:]], donate_argnums=0)

    def seconds(count: int) -> float:
        arrays = [put(np.zeros((), np.float32), everywhere) for _ in range(count)]
        stepper = Stepper(step.lower(arrays, ()).compile(), arrays, ())
        return estimate(time_steps(stepper, rules).samples).median

    empty = seconds(1)
    added = max(seconds(1 + CALL_ARRAYS) - empty, 0)
    return CallCost(empty_step_seconds=empty, array_seconds=added / CALL_ARRAYS)


def _matmul_rate(side: int, dtype: str, rules: Rules) -> float:
    return 2 * side**3 / min(matmul_samples((side, side, side), dtype, rules))


def _cpu_side(dtype: str) -> int:
    return _side_for(_matmul_rate(CPU_FIRST_SIDE, dtype, _BRIEF))


def _side_for(rate: float) -> int:
    side = (rate * CPU_MATMUL_SECONDS / 2) ** (1 / 3)
    return min(max(round(side / CPU_FIRST_SIDE), 1) * CPU_FIRST_SIDE, ACCELERATOR_SIDE)


def _numpy_rate(side: int, rules: Rules) -> float:
    random = np.random.default_rng(0)
    left, right, result = (normal(random, (side, side), np.float32) for _ in range(3))

    def run(steps: int) -> None:
        for _ in range(steps):
            np.matmul(left, right, out=result)

    return 2 * side**3 / min(time_steps(run, rules).samples)
