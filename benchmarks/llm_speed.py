"""Prefill and decoding of an open model's shape, beside Hugging Face Transformers on PyTorch."""

import argparse
import os
import sys
import tempfile
from operator import truediv
from statistics import median

import llama_cpp
from step_speed import Torch

from paradnn.protocol import MeasureReference
from paradnn.runner.calibration import Calibration
from paradnn.spec.sweep import read_sweep
from paradnn.workers.launch import plan_launch
from paradnn.workers.process import ProcessWorker

# The mode, the length and the batch size.
CASES = [
    ("decode", 128, 1),
    ("decode", 1024, 1),
    ("decode", 512, 8),
    ("infer", 128, 1),
    ("infer", 512, 1),
]


def compare(job, worker, torch, rounds):
    """Transformers' step time over ours, each side's time, and the bytes of our step."""
    torch.ask("build", axes=dict(job.variant.axes), dtype=job.variant["dtype"])
    ours, theirs = [], []
    for _ in range(rounds):
        found = worker.call(MeasureReference(job))
        ours.append(median(found.samples))
        theirs.append(torch.ask("time", seconds=0.6))
    return median(map(truediv, theirs, ours)), median(ours), median(theirs), found.step.costs.bytes


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu", choices=["cpu", "gpu"])
    parser.add_argument("--config", default="smollm2-135m")
    parser.add_argument("--layers", type=int, help="in place of the model's own")
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--cases", type=int, help="only the first so many")
    parser.add_argument("--torch-python", default=sys.executable, help="a Python with Transformers")
    parser.add_argument("--llama-bench", help="llama.cpp's program, for a CPU. It needs `gguf`")
    options = parser.parse_args()
    os.environ.setdefault("XLA_CLIENT_MEM_FRACTION", "0.4")
    launch = plan_launch(options.device)
    device = "cuda" if options.device == "gpu" else "cpu"
    torch = Torch(options.torch_python, launch.variables, device, "torch_llm.py")
    grid = {"family": "llm", "config": options.config, "dtype": options.dtype}
    grid |= {"layers": options.layers} if options.layers else {}
    with ProcessWorker(launch) as worker:
        calibration = Calibration.measure(worker)
        bandwidth = calibration.ceilings.bytes_per_second
        print(calibration.header.platform, calibration.header.software, torch.ask("version"))
        for mode, length, batch in CASES[: options.cases]:
            (variant,) = read_sweep(grid | {"mode": mode, "length": length, "batch_size": batch})
            job = calibration.tuned(worker, [variant]).job(variant)
            ratio, ours, theirs, moved = compare(job, worker, torch, options.rounds)
            print(
                f"{ratio:5.2f}  {mode}, length {length}, batch {batch}: "
                f"paradnn {1e3 * ours:.4g} ms, Transformers {1e3 * theirs:.4g} ms; "
                f"{moved / ours / bandwidth:.0%} of the measured {bandwidth / 1e9:.3g} GB/s",
                flush=True,
            )
            if options.llama_bench and batch == 1:
                with tempfile.NamedTemporaryFile(suffix=".gguf") as file:
                    llama_cpp.write_model(variant, file.name)
                    cores = calibration.device.cores
                    seconds = llama_cpp.step_seconds(options.llama_bench, file.name, variant, cores)
                print(f"{seconds / ours:5.2f}  the same: llama.cpp {1e3 * seconds:.4g} ms")
    torch.process.communicate()


if __name__ == "__main__":
    main()
