"""Transformers' ResNet-50 and GPT-2 beside our own Flax ones, and what counting a model takes.

It needs the extras `huggingface` and `keras`.
"""

import argparse
import json
import os
import tempfile
import time
from operator import truediv
from pathlib import Path
from statistics import median

from paradnn.protocol import MeasureReference
from paradnn.runner.calibration import Calibration
from paradnn.workers.counting import counting
from paradnn.workers.cpu_tasks import open_sweep
from paradnn.workers.launch import plan_launch
from paradnn.workers.process import ProcessWorker

# What is left out has the defaults of the real model. Ours have no dropout.
CONFIGS = {
    "resnet-50": dict(model_type="resnet", architectures=["ResNetForImageClassification"])
    | dict(num_labels=1000),
    "gpt2-small": dict(model_type="gpt2", architectures=["GPT2LMHeadModel"])
    | dict(attn_pdrop=0.0, embd_pdrop=0.0, resid_pdrop=0.0),
    "vit-base": dict(model_type="vit"),
    "tiny": dict(model_type="vit", num_hidden_layers=1),
}
AXES = {"resnet-50": {"batch_size": 8}, "gpt2-small": {"batch_size": 1, "length": 1024}}


def model(name, **axes):
    return list(open_sweep(None, model=f"{name}.json" if name in CONFIGS else name, axes=axes))


def compare_speed(rounds):
    launch = plan_launch("auto")
    with ProcessWorker(launch) as first, ProcessWorker(launch) as second:
        calibration = Calibration.measure(first)
        for name, axes in AXES.items():
            for mode in ("infer", "train"):
                (translated,) = model(name, mode=mode, **axes)
                (own,) = model("real", model=name, mode=mode, batch_size=axes["batch_size"])
                # This task keeps its program, so that the two follow each other closely.
                tasks = [
                    MeasureReference(calibration.job(calibration.resolve(each)))
                    for each in (translated, own)
                ]
                found = [
                    list(map(ProcessWorker.call, (first, second), tasks)) for _ in range(rounds)
                ]
                ratios = [truediv(*(median(each.samples) for each in pair)) for pair in found]
                flops = truediv(*(each.step.costs.flops for each in found[0]))
                print(
                    f"{name} {mode}: {median(ratios):.2f} times the step time "
                    f"({min(ratios):.2f} to {max(ratios):.2f}), for {flops:.3f} times the FLOPs",
                    flush=True,
                )


def time_counting():
    """At the batch sizes and dtypes of `recommend --on all`, once the framework is imported."""
    cases = [("real", {"model": "densenet-121"}), ("real", {"model": "resnet-50"})]
    cases += [(name, {}) for name in ("keras.applications.ResNet50", "vit-base", *AXES)]
    with counting(print) as count:
        for name in ("tiny", "keras.applications.VGG16"):
            count([each.having(dtype="float32") for each in model(name, batch_size=1)])
        for name, axes in cases:
            (variant,) = model(name, **axes, batch_size=1)
            started = time.perf_counter()
            for dtype in ("bfloat16", "float16"):
                sizes = [variant.having(batch_size=2**n, dtype=dtype) for n in range(21)]
                assert all(costs.flops for costs in count(sizes))
            print(
                f"{variant.family} {axes or name}: {time.perf_counter() - started:.1f} s",
                flush=True,
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5, help="With 0, only time the counting.")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ["XDG_CACHE_HOME"] = folder
        for name, fields in CONFIGS.items():
            Path(f"{name}.json").write_text(json.dumps(fields))
        time_counting()
        if options.rounds:
            compare_speed(options.rounds)


if __name__ == "__main__":
    main()
