"""The reported step time against a plain loop that shares only the Flax module with paradnn.

The loop has its own initialisers, Optax's loss, nested dictionaries and one wait at its end.
"""

import argparse
import json
import pkgutil
import subprocess
import sys
import tempfile
import time
from statistics import median

import paradnn
from paradnn.spec.families import FAMILIES
from paradnn.workers.launch import plan_launch

GRIDS = [
    {"family": "fc", "layers": 8, "nodes": 512, "input_size": 2000, "output_size": 200},
    {
        "family": "cnn",
        "block": "residual",
        "blocks": 1,
        "filters": 16,
        "image_size": 64,
        "output_size": 500,
    },
    {
        "family": "rnn",
        "cell": "gru",
        "layers": 1,
        "embedding_size": 200,
        "length": 20,
        "vocab_size": 32,
    },
]
SECONDS = 2


def plain_seconds(family, batch_size, steps=None, **axes):
    """The mean of `steps` steps, or else of as many as take `SECONDS`."""
    import jax
    import optax
    from flax import linen as nn

    model, key = pkgutil.resolve_name(FAMILIES[family].module)(**axes), jax.random.key(0)
    x, mode = model.inputs(key, batch_size), {"train": True} if family == "cnn" else {}
    logits, state = jax.jit(lambda: model.init_with_output(key, x, **mode))()
    params = nn.meta.unbox(state.pop("params"))
    labels = jax.random.randint(key, logits.shape[:-1], 0, logits.shape[-1])
    optimizer = optax.rmsprop(1e-7, decay=0.9, eps=1.0, momentum=0.9)

    def loss(params, state, x, labels):
        logits, state = model.apply({"params": params, **state}, x, mutable=list(state), **mode)
        return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean(), state

    def step(carried, x, labels):
        params, state, slots = carried
        grads, state = jax.grad(loss, has_aux=True)(params, state, x, labels)
        updates, slots = optimizer.update(grads, slots)
        return optax.apply_updates(params, updates), state, slots

    step = jax.jit(step, donate_argnums=0)
    carried = params, state, optimizer.init(params)

    def timed(count):
        nonlocal carried
        start = time.perf_counter()
        for _ in range(count):
            carried = step(carried, x, labels)
        jax.block_until_ready(carried)
        return (time.perf_counter() - start) / count

    timed(1)
    return timed(steps or max(round(SECONDS / timed(3)), 10))


def main(device, rounds):
    grids = [grid | {"batch_size": 64 if device == "cpu" else 2048} for grid in GRIDS]
    command = [sys.executable, __file__, "--plain", json.dumps(grids)]
    ratios = {grid["family"]: [] for grid in grids}
    with tempfile.TemporaryDirectory() as folder:
        for number in range(1, rounds + 1):
            # The plain loop has no formulations, so they are off here too.
            options = {"device": device, "formulations": False, "report": False, "quiet": True}
            sweep = [grid | {"dtype": "float32"} for grid in grids]
            table = paradnn.run(sweep, out=f"{folder}/{number}", **options).set_index("family")
            output = subprocess.check_output(command, env=plan_launch(device).variables)
            for family, seconds in zip(ratios, json.loads(output), strict=True):
                ratios[family].append(table.loc[family, "step_seconds"] / seconds)
    print(table["platform"].iloc[0])
    for family, found in ratios.items():
        each = ", ".join(f"{ratio:.3f}" for ratio in found)
        print(f"{family}: reported over plain {median(found):.3f} ({each})")
    return all(abs(median(found) - 1) <= 0.1 for found in ratios.values())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu", choices=["cpu", "gpu"])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--plain", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.plain:
        print(json.dumps([plain_seconds(**grid) for grid in json.loads(options.plain)]))
    else:
        sys.exit(not main(options.device, options.rounds))
