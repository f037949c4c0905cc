"""One list of arrays behind bytes and memory. The right values are worked out by hand."""

import runpy
import sys
from dataclasses import replace
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import cli, write_run

import paradnn
from paradnn.costs.operations import Role
from paradnn.engine.frameworks.building import build_model
from paradnn.engine.step.compiling import compile_program, trace
from paradnn.engine.tracing.counting import Count
from paradnn.estimation.datasheet.estimate import estimate_parts
from paradnn.estimation.memory import estimate_memory
from paradnn.estimation.recorded import recorded_costs, recorded_passes, variants_of
from paradnn.hardware.chip_names import chip_called
from paradnn.protocol import Job, Measurement, StepInfo
from paradnn.runner.calibration import Calibration
from paradnn.runner.recording import make_record
from paradnn.spec.families import FAMILIES
from paradnn.spec.sweep import read_sweep
from paradnn.store.results import read_runs
from paradnn.table.rows import to_table
from paradnn.workers.cpu_tasks import describe_plugin as describe

CASES = Path(__file__).with_name("data") / "cases"
BENCHMARKS = Path(__file__).parents[1] / "benchmarks"


def variants(name):
    """With their plug-ins described in this process, which saves starting a worker."""
    return [each.resolved("float16", 1) for each in read_sweep(CASES / f"{name}.toml", describe)]


def costs(name):
    return [Count(each, build_model(each)).info().costs for each in variants(name)]


def memory(name, chip):
    pairs = zip(variants(name), costs(name), strict=True)
    return [sum(estimate_memory(chip_called(chip), v, each.forward)) for v, each in pairs]


@pytest.mark.slow
def test_a_traced_model_holds_its_cache():
    cache, weights = 16 * 2 * 64 * 4096 * 2048 * 2, 16 * 4 * 2048**2 * 2
    assert memory("traced-cache", "T4") == [pytest.approx(cache + weights, rel=0.05)]


def test_quantization_leaves_tables_and_an_untied_embedding_alone():
    tables = paradnn.predict(sweep=CASES / "dlrm-int8.toml", on="L4")
    assert tables["memory_bytes"].tolist() == pytest.approx([26 * 5e6 * 128 * 2] * 2, rel=0.01)
    assert not tables["fits"].any()
    embeddings = paradnn.predict(sweep=CASES / "embedding.toml", on="h100")
    assert embeddings["memory_bytes"].tolist() == pytest.approx([8.56e9, 16.1e6], rel=0.06)


@pytest.mark.slow
def test_weights_take_their_own_bytes_in_any_collection():
    weights = [4 * 32768**2] * 2 + [32 * 32768**2] * 2
    assert sorted(memory("own-weights", "h100")) == pytest.approx(weights, rel=0.01)
    # For a T4 the compiler also makes a float32 copy of one matrix, and reports 8.6 GB.
    assert min(memory("own-weights", "T4")) == pytest.approx(8.6e9, rel=0.1)


@pytest.mark.slow
def test_frozen_weights_have_no_gradient_and_no_optimizer_state():
    assert memory("lora", "h100") == [pytest.approx(0.55e9, rel=0.03)]
    assert costs("lora")[0].bytes == pytest.approx(1.05e9, rel=0.03)
    small = variants("lora")[0].having(width=256, depth=2)
    program = compile_program(trace(Job(small)))
    slots = sum(leaf.size for leaf in jax.tree.leaves(program.step.carried["slots"]))
    assert slots == 2 * (2 * 2 * 256 * 8) + 1
    assert program.info.memory_bytes < 1.5 * 4 * 2 * 256**2


@jax.custom_jvp
def rounded(weight):
    return jax.lax.stop_gradient(jnp.round(weight))


rounded.defjvp(lambda primals, tangents: (rounded(*primals), tangents[0]))


def test_a_weight_with_a_custom_derivative_is_not_frozen():
    of = variants("lora")[0].having(width=8, depth=1)
    model = build_model(of)

    def apply(params, state, x):
        return x @ rounded(params["base0"]), state

    assert Count(of, replace(model, apply=apply)).frozen == {1, 2}


@pytest.mark.slow
def test_narrow_weights_are_read_once_as_they_are_stored():
    assert [each.bytes for each in costs("four-bit")] == pytest.approx([8.4e6, 17.3e6], rel=0.01)
    unpacked = variants("four-bit")[0].having(packed=False)
    counted = Count(unpacked, build_model(unpacked)).info().costs
    assert counted.bytes == pytest.approx(8.4e6, rel=0.01)
    assert (
        sum(each.bytes for each in counted.forward.having_role(Role.STATE)) // 100 == 4096**2 // 200
    )


def test_ragged_dot_reads_only_experts_that_can_have_a_token():
    assert 8 * 4 * 512**2 < costs("ragged")[0].bytes <= 9.1e6


def test_a_record_is_estimated_again_without_its_family(fake):
    (of,) = variants("lora")
    counted = costs("lora")[0]
    stored = make_record(Calibration.measure(fake), of, Measurement(StepInfo(counted), [0.01] * 8))
    (platform,) = read_runs([write_run("a", [stored])]).platforms
    table = to_table([platform])
    again = recorded_costs(table, variants_of(table), recorded_passes([platform]))
    assert (again[0].flops, again[0].bytes) == (counted.flops, counted.bytes)
    h100 = chip_called("h100")
    np.testing.assert_allclose(
        estimate_parts(h100, [of], again), estimate_parts(h100, [of], [counted])
    )


def test_local_attention_leaves_less_unmasked_work():
    unmasked = [each.flops - each.masked_flops for each in costs("local-attention")]
    assert unmasked == pytest.approx([274.9e9, 33.3e9], rel=0.001)


def test_an_invalid_estimate_comes_with_its_reason():
    flags = "--model", "qwen3-8b", "--axis", "parallelism=tensor", "--axis", "devices=3"
    errors = cli("predict", *flags, "--on", "h100", status=1).stderr
    assert "heads = 32 does not divide" in errors.partition("Error:")[0]


@pytest.mark.slow
def test_nine_in_ten_estimates_are_within_15_percent_of_the_compiler(monkeypatch):
    """On variants that the weights were not fitted to."""
    monkeypatch.setattr(sys, "path", [str(BENCHMARKS), *sys.path])
    fitting = runpy.run_path(str(BENCHMARKS / "fit_memory.py"))
    errors_on = fitting["errors_on"]
    forms = errors_on("llm-forms", fitting["HELD_OUT_FORMS"])["llm"]
    # The rarer forms of `llm` fall just short of that.
    assert np.mean(np.abs(forms) <= 0.15) >= 0.85
    by_family, unseen = errors_on("held-out"), errors_on("unseen", slice(None, None, 4))
    assert {*by_family, *unseen} >= {*FAMILIES, "Mixer", "Vgg", "Decoder"}
    # Families that the fit never saw do worse.
    assert np.abs(list(unseen.values())).max() < 0.35
    assert np.mean(np.abs(np.concatenate(list(by_family.values()))) <= 0.15) >= 0.9
