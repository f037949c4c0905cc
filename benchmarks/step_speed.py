"""PyTorch's step time over paradnn's, on the same models, alternating in one run.

Each side is in its best precision. Last comes decoding, against the memory's read bandwidth.
"""

import argparse
import json
import math
import os
import subprocess
import sys
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from operator import truediv
from pathlib import Path
from statistics import geometric_mean, median

import numpy as np

from paradnn.number_formats import HALF_DTYPES
from paradnn.protocol import MeasureReference
from paradnn.runner.calibration import Calibration
from paradnn.spec.families import FAMILIES
from paradnn.spec.variant import Variant
from paradnn.text.tuning import describe_choice
from paradnn.workers.launch import plan_launch
from paradnn.workers.process import ProcessWorker

# Each family's own axes in order, then the batch size.
MODELS = {
    "fc": [
        (4, 128, 2000, 1000, 64),
        (32, 32, 2000, 200, 512),
        (16, 256, 2000, 600, 128),
        (8, 64, 8000, 400, 2048),
        (8, 512, 4000, 200, 256),
        (4, 1024, 2000, 1000, 512),
        (4, 4096, 2000, 1000, 64),
        (4, 2048, 2000, 1000, 2048),
    ],
    "cnn": [
        ("residual", 1, 16, 200, 500, 16),
        ("bottleneck", 1, 16, 200, 500, 16),
        ("residual", 1, 16, 200, 1000, 64),
        ("residual", 3, 16, 250, 1000, 16),
        ("residual", 1, 32, 300, 1500, 16),
        ("bottleneck", 2, 32, 200, 1000, 16),
        ("bottleneck", 1, 64, 200, 500, 8),
        ("residual", 2, 64, 200, 1000, 8),
    ],
    "rnn": [
        ("gru", 1, 100, 10, 32, 16),
        ("lstm", 5, 100, 50, 32, 64),
        ("basic", 5, 100, 90, 8, 256),
        ("basic", 1, 500, 50, 512, 64),
        ("lstm", 1, 900, 10, 128, 16),
        ("gru", 5, 500, 10, 2, 64),
        ("lstm", 1, 500, 50, 128, 64),
        ("gru", 1, 900, 50, 512, 16),
    ],
}
# Two layers of Llama 3.2 1B, whose weights no cache holds.
DECODING = Variant.of(
    "llm",
    **dict(layers=2, width=2048, heads=32, kv_heads=8, head_dim=64, ffn=8192, vocab_size=8192),
    **dict(length=512, tied=False, experts=1, active_experts=1, batch_size=1, mode="decode"),
)
READ_BYTES = 2**30
# An accelerator runs the same models on larger batches.
GPU_BATCH_FACTOR = 8


class Torch:
    """The PyTorch process. It starts in the worker's environment, allocator settings included."""

    def __init__(self, python, variables, device, script="torch_models.py"):
        script = Path(__file__).with_name(script)
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self.process = subprocess.Popen([python, script], env=variables, **pipes)
        self.device = device

    def ask(self, task, **request):
        request |= {"task": task, "device": self.device}
        print(json.dumps(request), file=self.process.stdin, flush=True)
        return json.loads(
            self.process.stdout.readline()
            or sys.exit("PyTorch's process ended. Check --torch-python.")
        )


def our_seconds(variant, worker, calibration):
    # This task keeps its program, so that the two sides follow each other closely.
    found = worker.call(MeasureReference(calibration.job(variant)))
    return median(found.samples) if found.finite else math.inf, found.step.costs


def in_best_dtype(variant, worker, calibration, dtypes):
    options = [variant.having(dtype=dtype) for dtype in dtypes]
    if len(options) == 1:
        return options[0]
    return min(options, key=lambda each: our_seconds(each, worker, calibration)[0])


def compare(variant, worker, calibration, torch, options):
    """The median over rounds of PyTorch's best step time over ours, and each one's time."""
    axes = variant.own_axes | {"batch_size": variant["batch_size"]}
    ways = ["eager"] if options.no_compile else ["eager", "compiled"]
    model = dict(family=variant.family, axes=axes, mode=variant["mode"])
    torch.ask("build", **model, dtypes=options.dtypes, ways=ways)
    ours, theirs = [], defaultdict(list)
    for _ in range(options.rounds):
        ours.append(our_seconds(variant, worker, calibration)[0])
        for way, seconds in torch.ask("time", seconds=0.5).items():
            theirs[way].append(seconds)
    ratio = min(median(map(truediv, times, ours)) for times in theirs.values())
    return ratio, {way: median(times) for way, times in {"paradnn": ours, **theirs}.items()}


def read_bandwidth(cores):
    """Bytes per second at which NumPy's threads read an array, in the best of some passes."""
    parts, best = np.array_split(np.ones(READ_BYTES // 4, np.float32), cores), math.inf
    with ThreadPoolExecutor(cores) as pool:
        for _ in range(5):
            start = time.perf_counter()
            list(pool.map(np.max, parts))
            best = min(best, time.perf_counter() - start)
    return READ_BYTES / best


def describe_decoding(worker, calibration, options):
    variant, shares = in_best_dtype(DECODING, worker, calibration, options.dtypes), []
    for _ in range(options.rounds):
        seconds, costs = our_seconds(variant, worker, calibration)
        # An accelerator's ceiling counts reads and writes, and reads alone reach about as much.
        bandwidth = calibration.ceilings.bytes_per_second
        if calibration.device.cores:
            bandwidth = read_bandwidth(calibration.device.cores)
        shares.append(costs.bytes / seconds / bandwidth)
    return (
        f"decoding one sequence in {variant['dtype']}: {median(shares):.2f} of the read "
        f"bandwidth ({1e3 * seconds:.3g} ms, {bandwidth / 1e9:.3g} GB/s)"
    )


def variants_in_turn(families, modes, on_gpu):
    """The families take turns, so that a budget leaves some models of each."""
    for models in zip(*(MODELS[family] for family in families), strict=True):
        for family, (*sizes, batch) in zip(families, models, strict=True):
            axes = dict(zip(FAMILIES[family].axes, sizes, strict=True))
            axes["batch_size"] = batch * (GPU_BATCH_FACTOR if on_gpu else 1)
            yield from (Variant.of(family, **axes, mode=mode) for mode in modes)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu", choices=["cpu", "gpu"])
    parser.add_argument("--families", nargs="+", default=list(MODELS), choices=list(MODELS))
    parser.add_argument("--modes", nargs="+", default=["train", "infer"])
    parser.add_argument(
        "--dtypes", nargs="+", help="by default, those that the device has units for"
    )
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--torch-python", default=sys.executable, help="a Python that has PyTorch")
    parser.add_argument("--no-compile", action="store_true", help="leave out torch.compile")
    parser.add_argument(
        "--budget", type=float, default=math.inf, help="start no model after this many seconds"
    )
    options = parser.parse_args()
    on_gpu = options.device == "gpu"
    if on_gpu:
        os.environ.setdefault("XLA_CLIENT_MEM_FRACTION", "0.4")

    launch = plan_launch(options.device)
    torch = Torch(options.torch_python, launch.variables, "cuda" if on_gpu else "cpu")
    variants = list(variants_in_turn(options.families, options.modes, on_gpu))
    ratios = defaultdict(list)
    with ProcessWorker(launch) as worker:
        calibration = Calibration.measure(worker)
        native = [name for name in HALF_DTYPES if not calibration.arithmetics[name].emulated]
        options.dtypes = options.dtypes or ["float32", *native[:1]]
        every = [v.having(dtype=dtype) for v in (*variants, DECODING) for dtype in options.dtypes]
        calibration = calibration.tuned(worker, every)
        header = calibration.header
        print(header.platform, header.software, torch.ask("version"), options.dtypes)
        print(*filter(None, map(describe_choice, header.tuning)), sep="\n", flush=True)
        deadline = time.monotonic() + options.budget
        for variant in variants:
            best = in_best_dtype(variant, worker, calibration, options.dtypes)
            ratio, times = compare(best, worker, calibration, torch, options)
            ratios[variant.family, variant["mode"]].append(ratio)
            shown = ", ".join(f"{way} {1e3 * seconds:.4g} ms" for way, seconds in times.items())
            print(f"  {ratio:5.2f}  {best}: {shown}", flush=True)
            if time.monotonic() > deadline:
                break
        for (family, mode), found in ratios.items():
            mean = geometric_mean(found)
            print(f"{family} {mode}: PyTorch over paradnn, {mean:.2f} (n={len(found)})")
        print(describe_decoding(worker, calibration, options))
    torch.process.communicate()


if __name__ == "__main__":
    main()
