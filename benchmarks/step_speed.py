"""PyTorch's training step time over paradnn's, on the same models, alternating in one run."""

import argparse
import json
import math
import os
import subprocess
import sys
import time
from operator import itemgetter, truediv
from pathlib import Path
from statistics import geometric_mean, median

from paradnn.protocol import Job, MeasureMatmulRate, MeasureReference
from paradnn.runner.calibration import Calibration
from paradnn.spec.families import FAMILIES
from paradnn.spec.variant import Variant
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


def compare(variant, worker, torch, options):
    """The median over rounds of PyTorch's step time over ours, each side's time, and the FLOPs."""
    axes = variant.own_axes | {"batch_size": variant["batch_size"]}
    ways = ["eager"] if options.no_compile else ["eager", "compiled"]
    torch.ask("build", family=variant.family, axes=axes, dtype=variant["dtype"], ways=ways)
    times = {way: [] for way in ["paradnn", *ways]}
    for _ in range(options.rounds):
        # This task keeps its program, so that the two sides follow each other closely.
        found = worker.call(MeasureReference(Job(variant)))
        times["paradnn"].append(median(found.samples))
        for way, seconds in torch.ask("time", seconds=0.5).items():
            times[way].append(seconds)
    ratio = min(median(map(truediv, times[way], times["paradnn"])) for way in ways)
    return ratio, {way: median(seconds) for way, seconds in times.items()}, found.step.costs.flops


def matrix_share(variant, worker, torch, calibration, options):
    """The step's rate over the best of JAX's, NumPy's and PyTorch's matmul rates just after it."""
    dtype, shares = variant["dtype"], []
    for _ in range(options.rounds):
        found = worker.call(MeasureReference(Job(variant)))
        ours = worker.call(MeasureMatmulRate(dtype, calibration.ceiling(dtype)))
        theirs = torch.ask("matmul", side=8192 if options.device == "gpu" else 2048, dtype=dtype)
        shares.append(found.step.costs.flops / median(found.samples) / max(ours, theirs))
    return median(shares)


def variants_in_turn(families, on_gpu):
    """The families take turns, so that a budget leaves some models of each."""
    for models in zip(*(MODELS[family] for family in families), strict=True):
        for family, (*sizes, batch) in zip(families, models, strict=True):
            axes = dict(zip(FAMILIES[family].axes, sizes, strict=True))
            yield Variant.of(family, **axes, batch_size=batch * (GPU_BATCH_FACTOR if on_gpu else 1))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu", choices=["cpu", "gpu"])
    parser.add_argument("--families", nargs="+", default=list(MODELS), choices=list(MODELS))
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
    ratios, fc_rates = {family: [] for family in options.families}, []
    with ProcessWorker(launch) as worker:
        calibration = Calibration.measure(worker)
        print(
            calibration.header.platform,
            calibration.header.software,
            torch.ask("version"),
            flush=True,
        )
        deadline = time.monotonic() + options.budget
        for variant in map(calibration.resolve, variants_in_turn(options.families, on_gpu)):
            ratio, times, flops = compare(variant, worker, torch, options)
            ratios[variant.family].append(ratio)
            if variant.family == "fc":
                fc_rates.append((flops / times["paradnn"], variant))
            shown = ", ".join(f"{way} {1e3 * seconds:.4g} ms" for way, seconds in times.items())
            print(f"  {ratio:5.2f}  {variant}: {shown}", flush=True)
            if time.monotonic() > deadline:
                break
        for family, found in ratios.items():
            if found:
                print(
                    f"{family}: PyTorch over paradnn, {geometric_mean(found):.2f} (n={len(found)})"
                )
        if fc_rates:
            share = matrix_share(
                max(fc_rates, key=itemgetter(0))[1], worker, torch, calibration, options
            )
            print(f"fc: the best rate is {share:.0%} of the best matmul rate", flush=True)
    torch.process.communicate()


if __name__ == "__main__":
    main()
