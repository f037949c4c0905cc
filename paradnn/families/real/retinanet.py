"""RetinaNet (Lin et al., 2017): ResNet-50, a feature pyramid and two shared heads."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import optax
from flax import linen as nn

from paradnn.families.cnn import Trunk
from paradnn.families.initialisers import Conv
from paradnn.families.real.classifiers import RESNET_50_DEPTHS

SIDE = 640
WIDTH = 256
ANCHORS = 9
# COCO's category ids, as torchvision counts them.
CLASSES = 91
# One anchor in this many holds an object, in the synthetic targets.
OBJECT_EVERY = 1000


class Head(nn.Module):
    outputs: int
    dtype: Any = jnp.float32

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        """(batch, side, side, width) -> (batch, anchors, outputs)"""
        conv = partial(Conv, kernel_size=(3, 3), padding=1, dtype=self.dtype)
        for _ in range(4):
            x = nn.relu(conv(WIDTH)(x))
        return conv(ANCHORS * self.outputs)(x).reshape(len(x), -1, self.outputs)


class RetinaNet(nn.Module):
    dtype: Any = jnp.float32

    @nn.compact
    def __call__(self, x: jax.Array, train: bool) -> tuple[jax.Array, jax.Array]:
        """Each anchor's class logits and box offsets."""
        conv = partial(Conv, WIDTH, (3, 3), padding=1, dtype=self.dtype)
        pyramid: list[jax.Array] = []
        above = None
        for features in reversed(Trunk(True, RESNET_50_DEPTHS, 64, self.dtype)(x, train)[1:]):
            level = Conv(WIDTH, (1, 1), dtype=self.dtype)(features)
            above = level if above is None else level + above.repeat(2, axis=1).repeat(2, axis=2)
            pyramid.insert(0, conv()(above))
        pyramid.append(conv(strides=2)(pyramid[-1]))
        pyramid.append(conv(strides=2)(nn.relu(pyramid[-1])))
        classes, boxes = (
            jnp.concatenate([head(level) for level in pyramid], axis=1)
            for head in (
                Head(CLASSES, self.dtype, name="classes"),
                Head(4, self.dtype, name="boxes"),
            )
        )
        return classes, boxes

    def inputs(self, key: jax.Array, batch_size: int) -> jax.Array:
        return jax.random.normal(key, (batch_size, SIDE, SIDE, 3))

    def loss(self, outputs: tuple[jax.Array, jax.Array]) -> jax.Array:
        """Focal loss and a box loss, on fixed targets: matching anchors to boxes is left out."""
        classes, boxes = (output.astype(jnp.float32) for output in outputs)
        anchor = jnp.arange(classes.shape[1])
        holds_object = (anchor % OBJECT_EVERY == 0)[:, None].astype(jnp.float32)
        targets = jnp.broadcast_to(
            nn.one_hot(anchor % CLASSES, CLASSES) * holds_object, classes.shape
        )
        focal = optax.sigmoid_focal_loss(classes, targets, alpha=0.25, gamma=2.0)
        per_anchor = focal.sum(-1) + (optax.huber_loss(boxes) * holds_object).sum(-1)
        return jnp.mean(per_anchor)
