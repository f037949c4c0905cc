"""Published architectures at their usual input sizes, as landmarks among the generated ones."""

from collections.abc import Callable
from functools import partial
from typing import Any

from flax import linen as nn

from paradnn.families.real.classifiers import DenseNet121, MobileNetV1, ResNet50, SqueezeNet11
from paradnn.families.real.retinanet import RetinaNet
from paradnn.families.real.translator import TransformerBase
from paradnn.families.transformer import Transformer

MODELS: dict[str, Callable[..., nn.Module]] = {
    "resnet-50": ResNet50,
    "mobilenet-v1": MobileNetV1,
    "densenet-121": DenseNet121,
    "squeezenet-1.1": SqueezeNet11,
    "retinanet": RetinaNet,
    "transformer-base": TransformerBase,
    "gpt2-small": partial(
        Transformer, layers=12, width=768, heads=12, length=1024, vocab_size=50257
    ),
}


def real_model(model: str, dtype: Any) -> nn.Module:
    return MODELS[model](dtype=dtype)
