"""Stated causes against a TPU's profiler, and against separate profiles on this machine."""

import argparse
import tempfile
from collections import defaultdict
from pathlib import Path

import pandas as pd

import paradnn
from paradnn.protocol import ProfileStep
from paradnn.runner.calibration import Calibration
from paradnn.spec.order import sampled
from paradnn.spec.sweep import read_sweep
from paradnn.store.extras import kind_shares
from paradnn.table.causes import PROFILED_KINDS
from paradnn.workers.cpu_tasks import open_sweep
from paradnn.workers.launch import plan_launch
from paradnn.workers.process import ProcessWorker

AXES = ["layers", "nodes", "input_size", "output_size", "batch_size"]
SMALL = Path(__file__).with_name("small.toml")
PLUGINS = Path(__file__).with_name("plugins.py")
# With the grids of `SMALL`: every family, and three plug-ins.
OTHER_GRIDS = [
    dict(family="transformer", layers=[1, 4], width=[64, 256], heads=[2, 8], length=[32, 256])
    | dict(vocab_size=[256, 8192], batch_size=[2, 8]),
    dict(family="llm", layers=2, width=[256, 512], heads=4, ffn=[512, 2048], vocab_size=4096)
    | dict(length=[64, 256], batch_size=[1, 4], mode=["train", "infer", "decode"]),
    dict(family="dlrm", tables=[4, 26], rows=20_000, embedding_size=[16, 64], lookups=[4, 20])
    | dict(layers=3, nodes=[128, 512], batch_size=[128, 1024]),
    dict(family="real", model=["squeezenet-1.1", "mobilenet-v1", "resnet-50"], mode="infer")
    | dict(batch_size=[1, 2]),
    dict(family=f"{PLUGINS}:StateSpace", width=[64, 256], state_size=[8, 32], length=[32, 128])
    | dict(batch_size=[2, 8]),
    dict(family=f"{PLUGINS}:GatedMlp", layers=[2, 4], width=[64, 512], batch_size=[16, 128, 512]),
    dict(family=f"{PLUGINS}:Separable", filters=[16, 96], side=[64, 128], batch_size=[2, 8]),
]
# The profile's name for each kind that a run's table may state.
IN_A_PROFILE = {str(kind): name for kind, name in PROFILED_KINDS.items()}


def against_the_tpu_profiler(published):
    with tempfile.TemporaryDirectory() as out:
        ours = paradnn.import_results(
            published / "tpu_fc.json", out=out, hardware="TPU v2", chips=4, dtype="bfloat16"
        )
    seen = pd.read_csv(published / "tpu_fc_profiled.csv").merge(ours, on=AXES)
    flops, bandwidth = seen["flops_percent"], seen["bandwidth_percent"]
    ratio = seen["flops"] / seen["bytes"] / seen["intensity"]
    low, median, high = ratio.quantile([0.1, 0.5, 0.9])
    print(
        f"Our intensity over the profiler's: {median:.2f} ({low:.2f} to {high:.2f}), n={len(seen)}"
    )
    for name, rows, bounds in (
        (
            "50% or more of the bandwidth, under 30% of the FLOPs",
            (bandwidth >= 50) & (flops < 30),
            ["memory"],
        ),
        ("50% or more of the FLOPs", flops >= 50, ["compute"]),
        ("Under 15% of both", (flops < 15) & (bandwidth < 15), ["compute", "memory"]),
    ):
        called = seen.loc[rows, "bound"].isin(bounds)
        print(f"{name}: {called.sum()} of {len(called)} called {' or '.join(bounds)}")


def against_profiles(count, seed):
    """A run states each variant's cause. Another process then compiles and profiles it anew."""
    grids = [{"family": grid.family, **grid.values} for grid in read_sweep(SMALL).grids]
    sweep = [*grids, *OTHER_GRIDS]
    with tempfile.TemporaryDirectory() as out:
        table = paradnn.run(sweep, out=out, sample=count, seed=seed, max_sampling=1, report=False)
    stated = table[table["status"] == "ok"].set_index("variant_id")
    variants = [v for v in sampled(open_sweep(sweep), count, seed) if v.id in stated.index]
    agreements = defaultdict(list)
    with ProcessWorker(plan_launch("cpu")) as worker:
        calibration = Calibration.measure(worker, variants=variants)
        for variant in map(calibration.resolve, variants):
            found = worker.call(ProfileStep(calibration.job(variant)))
            shares = kind_shares(found.operations, found.measurement.samples[0])
            kind, source = stated.loc[variant.id, ["slowest_kind", "cause_source"]]
            kind, measured = IN_A_PROFILE.get(kind, kind), max(shares, key=shares.get)
            for group in ("all", source, variant.family):
                agreements[group].append(kind == measured)
            if kind != measured:
                print(
                    f"  {source} gave {kind} ({shares.get(kind, 0):.0%}), and it is {measured} "
                    f"({shares[measured]:.0%}): {variant}",
                    flush=True,
                )
    for group, agreed in agreements.items():
        print(f"{group}: the stated cause is the profile's in {sum(agreed)} of {len(agreed)}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--published", type=Path, help="the folder with tpu_fc_profiled.csv")
    parser.add_argument("--profiles", type=int, default=60, help="variants to profile here")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if options.published:
        against_the_tpu_profiler(options.published)
    if options.profiles:
        against_profiles(options.profiles, options.seed)
