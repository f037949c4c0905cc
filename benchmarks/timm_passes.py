"""The forward passes of a sample of the timm models that vision.csv.gz times.

They are traced through the PyTorch adapter, which needs timm and about ten seconds a model. The
passes are kept in paradnn's cache, so that only the first run pays for that.
"""

import random
from pathlib import Path

import public_timings as public

from paradnn.spec.sweep import read_sweep
from paradnn.workers.counting import counting
from paradnn.workers.cpu_tasks import describe_plugin

CARDS = ("NVIDIA RTX 4090", "NVIDIA RTX 5090")
MODELS = 80
# Larger ones take minutes to trace.
MOST_PARAMETERS = 150


def sample():
    """Compiled inference on both cards, of one seeded draw from each of some architectures."""
    rows = public.read("vision.csv.gz")
    rows = rows[rows["compiled"] & rows["chip"].isin(CARDS) & (rows["mode"] == "infer")]
    rows = rows[rows["param_count"] < MOST_PARAMETERS]
    rows = rows.assign(architecture=rows["model"].str.extract("^(?:tf_|legacy_)?([a-z]+)")[0])
    choices = random.Random(0)
    names = choices.sample(sorted(set(rows["architecture"])), MODELS)
    drawn = set()
    for name in names:
        own = rows[rows["architecture"] == name]
        drawn.add(choices.choice(sorted(set(zip(own["model"], own["img_size"], strict=True)))))
    return rows[[pair in drawn for pair in zip(rows["model"], rows["img_size"], strict=True)]]


def traced_sample():
    """Its rows, each with its `variant` and `costs`. A model that cannot be traced is left out."""
    rows = sample()
    family = f"{Path(__file__).with_name('timm_family.py')}:Timm"
    grid = dict(family=family, model="", batch_size=1, mode="infer", dtype="float16")
    (first,) = read_sweep(grid, describe_plugin)
    variants = [
        first.having(model=row.model, image_size=row.img_size, batch_size=row.batch_size)
        for row in rows.itertuples()
    ]
    with counting(print) as costs_of:
        costs = [costs_of([variant])[0] for variant in variants]
    rows = rows.assign(variant=variants, costs=costs)
    return rows[[each.forward is not None for each in costs]]


if __name__ == "__main__":
    print(f"{traced_sample()['model'].nunique()} of {MODELS} models were traced.")
