from collections import Counter
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen as nn
from helpers import variant
from hypothesis import given, settings
from hypothesis import strategies as st
from jax import lax
from jax.sharding import Mesh, PartitionSpec
from reference_counts import REFERENCE_COUNTS

from paradnn.costs.closed_forms import closed_form, forward_pass
from paradnn.costs.step import Execution, step_work
from paradnn.engine.step.compiling import compile_program, trace
from paradnn.engine.tracing.counting import Count, count_costs
from paradnn.engine.tracing.model import Model, build_model
from paradnn.protocol import Failure, Job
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
# With a single word Flax gathers nothing, and the model ignores its input.
words = st.integers(2, 40)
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
    st.tuples(st.just("rnn"), st.sampled_from(["basic", "lstm", "gru"]), few, some, some, words),
    st.tuples(
        st.just("transformer"), few, some.map(lambda n: 2 * n), few, some, words, st.booleans()
    ),
    st.tuples(st.just("dlrm"), st.integers(1, 4), words, some, some, few, some),
)
COMMON = st.fixed_dictionaries(
    {
        "mode": st.sampled_from(["train", "infer"]),
        "dtype": st.sampled_from(["float32", "bfloat16", "float16"]),
        "devices": st.sampled_from([1, 4]),
        "remat": st.booleans(),
        "optimizer": st.sampled_from(["rmsprop", "sgd", "momentum", "adam"]),
    }
)


@settings(max_examples=20)
@given(SIZES, some, COMMON)
def test_closed_forms_equal_the_trace(sizes, batch, common):
    assert_closed_form_is_the_trace(variant(*sizes, batch, **common))


@settings(max_examples=12)
@given(st.data())
def test_the_closed_form_of_llm_equals_the_trace(data):
    def pick(*values):
        return data.draw(st.sampled_from(values))

    kv_heads, experts, mode = pick(1, 2), pick(1, 3, 4), pick("train", "infer", "decode")
    shape = pick(1, 2), pick(6, 20), kv_heads * pick(1, 3), kv_heads, pick(4, 10), pick(7, 22), 26
    common = {"mode": mode, "dtype": pick("float32", "bfloat16"), "devices": pick(1, 2)}
    common["parallelism"] = pick("data", "tensor", "fsdp")
    if mode != "train":
        common["quantization"] = pick("none", "int8-weights", "int8", "fp8")
    routing = experts, data.draw(st.integers(1, experts))
    rest = pick(2, 5), pick(False, True), *routing, pick(1, 2, 3)
    assert_closed_form_is_the_trace(variant("llm", *shape, *rest, **common))


def assert_closed_form_is_the_trace(of):
    count = Count(of, build_model(of))
    for execution in (Execution(), Execution(fused_attention=False)):
        closed = step_work(of, forward_pass(of, execution), execution)
        assert by_operation(count.work(execution)) == by_operation(closed)
        assert count.info(execution).costs == closed_form(of, execution)
    assert shapes(count.forward) == shapes(forward_pass(of))


def by_operation(work):
    """Like operations together, since a closed form lists them once with their repeats."""
    found = Counter()
    for kind, flops, moved, launches, _ in work:
        each = (flops // launches, moved // launches) if launches else "joined"
        found[kind, each] += launches or moved
    return +found


def shapes(forward):
    found = Counter()
    for operation in forward.operations:
        if operation.shape:
            # JAX orders the operands of an einsum as it likes.
            batch, rows, inner, columns = operation.shape
            found[operation.kind, batch, inner, *sorted((rows, columns))] += operation.repeats
    return found


@pytest.mark.parametrize("family", [name for name, row in FAMILIES.items() if row.closed_form])
def test_every_closed_form_equals_the_trace_of_its_example(family):
    of = Variant.example(family).having(dtype="float32")
    assert traced(of) == vars(closed_form(of))


def test_bytes_by_hand():
    # Matmuls of 5x3 by 3x2 and of 5x2 by 2x4, in two bytes. There are 20 parameters.
    of = variant("fc", 1, 2, 3, 4, 5, dtype="bfloat16", optimizer="momentum")
    forward = 2 * ((15 + 6 + 10) + (10 + 8 + 20))
    weight_gradients = 2 * (15 + 10) + 4 * 6 + 2 * (10 + 20) + 4 * 8
    input_gradient, relu, loss = 2 * (10 + 8 + 20), 2 * 10, 3 * 2 * 20
    casts, optimizer = 20 * (4 + 2), 20 * 4 * 5
    single = forward + weight_gradients + input_gradient + relu + loss + casts + optimizer
    assert closed_form(of).bytes == single
    assert closed_form(of.having(mode="infer")).bytes == forward
    per_replica = 2 * (6 + 8) + 4 * (6 + 8) + 2 * 8 + casts + optimizer
    assert closed_form(of.having(devices=5)).bytes == single + 4 * per_replica + 5 * 20 * 8


def test_inference_holds_just_the_weights_that_are_counted():
    of = variant("fc", 2, 256, 256, 256, 1, dtype="bfloat16", mode="infer")
    info = compile_program(trace(Job(of))).code.memory_analysis()
    assert info.argument_size_in_bytes == pytest.approx(closed_form(of).bytes, rel=0.01)


def test_a_causal_mask_hides_what_lies_above_the_diagonal():
    of = variant("transformer", 1, 8, 2, 5, 6, True, 3, mode="infer")
    hidden = 3 * 2 * np.triu(np.ones((5, 5)), 1).sum()
    assert closed_form(of).masked_flops == 2 * 2 * hidden * 4
    assert closed_form(of.having(causal=False)).masked_flops == 0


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
@pytest.mark.slow
def test_real_models_match_their_reference_implementations(model):
    found, (params, flops) = traced(variant("real", model, 1, mode="infer")), REAL[model]
    assert found["params"] == pytest.approx(params, rel=1e-4)
    assert flops in (None, found["flops"])
