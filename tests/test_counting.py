import jax
import jax.numpy as jnp
import pytest
from helpers import variant
from hypothesis import given, settings
from hypothesis import strategies as st
from jax import lax
from reference_counts import REFERENCE_COUNTS

from paradnn.costs.closed_forms import closed_form
from paradnn.engine.tracing.counting import count_costs
from paradnn.engine.tracing.model import Model, build_model
from paradnn.protocol import Failure
from paradnn.spec.families import FAMILIES
from paradnn.spec.variant import Variant


def traced(of):
    return vars(count_costs(of, build_model(of)).costs)


@pytest.mark.parametrize(("axes", "params", "infer", "train"), REFERENCE_COUNTS)
def test_reference_counts(axes, params, infer, train):
    for mode, flops in (("infer", infer), ("train", train)):
        found = traced(of := variant(*axes, mode=mode))
        assert (found["params"], found["flops"]) == (params, flops)
        assert found == vars(closed_form(of))


few, some = st.integers(1, 2), st.integers(1, 40)
SIZES = st.one_of(
    st.tuples(st.just("fc"), few, some, some, some),
    st.tuples(
        st.just("cnn"),
        st.sampled_from(["residual", "bottleneck"]),
        few,
        some,
        st.integers(1, 300),
        some,
    ),
    st.tuples(st.just("rnn"), st.sampled_from(["basic", "lstm", "gru"]), few, some, some, some),
    st.tuples(
        st.just("transformer"), few, some.map(lambda n: 2 * n), few, some, some, st.booleans()
    ),
)
COMMON = st.fixed_dictionaries(
    {
        "mode": st.sampled_from(["train", "infer"]),
        "dtype": st.sampled_from(["float32", "bfloat16", "float16"]),
        "optimizer": st.sampled_from(["rmsprop", "sgd", "momentum", "adam"]),
    }
)


@settings(max_examples=20)
@given(SIZES, some, COMMON)
def test_closed_forms_equal_the_trace(sizes, batch, common):
    of = variant(*sizes, batch, **common)
    assert traced(of) == vars(closed_form(of))


@pytest.mark.parametrize("family", [name for name, row in FAMILIES.items() if row.closed_form])
def test_every_closed_form_equals_the_trace_of_its_example(family):
    of = Variant.example(family).having(dtype="float32")
    assert traced(of) == vars(closed_form(of))


def test_bytes_by_hand():
    # Two products: 5x3 by 3x2, with one gradient, and 5x2 by 2x4, with two. 20 parameters.
    costs = closed_form(variant("fc", 1, 2, 3, 4, 5, dtype="bfloat16", optimizer="momentum"))
    assert costs.bytes == 2 * (2 * (15 + 6 + 10) + 3 * (10 + 8 + 20)) + 20 * 4 * 5


def count(function, weights, inputs, mode="train", stated=None, loss=None, dtype="float32"):
    shapes = [jax.ShapeDtypeStruct(shape, jnp.float32) for shape in (weights, inputs)]
    model = Model(
        lambda w, _, x: (function(w, x), {}),
        None,
        mode == "train",
        shapes[0],
        {},
        shapes[1],
        shapes[1],
        loss,
        stated,
    )
    info = count_costs(variant("fc", 1, 1, 1, 1, 1, mode=mode, dtype=dtype), model)
    return vars(info.costs) | {"note": info.note}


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


# Parameters, and forward FLOPs by PyTorch's counter, of torchvision's, timm's and Hugging Face's
# models. The Transformer's are those of torch.nn.Transformer, plus 37,000 shared embeddings.
REAL = {
    "resnet-50": (25_557_032, 8_178_368_512),
    "mobilenet-v1": (4_231_976, 1_137_480_704),
    "densenet-121": (7_978_856, 5_668_323_328),
    "squeezenet-1.1": (1_235_496, 698_303_872),
    "retinanet": (34_068_119, 193_760_396_800),
    "gpt2-small": (124_439_808, 291_648_307_200),
    "transformer-base": (44_140_544 + 37_000 * 512, None),
}


@pytest.mark.parametrize("model", REAL)
def test_real_models_match_their_reference_implementations(model):
    found, (params, flops) = traced(variant("real", model, 1, mode="infer")), REAL[model]
    assert found["params"] == pytest.approx(params, rel=1e-4)
    assert flops in (None, found["flops"])
