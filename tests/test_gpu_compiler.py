"""Steps through XLA's real GPU compiler, which needs no GPU: `pytest -m gpu_compiler`."""

import functools
import importlib.util
import itertools
import math
from collections import Counter
from typing import NamedTuple

import jax
import pytest
from gpu_program import GpuProgram
from helpers import cli, write_sweep

import paradnn
from paradnn.costs.collectives import collectives
from paradnn.engine.step.compiling import compile_program, trace
from paradnn.hardware.arithmetic import arithmetic_on
from paradnn.hardware.chip_names import chip_called
from paradnn.protocol import Job
from paradnn.spec.families import FAMILIES
from paradnn.spec.llm_sizes import LlmSizes
from paradnn.spec.validity import why_invalid
from paradnn.spec.variant import Variant

pytestmark = [
    pytest.mark.gpu_compiler,
    pytest.mark.skipif(
        not importlib.util.find_spec("jax_cuda12_plugin"), reason="needs the extra cuda-compiler"
    ),
]

# The sizes are multiples of what the matrix units take, so that there is little padding.
LLM = dict(layers=2, width=256, heads=16, kv_heads=2, head_dim=32, ffn=384, vocab_size=512)
LLM |= dict(length=64, tied=False, experts=1, active_experts=1, batch_size=32)
MODELS = {
    "fc": Variant.of("fc", layers=4, nodes=256, input_size=192, output_size=64, batch_size=128),
    "cnn": Variant.of(
        "cnn", block="residual", blocks=1, filters=16, image_size=128, output_size=64, batch_size=16
    ),
    "rnn": Variant.of(
        "rnn", cell="lstm", layers=1, embedding_size=64, length=8, vocab_size=128, batch_size=32
    ),
    "transformer": Variant.of(
        "transformer", layers=2, width=128, heads=2, length=64, vocab_size=192, causal=True
    ).having(batch_size=8),
    "llm": Variant.of("llm", **LLM),
    # Decoding has fewer tokens than experts.
    "experts": Variant.of("llm", **LLM | dict(layers=1, ffn=128, experts=128, active_experts=2)),
    "window": Variant.of(
        "llm", **LLM, window=48, full_layers=1, norm="sandwich", cache_dtype="fp8"
    ),
    "latent": Variant.of(
        "llm", **LLM | dict(experts=16, active_experts=2, dense_layers=1, shared_ffn=128)
    ).having(kv_rank=128, query_rank=96, rotary_dim=32),
    "gpt2": Variant.of(
        "llm", **LLM, activation="gelu", norm="layer", biases=True, positions=128
    ).having(cache_dtype="int8"),
    "lora": Variant.of("llm", **LLM, lora_rank=16),
    "remat": Variant.of("llm", **LLM, remat=True),
    "accumulation": Variant.of("llm", **LLM, accumulation=4),
    "chunked-loss": Variant.of("llm", **LLM | dict(vocab_size=2**16, batch_size=128)),
    "dlrm": Variant.of(
        "dlrm", tables=3, rows=10**5, embedding_size=32, lookups=4, layers=2, nodes=256
    ).having(batch_size=64),
    "vit": Variant.of(
        "vit", layers=2, width=128, heads=2, patch_size=8, image_size=88, output_size=64
    ).having(batch_size=8),
    "unet": Variant.of("unet", levels=2, blocks=1, filters=64, image_size=16, batch_size=8),
    "ssm": Variant.of(
        "ssm", layers=2, width=512, state_size=64, length=128, vocab_size=512, batch_size=32
    ),
    "real": Variant.of("real", model="squeezenet-1.1", batch_size=2),
}
LAYOUTS = {"one": {}} | {
    name: dict(devices=2, parallelism=name, microbatches=4 if name == "pipeline" else 1)
    for name in ("data", "fsdp", "pipeline", "tensor")
}
MORE_LAYOUTS = {
    "expert": dict(devices=4, parallelism="expert"),
    # Twice as many devices as key heads.
    "tensor-4": dict(devices=4, parallelism="tensor"),
    **{
        f"{name}-tensor": dict(devices=4, parallelism=name, tensor_devices=2)
        for name in ("data", "fsdp", "expert")
    },
}
XLA_TYPES = dict(float32="f32", tf32="f32", float16="f16", bfloat16="bf16")
XLA_TYPES |= dict(int8="s8", fp8="f8e4m3fn")


class Case(NamedTuple):
    chip: str
    model: str
    mode: str
    quantization: str
    layout: str
    steps: int
    dtype: str

    def __str__(self):
        return "-".join(map(str, self))

    @property
    def variant(self):
        axes = dict(mode=self.mode, quantization=self.quantization, dtype=self.dtype)
        # No other array is then as large as a cache.
        axes |= {"length": 112} if self.mode == "decode" else {}
        return MODELS[self.model].having(**axes, **(LAYOUTS | MORE_LAYOUTS)[self.layout])

    @property
    def is_valid(self):
        has_dense_layers = self.quantization == "none" or self.model not in ("cnn", "real")
        return has_dense_layers and not why_invalid(self.variant, devices=2)


# These families are made of the others' layers, so a few cases do for them.
SINGLE_CASES = [
    Case("H100 SXM", "vit", "train", "none", "data", 1, "bfloat16"),
    Case("T4", "unet", "train", "none", "one", 1, "float16"),
    Case("T4", "ssm", "train", "none", "fsdp", 1, "float16"),
    Case("H100 SXM", "ssm", "decode", "int8-weights", "one", 3, "bfloat16"),
]
# So do they for the other forms of `llm`, and the layouts that only it has.
LLM_CASES = [
    Case("H100 SXM", "window", "decode", "int4-weights", "tensor-4", 3, "bfloat16"),
    Case("T4", "window", "train", "none", "tensor-4", 1, "float16"),
    Case("H100 SXM", "latent", "decode", "none", "tensor", 1, "bfloat16"),
    Case("H100 SXM", "latent", "decode", "int4-weights", "expert", 1, "bfloat16"),
    Case("T4", "latent", "train", "none", "expert-tensor", 1, "float16"),
    Case("T4", "latent", "infer", "int4-weights", "one", 1, "float16"),
    Case("H100 SXM", "gpt2", "decode", "none", "data-tensor", 1, "bfloat16"),
    Case("T4", "lora", "train", "int4-weights", "fsdp", 1, "float16"),
    Case("T4", "lora", "train", "none", "data-tensor", 1, "float16"),
    Case("T4", "remat", "train", "none", "fsdp-tensor", 1, "float16"),
    Case("T4", "accumulation", "train", "none", "data", 3, "float16"),
    Case("T4", "accumulation", "train", "none", "fsdp", 1, "float16"),
    Case("T4", "chunked-loss", "train", "none", "data-tensor", 1, "float16"),
]


def every_pair():
    """Few cases, among which any two choices that can go together do so at least once."""
    choices = (
        ("T4", "H100 SXM"),
        ("fc", "cnn", "rnn", "transformer", "llm", "experts", "dlrm", "real"),
        ("train", "infer", "decode"),
        ("none", "int8-weights", "int8", "fp8"),
        LAYOUTS,
        (1, 3),
        ("float16", "bfloat16", "float32"),
    )
    valid = [case for case in map(Case._make, itertools.product(*choices)) if case.is_valid]
    pairs = {case: set(itertools.combinations(enumerate(case), 2)) for case in valid}
    missing = set().union(*pairs.values())
    while missing:
        case = max(valid, key=lambda case: len(pairs[case] & missing))
        missing -= pairs[case]
        yield case


@functools.cache
def compiled(case):
    job = Job(case.variant, steps_per_call=case.steps)
    program = compile_program(trace(job, chip_called(case.chip)))
    assert program.info.steps_per_call == case.steps
    return program, GpuProgram(program.code.as_text())


CASES = [*every_pair(), *SINGLE_CASES, *LLM_CASES]


@pytest.fixture(params=CASES, ids=str)
def case(request):
    return request.param


def test_every_family_is_among_the_models():
    assert {case.variant.family for case in CASES} == set(FAMILIES)
    assert {case.model for case in CASES} == set(MODELS)


def spare_flops(variant):
    """In decoding, an expert with one token fewer than the others gets a spare row."""
    sizes = LlmSizes.of(variant)
    touched = [kind.touched_experts for kind in sizes.layer_kinds() if kind.touched_experts]
    slots = sizes.tokens * sizes.active_experts // sizes.replicas
    # cuBLAS multiplies integers in blocks of four rows.
    turn = 4 if variant["quantization"] == "int8" else 1
    return sum(-slots % (turn * count) for count in touched) * 2 * 3 * sizes.width * sizes.ffn


def test_the_matmuls_add_up_to_the_count(case):
    program, text = compiled(case)
    variant = case.variant
    counted = case.steps * program.info.costs.flops / variant["devices"]
    most = 1.1
    if case.layout == "pipeline":
        # Stages also work while the pipeline fills and drains, and fc's first has an idle layer.
        most *= 5 / 4 * (4 / 3 if case.model == "fc" else 1)
    if variant["remat"]:
        most *= 4 / 3
    if variant.axes.get("experts", 1) > 1:
        most += case.steps * spare_flops(variant) / counted
    assert 0.99 <= text.flops_by_dtype().total() / counted <= most


def test_the_work_reaches_the_units_that_the_record_names(case):
    program, text = compiled(case)
    named = arithmetic_on(chip_called(case.chip), case.dtype, program.info.costs.precision)
    flops = text.flops_by_dtype()
    # A vector times a matrix is bound by memory, and goes to no matrix unit.
    del flops[None]
    ((used, amount),) = flops.most_common(1)
    assert (used, amount > 0.6 * flops.total()) == (XLA_TYPES[named.name], True)
    asked = program.info.costs.precision or case.dtype
    assert named.emulated == (used != XLA_TYPES[asked])


def test_the_collectives_are_those_that_are_counted(case):
    program, text = compiled(case)
    variant, counted = case.variant, Counter()
    for each in collectives(variant, program.info.costs.forward):
        counted[each.name] += each.bytes * each.times * case.steps
    found = text.collectives()
    if case.layout == "pipeline":
        # XLA may keep just a device's own part of the sum of the input's gradients.
        found["all-reduce"] += found.pop("reduce-scatter", 0)
    if case.layout == "tensor-4":
        # XLA exchanges a shared key head's results in several ways.
        assert found.total() == pytest.approx(counted.total(), rel=0.1)
        return
    # The count is rougher for a pipeline, where XLA decides how to reshard around the stages.
    tolerance = dict(rel=0.2 if case.layout == "pipeline" else 0.1, abs=0.01 * counted.total())
    for name in counted | found:
        assert found[name] == pytest.approx(counted[name], **tolerance), name


@pytest.mark.parametrize(
    "case", [each for each in CASES if each.steps > 1 and each.layout != "one"], ids=str
)
def test_the_loop_adds_no_collective(case):
    alone, looped = (compiled(each)[1].collectives() for each in (case._replace(steps=1), case))
    assert looped == Counter({name: case.steps * size for name, size in alone.items()})


def test_weights_and_caches_are_updated_in_place(case):
    program, text = compiled(case)
    carried = jax.tree.leaves(program.step.carried)
    assert len(text.aliased_arguments()) == len(carried)
    trees = program.step.carried | program.step.fixed
    large = []
    # Every element of an ssm's state changes in each step.
    if case.mode == "decode" and case.model != "ssm":
        large = [leaf for leaf in jax.tree.leaves(trees["state"]) if leaf.ndim]
    if case.model == "dlrm":
        large = [trees["params"]["table_0"]]
    for leaf in large:
        size = math.prod(leaf.sharding.shard_shape(leaf.shape))
        assert [kernel.name for kernel, written in text.writes() if written == size] == []


@pytest.mark.parametrize(
    ("chip", "experts", "quantization"),
    [
        *itertools.product(["T4", "H100 SXM"], [1, 64], ["none"]),
        *[("T4", 1, "int8"), ("L4", 1, "fp8"), ("H100 SXM", 64, "int8-weights")],
        *[("L4", 1, "int4-weights"), ("H100 SXM", 64, "int4-weights")],
    ],
)
def test_decoding_copies_no_matrix_of_a_real_size(chip, experts, quantization):
    sizes = dict(width=2048, ffn=5632, experts=experts, layers=1, batch_size=16)
    of = MODELS["llm"].having(**sizes, mode="decode", dtype="float16", quantization=quantization)
    text = GpuProgram(compile_program(trace(Job(of), chip_called(chip))).code.as_text())
    assert max(written for _, written in text.writes()) < 2048 * 5632 / 4


def test_the_compilers_memory_is_that_of_a_real_h200():
    table = paradnn.load("h200-check")
    row = table[(table["family"] == "fc") & (table["status"] == "ok")].nlargest(1, "memory_bytes")
    grid = row[["family", *FAMILIES["fc"].axes, "batch_size", "dtype"]].to_dict("records")[0]
    found = paradnn.plan(grid, fit="H200")["memory_bytes"]
    assert found.item() == pytest.approx(row["memory_bytes"].item(), rel=0.1)


def test_plan_fit_says_what_fits_and_what_stood_in():
    # 6.4 GB of weights and their state, beside 1 GB of activations for each 8,192 examples.
    grid = dict(family="fc", layers=8, nodes=8192, input_size=8192, output_size=8)
    grid |= dict(batch_size=[64, 2**16, 2**18, 2**19])
    on_t4, on_l4 = (paradnn.plan(grid, fit=chip) for chip in ("T4", "L4"))
    assert list(on_t4["fits"]) == [True, False, False, False]
    assert list(on_l4["fits"]) == [True, True, False, False]
    assert (on_t4["dtype"][0], on_l4["dtype"][0]) == ("float16", "bfloat16")
    assert 12 * 8 * 8192**2 < on_t4["memory_bytes"][0] < 18 * 8 * 8192**2
    sweep = write_sweep("llm.toml", {"family": "llm"} | LLM)
    assert "stood in for cuDNN" in cli("plan", sweep, "--fit", "L4", "--format", "csv").output
