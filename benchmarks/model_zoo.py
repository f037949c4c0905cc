"""How many of timm's architectures and of `keras.applications` work, at their real sizes.

A model works if its training step can be counted and lowered, and it infers what its own framework
does with the same weights. It needs timm and the extras `torch` and `keras`, and up to an hour.
"""

import argparse
import os
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

os.environ.update(JAX_PLATFORMS="cpu", KERAS_BACKEND="jax")
os.environ["XLA_FLAGS"] = "--xla_backend_optimization_level=0"
sys.path.append(str(Path(__file__).parents[1] / "tests"))

import jax
import numpy as np

from paradnn.engine.failures import as_failure
from paradnn.engine.frameworks import keras_models
from paradnn.engine.frameworks.describing import describe
from paradnn.engine.step.compiling import trace
from paradnn.protocol import Job
from paradnn.spec.sweep import read_sweep

HERE = Path(__file__).parent
ARCHITECTURES = 100
APPLICATIONS = [
    *("ConvNeXtTiny", "DenseNet121", "DenseNet169", "EfficientNetB0", "EfficientNetB3"),
    *("EfficientNetV2B0", "EfficientNetV2S", "InceptionResNetV2", "InceptionV3", "MobileNet"),
    *("MobileNetV2", "MobileNetV3Large", "MobileNetV3Small", "NASNetMobile", "ResNet50"),
    *("ResNet50V2", "ResNet101", "VGG16", "VGG19", "Xception"),
]
TOLERANCE = 2e-3


def by_size(module):
    import timm
    import torch

    def size(name):
        try:
            with torch.device("meta"):
                return sum(each.numel() for each in timm.create_model(name).parameters())
        except (RuntimeError, NotImplementedError):
            return float("inf")

    return sorted(timm.list_models(module=module, exclude_filters="test_*"), key=size)


def timm_models(pool):
    """The smallest model of each of timm's files, and then the second smallest of some."""
    import timm

    ranked = list(pool.map(by_size, sorted(timm.list_modules())))
    return [names[n] for n in (0, 1) for names in ranked if len(names) > n][:ARCHITECTURES]


def lower_training_step(**grid):
    (variant,) = read_sweep(grid | {"batch_size": 2, "dtype": "bfloat16"}, describe)
    assert trace(Job(variant)).info.costs.flops, "its FLOPs are unknown"


def assert_close(ours, theirs):
    error = np.abs(ours - theirs).max() / np.abs(theirs).max()
    assert error < TOLERANCE, f"the outputs differ by {error:.2g} of the largest"


def try_timm(name):
    import torch
    from against_pytorch import Translated
    from timm_family import Timm

    lower_training_step(family=f"{HERE}/timm_family.py:Timm", model=name)
    module = Timm(name).eval()
    with torch.no_grad():
        # A scale or an output layer that starts at zero would hide what comes before it.
        for weight in (each for each in module.parameters() if each.abs().max() < 1e-3):
            weight.normal_(std=0.05)
    both = Translated(module, 1)
    outputs = jax.jit(both.model.apply)(both.params, both.state, both.inputs)[0]
    assert_close(outputs[0], both.step(both.torch_inputs)[0].detach().numpy())
    ours, theirs = both.model.param_count, sum(each.numel() for each in module.parameters())
    assert ours == theirs, f"it has {ours:,} parameters and not {theirs:,}"
    ours, theirs = both.flops(), both.pytorch_flops()
    return "" if ours == theirs else f"{ours / theirs:.4f} of the FLOPs that PyTorch counts"


def try_keras(name):
    import keras

    lower_training_step(family=f"keras.applications.{name}")
    keras.config.set_dtype_policy("float32")
    size = keras_models.USUAL_IMAGE if "MobileNetV3" in name else None
    build = getattr(keras.applications, name)
    real = build(weights=None, input_shape=size, classifier_activation=None)
    model = keras_models.as_model(real, np.dtype("float32"), False, 1)
    values = {f"{n} {each.path}": each.value for n, each in enumerate(real.variables)}
    params, state = ({key: values[key] for key in part} for part in (model.params, model.state))
    inputs = model.host_values()["inputs"]
    assert_close(jax.jit(model.apply)(params, state, inputs)[0], real.predict_on_batch(inputs))
    return ""


def outcome(attempt, name):
    try:
        return "works", attempt(name)
    except AssertionError as error:
        return "WRONG", str(error)
    except Exception as error:
        return "refused", str(as_failure(error))[:400]
    finally:
        jax.clear_caches()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", choices=["timm", "keras"])
    parser.add_argument("names", nargs="*", help="Try only these models.")
    options = parser.parse_args()
    attempt = try_timm if options.library == "timm" else try_keras
    counts = Counter()
    with ProcessPoolExecutor(2, get_context("spawn")) as pool:
        names = options.names or (timm_models(pool) if attempt is try_timm else APPLICATIONS)
        outcomes = pool.map(outcome, [attempt] * len(names), names)
        for name, (word, detail) in zip(names, outcomes, strict=True):
            counts[word] += 1
            print(f"{word:8}{name}  {detail}", flush=True)
    print(dict(counts))


if __name__ == "__main__":
    main()
