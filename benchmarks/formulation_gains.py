"""What each formulation gains: a step's time without it over that with it, taking turns."""

import argparse
from statistics import median

from paradnn.protocol import Job, MeasureReference
from paradnn.runner.calibration import Calibration
from paradnn.spec.families import FAMILIES
from paradnn.spec.variant import Variant
from paradnn.workers.launch import plan_launch
from paradnn.workers.process import ProcessWorker

# Each family's own axes in order, then the batch size.
NARROW_CNN = "cnn", "residual", 1, 16, 200, 500, 16
RESIDUAL_CNN = "cnn", "residual", 1, 32, 300, 1500, 16
WIDE_CNN = "cnn", "bottleneck", 1, 64, 200, 500, 8
DENSE_LLM = "llm", 4, 1024, 8, 4, 128, 4096, 1024, 512, False, 1, 1, 16
# For each formulation, steps that it is meant for.
MODELS = {
    "cpu": {
        "in-place-update": [("fc", 4, 2048, 2000, 1000, 64)],
        "paired-pixels": [NARROW_CNN],
        "indexed-max-pool": [NARROW_CNN],
        "fused-batch-norm": [WIDE_CNN],
        "conv-as-product": [WIDE_CNN],
        "strided-conv-gradient": [RESIDUAL_CNN],
        "separate-average-pool": [("cnn", "residual", 2, 64, 200, 1000, 4)],
        "depthwise-as-sum": [("real", "mobilenet-v1", 2)],
        "copied-positions": [("rnn", "gru", 1, 100, 50, 32, 64)],
        "batched-recurrent-gradient": [("rnn", "gru", 1, 900, 50, 512, 16)],
    },
    "gpu": {
        "cudnn-attention": [("transformer", 2, 1024, 16, 2048, 1024, True, 8)],
        "experts-in-place": [("llm", 2, 2048, 16, 4, 128, 5632, 1024, 512, False, 8, 2, 1)],
        "separate-matmuls": [DENSE_LLM],
        "transposed-weights": [DENSE_LLM],
    },
}
# The common axes of those steps that do not train.
OTHER_AXES = {
    "copied-positions": dict(mode="infer"),
    "separate-average-pool": dict(mode="infer"),
    "experts-in-place": dict(mode="decode"),
    "separate-matmuls": dict(mode="decode"),
    "transposed-weights": dict(mode="decode", quantization="int8"),
}


def gain(name, variant, workers, rounds):
    jobs = Job(variant), Job(variant, without=(name,))
    ratios = []
    for _ in range(rounds):
        # This task keeps its program, so that the two follow each other closely.
        on, off = (w.call(MeasureReference(job)) for w, job in zip(workers, jobs, strict=True))
        if name not in on.step.formulations:
            return "not used here"
        ratios.append(median(off.samples) / median(on.samples))
    return f"{median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu", choices=list(MODELS))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only", nargs="+", help="the names of some formulations")
    options = parser.parse_args()
    launch = plan_launch(options.device)
    launch.variables["XLA_CLIENT_MEM_FRACTION"] = "0.4"
    with ProcessWorker(launch) as first, ProcessWorker(launch) as second:
        calibration = Calibration.measure(first, seconds=0.1)
        print(calibration.header.platform, calibration.header.software)
        for name in options.only or MODELS[options.device]:
            for family, *sizes in MODELS[options.device][name]:
                axes = dict(zip([*FAMILIES[family].axes, "batch_size"], sizes, strict=True))
                variant = calibration.resolve(
                    Variant.of(family, **axes, **OTHER_AXES.get(name, {}))
                )
                found = gain(name, variant, (first, second), options.rounds)
                print(f"{name}: {found} on {variant}", flush=True)


if __name__ == "__main__":
    main()
