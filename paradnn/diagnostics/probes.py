"""Which sizes each probe is run at."""

from paradnn.error_text import shorten
from paradnn.protocol import Failure, RunProbe
from paradnn.runner.calibration import Calibration
from paradnn.runner.progress import Display
from paradnn.spec.variant import Variant
from paradnn.store.extras import Probe
from paradnn.workers.base import Worker

POINT_SECONDS = 120
# Larger sizes are left out once one operation takes this long.
SLOW_SECONDS = 0.5


def _sizes(calibration: Calibration, quick: bool) -> dict[str, list[int]]:
    device = calibration.device
    on_cpu = device.backend == "cpu"
    most = 22 if quick else 28 if on_cpu else 30
    messages = [2**power for power in range(10, most + 1, 4 if quick else 2)]
    largest = 256 if quick else 2048 if on_cpu else 8192
    tiles = [2**power for power in range(7 if quick else 6, largest.bit_length())]
    sizes = {
        "memory": messages,
        "host_to_device": messages,
        "device_to_host": messages,
        # One past a multiple of the tile is where a cliff shows.
        "matmul_square": [side + extra for side in tiles for extra in (0, 1)],
        "matmul_rows": [8, 9]
        if quick
        else [1, 8, 9, 32, 33, 64, 65, 128, 129, 256, 257, 512, 513, 2048],
    }
    if (device.count or 1) > 1:
        sizes["all_reduce"] = [size for size in messages if size <= 2**28]
    return sizes


def run_probes(
    worker: Worker, calibration: Calibration, dtype: str, quick: bool, display: Display
) -> Probe:
    dtype = calibration.resolve(Variant.of("fc", dtype=dtype))["dtype"]
    points = []
    for name, sizes in _sizes(calibration, quick).items():
        display.announce(f"Probing {name} at {len(sizes)} sizes")
        for size in sizes:
            try:
                points.append(worker.call(RunProbe(name, size, dtype), POINT_SECONDS))
            except Failure as failure:
                display.announce(f"{name} failed at size {size:,}: {shorten(failure.detail)}")
                break
            if points[-1].seconds > SLOW_SECONDS:
                break
    return Probe(header=calibration.header, dtype=dtype, points=points)
