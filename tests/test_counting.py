import random
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from helpers import variant
from hypothesis import given, settings
from hypothesis import strategies as st
from reference_counts import REFERENCE_COUNTS

from paradnn.costs.attention import AttentionForm
from paradnn.costs.closed_forms import closed_form, forward_pass
from paradnn.costs.operations import Role
from paradnn.costs.step import Execution, step_work
from paradnn.engine.frameworks.building import build_model
from paradnn.engine.step.compiling import compile_program, trace
from paradnn.engine.tracing.counting import Count, count_costs
from paradnn.number_formats import QUANTIZATIONS
from paradnn.protocol import Job
from paradnn.spec.families import FAMILIES
from paradnn.spec.variant import Variant


def traced(of):
    return vars(replace(count_costs(of, build_model(of)).costs, forward=None))


@pytest.mark.parametrize(("axes", "params", "infer", "train"), REFERENCE_COUNTS)
def test_reference_counts(axes, params, infer, train):
    for mode, flops in (("infer", infer), ("train", train)):
        found = traced(of := variant(*axes, mode=mode))
        assert (found["params"], found["flops"]) == (params, flops)
        assert found == vars(replace(closed_form(of), forward=None))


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


def any_llm(pick):
    """No two sizes are equal, so that no array can be taken for another."""
    kv_heads, experts, mode = pick(1, 2), pick(1, 3, 8), pick("train", "infer", "decode")
    shape = pick(1, 2, 3), pick(17, 20), kv_heads * pick(2, 6), kv_heads, pick(4, 10), 22, 26
    axes = {"mode": mode, "dtype": pick("float32", "bfloat16"), "devices": pick(1, 2, 4)}
    axes |= dict(parallelism=pick("data", "tensor", "fsdp", "expert"), tensor_devices=pick(1, 2))
    axes |= dict(remat=pick(False, True), accumulation=pick(1, 2), lora_rank=pick(0, 7))
    axes |= dict(window=pick(0, 3), full_layers=pick(0, 1), cache_dtype=pick("auto", "fp8", "int8"))
    axes |= dict(shared_ffn=pick(0, 19), dense_layers=pick(0, 1), dense_ffn=pick(0, 23))
    axes |= dict(activation=pick("swiglu", "geglu", "gelu"), norm=pick("rms", "layer", "sandwich"))
    axes |= dict(biases=pick(False, True))
    latent = dict(kv_rank=11, query_rank=pick(0, 13), rotary_dim=6, value_dim=pick(0, 9))
    axes |= pick({}, latent, {"positions": 9})
    if mode != "train":
        axes["quantization"] = pick("none", *QUANTIZATIONS)
    elif axes["lora_rank"]:
        axes["quantization"] = pick("none", "int8-weights", "int4-weights")
    rest = pick(2, 5), pick(False, True), experts, min(pick(1, 2, 3), experts), pick(2, 4, 6)
    return variant("llm", *shape, *rest, **axes)


@pytest.mark.parametrize(
    "seed", [pytest.param(n, marks=[pytest.mark.slow] * (n >= 10)) for n in range(30)]
)
def test_the_closed_form_of_llm_equals_the_trace(seed):
    choices = random.Random(seed)
    assert_closed_form_is_the_trace(any_llm(lambda *values: choices.choice(values)))


def assert_closed_form_is_the_trace(of):
    count = Count(of, build_model(of))
    for execution in map(Execution, AttentionForm):
        closed = step_work(of, forward_pass(of, execution), execution)
        assert by_operation(count.work(execution)) == by_operation(closed)
        assert count.info(execution).costs == closed_form(of, execution)
    assert shapes(count.forward) == shapes(forward_pass(of))
    assert held(count.forward) == held(forward_pass(of))


def held(forward):
    return [each._replace(arrays=0) if each.role == Role.BATCH else each for each in forward.held]


def by_operation(work):
    """Like operations together, since a closed form lists them once with their repeats."""
    found = Counter()
    for kind, flops, moved, launches, *_ in work:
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
    assert traced(of) == vars(replace(closed_form(of), forward=None))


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
    # On a ring of five, each gradient is sent 2 * 4 times, and so read and written as often.
    all_reduce = 20 * 2 * 8 * 2
    assert closed_form(of.having(devices=5)).bytes == single + 4 * per_replica + all_reduce


def test_inference_holds_just_the_weights_that_are_counted():
    of = variant("fc", 2, 256, 256, 256, 1, dtype="bfloat16", mode="infer")
    info = compile_program(trace(Job(of))).code.memory_analysis()
    assert info.argument_size_in_bytes == pytest.approx(closed_form(of).bytes, rel=0.01)


def test_a_causal_mask_hides_what_lies_above_the_diagonal():
    of = variant("transformer", 1, 8, 2, 5, 6, True, 3, mode="infer")
    hidden = 3 * 2 * np.triu(np.ones((5, 5)), 1).sum()
    assert closed_form(of).masked_flops == 2 * 2 * hidden * 4
    assert closed_form(of.having(causal=False)).masked_flops == 0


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
