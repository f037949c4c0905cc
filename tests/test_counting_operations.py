"""The counter on single operations, as a plug-in may write them, against hand formulas."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen as nn
from helpers import variant
from jax import lax
from jax.sharding import Mesh, PartitionSpec

from paradnn.engine.tracing.counting import count_costs
from paradnn.engine.tracing.model import Model
from paradnn.protocol import Failure


def count(function, weights, inputs, mode="train", stated=None, loss=None, dtype="float32"):
    shapes = [jax.ShapeDtypeStruct(shape, jnp.float32) for shape in (weights, inputs)]
    model = Model(
        apply=lambda w, _, x: (function(w, x), {}),
        training=mode == "train",
        params=shapes[0],
        state={},
        inputs=shapes[1],
        outputs=shapes[1],
        loss=loss,
        stated_flops=stated,
    )
    info = count_costs(variant("fc", 1, 1, 1, 1, 1, mode=mode, dtype=dtype), model)
    return vars(info.costs) | {"note": info.note}


@pytest.mark.parametrize(
    ("attend", "is_causal"),
    [
        (partial(jax.nn.dot_product_attention, is_causal=True), True),
        (partial(jax.nn.dot_product_attention, mask=np.tri(6, dtype=bool)[None, None]), True),
        (
            lambda *qkv: nn.dot_product_attention(
                *qkv, mask=nn.make_causal_mask(qkv[0][..., 0, 0])
            ),
            True,
        ),
        (nn.dot_product_attention, False),
    ],
)
def test_other_peoples_attention_is_recognised(attend, is_causal):
    found = count(lambda w, x: attend(x * w, x, x), (8,), (2, 6, 3, 8), mode="infer")
    assert found["masked_flops"] == (found["flops"] * 15 // 36 if is_causal else 0)
    # The scaled query is read and written. Attention reads three arrays, writes one, and no scores.
    assert found["bytes"] == 6 * 4 * 2 * 6 * 3 * 8


@pytest.mark.parametrize(
    ("options", "visible"),
    [
        (dict(is_causal=True, local_window_size=(2, 0)), 1 + 2 + 4 * 3),
        # Without a mask, jax 0.7 ignores the window.
        (dict(local_window_size=(1, 2), mask=np.ones((6, 6), bool)), 3 + 3 * 4 + 3 + 2),
        (dict(bias=np.where(np.tri(6) - np.tri(6, k=-2), 0, -1e9).astype("f")), 1 + 5 * 2),
        # Its first token is visible to all, so this is no band.
        (dict(mask=np.eye(6, dtype=bool) | (np.arange(6) == 0)), 36),
    ],
)
def test_a_local_mask_hides_what_lies_outside_its_band(options, visible):
    attend = partial(jax.nn.dot_product_attention, **options)
    found = count(lambda w, x: attend(x * w, x, x), (8,), (2, 6, 3, 8), mode="infer")
    assert found["flops"] - found["masked_flops"] == found["flops"] * visible // 36


def conv(**options):
    layout = {
        "dimension_numbers": ("NHWC", "HWIO", "NHWC"),
        "window_strides": (1, 1),
        "padding": "VALID",
    }
    return lambda w, x: lax.conv_general_dilated(x, w, **layout | options)


def attention(w, x):
    return jax.nn.dot_product_attention(x * w, x * w, x * w)


def nested(w, x):
    def inner(state, _):
        return lax.scan(lambda s, _: (s @ w, None), state, length=3)[0], None

    return lax.scan(inner, x, length=5)[0]


def custom(kind):
    product = kind(lambda w, x: x @ w)
    if kind is jax.custom_vjp:
        product.defvjp(lambda w, x: (x @ w, (w, x)), lambda saved, g: saved)
    else:
        product.defjvp(lambda primals, tangents: (product(*primals), tangents[1] @ primals[0]))
    return product


def sharded(w, x):
    rows, mesh = PartitionSpec("rows"), Mesh(jax.devices()[:2], ("rows",))
    return jax.shard_map(jnp.matmul, mesh=mesh, in_specs=(rows, PartitionSpec()), out_specs=rows)(
        x, w
    )


def frozen_scan(w, x):
    return (
        lax.scan(lambda h, frozen: (h @ frozen, None), x, lax.stop_gradient(jnp.stack([w] * 3)))[0]
        @ w
    )


SQUARE = (4, 4), (2, 4)
# A function of weights and inputs, their shapes, its multiply-adds, and its passes in training.
BY_HAND = {
    "einsum": (lambda w, x: jnp.einsum("bhi,hij->bhj", x, w), (3, 4, 5), (2, 3, 4), 120, 2),
    "attention": (attention, (8,), (2, 6, 3, 8), 2 * 2 * 3 * 6 * 6 * 8, 3),
    "grouped": (conv(feature_group_count=2), (3, 3, 2, 6), (1, 5, 5, 4), 9 * 6 * 9 * 2, 2),
    "depthwise": (conv(feature_group_count=4), (3, 3, 1, 4), (2, 5, 5, 4), 2 * 9 * 4 * 9, 2),
    "dilated": (conv(rhs_dilation=(2, 2)), (3, 3, 4, 6), (1, 7, 7, 4), 9 * 6 * 9 * 4, 2),
    "transposed": (
        lambda w, x: lax.conv_transpose(x, w, (2, 2), "SAME"),
        (3, 3, 4, 6),
        (1, 5, 5, 4),
        25 * 4 * 9 * 6,
        2,
    ),
    "transposed at stride 1": (
        lambda w, x: lax.conv_transpose(x, w, (1, 1), "VALID"),
        (4, 4, 2, 3),
        (1, 1, 1, 2),
        96,
        2,
    ),
    "padded in full": (conv(padding=((2, 2), (2, 2))), (3, 3, 1, 1), (1, 2, 2, 1), 16 * 9, 2),
    "resized": (lambda w, x: jax.image.resize(x @ w, (4, 8), "bilinear"), *SQUARE, 32, 2),
    "complex": (lambda w, x: jnp.abs(lax.complex(x, x) @ lax.complex(w, w)), *SQUARE, 4 * 32, 2),
    "ragged": (
        lambda w, x: lax.ragged_dot(x, w, jnp.array([1, 2, 3])),
        (3, 4, 5),
        (6, 4),
        6 * 4 * 5,
        2,
    ),
    "sharded": (sharded, *SQUARE, 32, 2),
    "frozen scan": (frozen_scan, *SQUARE, 4 * 32, 5 / 4),
    **{
        f"unused output of {wrap.__name__}": (
            lambda w, x, wrap=wrap: wrap(lambda w, x: (x @ w, x @ w @ w))(w, x)[0],
            *SQUARE,
            32,
            2,
        )
        for wrap in (jax.jit, jax.checkpoint)
    },
    "nested scans": (nested, *SQUARE, 15 * 32, 3),
    "remat": (jax.checkpoint(lambda w, x: x @ w), *SQUARE, 32, 2),
    "custom_vjp": (custom(jax.custom_vjp), *SQUARE, 32, 2),
    "custom_jvp": (custom(jax.custom_jvp), *SQUARE, 32, 2),
    "frozen": (lambda w, x: x @ lax.stop_gradient(w), *SQUARE, 32, 1),
    "frozen backbone": (lambda w, x: lax.stop_gradient(x @ w @ w) @ w, *SQUARE, 3 * 32, 4 / 3),
    "unused product": (lambda w, x: (x @ w @ w, x @ w)[1], *SQUARE, 32, 2),
    "equal branches": (
        lambda w, x: lax.cond(x[0, 0] > 0, lambda: x @ w, lambda: -x @ w),
        *SQUARE,
        32,
        2,
    ),
}


@pytest.mark.parametrize("name", BY_HAND)
def test_operations_against_hand_formulas(name):
    *model, multiply_adds, passes = BY_HAND[name]
    assert count(*model, mode="infer")["flops"] == 2 * multiply_adds
    assert count(*model)["flops"] == 2 * multiply_adds * passes


def running_sums(w, x):
    return lax.associative_scan(jnp.add, x * x, axis=0)


@pytest.mark.parametrize(
    ("function", "weights", "inputs", "least", "most"),
    [
        (lambda w, x: w[x.astype(int)].sum(1), (10**6, 64), (8, 100), 800 * 256, 800 * 256),
        (
            lambda w, x: x @ w.astype(jnp.int8).astype(float),
            (64, 32),
            (1, 64),
            2048 + 384,
            2048 + 384,
        ),
        (lambda w, x: nn.relu(x @ w + 1), (64, 64), (64, 64), 3 * 16384, 3 * 16384),
        (running_sums, (1,), (256, 64), 3 * 65536, 20 * 65536),
    ],
    ids=["rows and not their table", "weights as stored", "joined", "states of a scan"],
)
def test_bytes_of_inference_by_hand(function, weights, inputs, least, most):
    assert least <= count(function, weights, inputs, mode="infer")["bytes"] <= most


UNCOUNTABLE = {
    "while": lambda w, x: lax.while_loop(lambda s: s[0, 0] < 9, lambda s: s @ w, x),
    "cond": lambda w, x: lax.cond(x[0, 0] > 0, lambda: x @ w, lambda: x),
    "fft": lambda w, x: jnp.fft.fft(x @ w).real,
    "solve": lambda w, x: jax.scipy.linalg.solve_triangular(w, x.T),
    "opaque": lambda w, x: jax.pure_callback(
        lambda x: x, jax.ShapeDtypeStruct(x.shape, x.dtype), x @ w
    ),
}


@pytest.mark.parametrize("name", UNCOUNTABLE)
def test_what_cannot_be_counted_is_unknown_unless_stated(name):
    found = count(UNCOUNTABLE[name], *SQUARE)
    assert found.get("flops") is None
    assert name in found["note"]
    assert count(UNCOUNTABLE[name], *SQUARE, stated=100)["flops"] == 300


def test_products_in_a_familys_own_loss_count_in_training():
    def contrastive(outputs, *_):
        return (outputs @ outputs.T).sum()

    assert count(lambda w, x: x @ w, *SQUARE, loss=contrastive)["flops"] == 2 * (2 * 32 + 3 * 16)
    assert count(lambda w, x: x @ w, *SQUARE, "infer", loss=contrastive)["flops"] == 2 * 32


@pytest.mark.parametrize(
    "function",
    [UNCOUNTABLE["while"], lambda w, x: x.astype(jnp.bfloat16) @ w.astype(jnp.bfloat16)],
)
def test_another_precision_than_the_one_asked_for_is_invalid(function):
    with pytest.raises(Failure, match="not in float16"):
        count(function, *SQUARE, stated=100, dtype="float16")
