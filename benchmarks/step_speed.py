"""PyTorch's training step time over paradnn's, on the same models, alternating in one run."""

import argparse
import json
import os
import subprocess
import sys
from operator import itemgetter, truediv
from pathlib import Path
from statistics import geometric_mean, median

from paradnn.protocol import Job
from paradnn.runner.bench import Bench
from paradnn.runner.environment import plan_launch
from paradnn.runner.worker import Worker
from paradnn.spec.axes import FAMILY_AXES
from paradnn.spec.variant import Variant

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

    def __init__(self, python, variables, device):
        script = Path(__file__).with_name("torch_models.py")
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self.process = subprocess.Popen([python, script], env=variables, **pipes)
        self.device = device

    def ask(self, task, **request):
        request |= {"task": task, "device": self.device}
        print(json.dumps(request), file=self.process.stdin, flush=True)
        return json.loads(self.process.stdout.readline() or sys.exit("PyTorch's process ended."))


def compare(variant, worker, torch, options):
    """The median over rounds of PyTorch's step time over ours, each side's time, and the FLOPs."""
    axes = variant.own_axes | {"batch_size": variant["batch_size"]}
    ways = ["eager"] if options.no_compile else ["eager", "compiled"]
    torch.ask("build", family=variant.family, axes=axes, dtype=variant["dtype"], ways=ways)
    times = {way: [] for way in ["paradnn", *ways]}
    for _ in range(options.rounds):
        # This task keeps its program, so that the two sides follow each other closely.
        fields = worker.call("reference", Job(variant))
        times["paradnn"].append(median(fields["samples"]))
        for way, seconds in torch.ask("time", seconds=0.5).items():
            times[way].append(seconds)
    ratio = min(median(map(truediv, times[way], times["paradnn"])) for way in ways)
    return ratio, {way: median(seconds) for way, seconds in times.items()}, fields["flops"]


def matrix_share(variant, worker, torch, bench, options):
    """The step's rate over the best of JAX's, NumPy's and PyTorch's matrix rates just after it."""
    dtype, shares = variant["dtype"], []
    for _ in range(options.rounds):
        fields = worker.call("reference", Job(variant))
        ours = worker.call("matmul", dtype, bench.ceiling(dtype))
        theirs = torch.ask("matmul", side=8192 if options.device == "gpu" else 2048, dtype=dtype)
        shares.append(fields["flops"] / median(fields["samples"]) / max(ours, theirs))
    return median(shares)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu", choices=["cpu", "gpu"])
    parser.add_argument("--families", nargs="+", default=list(MODELS), choices=list(MODELS))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--torch-python", default=sys.executable, help="a Python that has PyTorch")
    parser.add_argument("--no-compile", action="store_true", help="leave out torch.compile")
    options = parser.parse_args()
    on_gpu = options.device == "gpu"
    if on_gpu:
        os.environ.setdefault("XLA_CLIENT_MEM_FRACTION", "0.4")

    launch = plan_launch(options.device)
    torch = Torch(options.torch_python, launch.variables, "cuda" if on_gpu else "cpu")
    with Worker(launch) as worker:
        bench = Bench.of(worker)
        print(bench.header.platform, bench.header.software, torch.ask("version"), flush=True)
        for family in options.families:
            ratios, rates = [], []
            for *sizes, batch in MODELS[family]:
                axes = dict(zip(FAMILY_AXES[family], sizes, strict=True))
                batch *= GPU_BATCH_FACTOR if on_gpu else 1
                variant = bench.resolve(Variant.of(family, **axes, batch_size=batch))
                ratio, times, flops = compare(variant, worker, torch, options)
                shown = ", ".join(f"{way} {1e3 * seconds:.4g} ms" for way, seconds in times.items())
                ratios.append(ratio)
                rates.append((flops / times["paradnn"], variant))
                print(f"  {ratios[-1]:5.2f}  {variant}: {shown}", flush=True)
            print(f"{family}: PyTorch over paradnn, {geometric_mean(ratios):.2f}")
            if family == "fc":
                _, best = max(rates, key=itemgetter(0))
                share = matrix_share(best, worker, torch, bench, options)
                print(f"fc: the best rate is {share:.0%} of the best matrix rate", flush=True)
    torch.process.communicate()


if __name__ == "__main__":
    main()
