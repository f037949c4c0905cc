"""Short steps are timed in a loop on the device, which does all of each step's work."""

import re
import shutil
from dataclasses import replace
from pathlib import Path

import jax
import pytest
from helpers import CEILINGS, record, variant, write_run

import paradnn
from paradnn.costs.operations import Kind
from paradnn.costs.seconds import Speeds
from paradnn.costs.totals import Costs
from paradnn.engine.step import compiling
from paradnn.engine.step.compiler import Compiler
from paradnn.engine.step.compiling import compile_program, trace
from paradnn.engine.step.device_loop import steps_per_call
from paradnn.engine.timing.ceilings import measure_ceilings
from paradnn.engine.timing.measure import measure
from paradnn.protocol import Job
from paradnn.runner.calibration import Calibration, describe_worker
from paradnn.runner.noise import noise_variant
from paradnn.store.records import CallCost, Device
from paradnn.store.results import read_runs

FC = variant("fc", 2, 64, 96, 32, 8)
LLM = variant("llm", 1, 64, 2, 2, 32, 128, 64, 8, False, 1, 1, 2)
# An H200's: 768 TFLOP/s, 4.1 TB/s, an empty step of 58 us, and 250 us for a call of 33 arrays.
H200 = Speeds(768e12, 4.1e12, 58e-6, 2e-6, 5.8e-6)


def work_outside_the_loop(of):
    """The instructions of the compiled program's entry that compute on the step's arrays."""
    text = compile_program(trace(Job(of, steps_per_call=5))).code.as_text()
    entry = text[text.index("\nENTRY") :]
    assert '"n":"5"' in text
    from_arguments, outside = set(), []
    for name, opcode, operands in re.findall(r"%(\S+) = \S+ ([\w-]+)\(([^)]*)\)", entry):
        if opcode == "parameter" or from_arguments & set(re.findall(r"%([\w.-]+)", operands)):
            from_arguments.add(name)
            # Newer versions of XLA wrap a lone copy in a fusion.
            is_copy = opcode == "copy" or re.fullmatch(r"wrapped_copy[.\d]*", name)
            if not is_copy and opcode not in ("parameter", "bitcast"):
                outside.append(name)
    return outside


@pytest.mark.parametrize(
    "of",
    [
        FC.having(mode="infer"),
        FC.having(mode="infer", dtype="bfloat16"),
        FC.having(mode="infer", quantization="int8-weights"),
        FC.having(dtype="bfloat16"),
        variant("cnn", "residual", 1, 4, 16, 4, 2, mode="infer"),
        variant("dlrm", 2, 64, 8, 2, 1, 16, 4, mode="infer"),
        LLM.having(mode="infer"),
        LLM.having(mode="decode", quantization="int8-weights"),
    ],
    ids=str,
)
def test_nothing_is_hoisted_out_of_the_loop(of):
    assert work_outside_the_loop(of) == []


def test_a_plain_loop_would_have_its_work_hoisted(monkeypatch):
    def plain_loop(step, steps):
        def advance(carried, fixed):
            return jax.lax.fori_loop(0, steps, lambda _, last: step.advance(last, fixed), carried)

        return replace(step, advance=advance)

    monkeypatch.setattr(compiling, "looped", plain_loop)
    assert work_outside_the_loop(FC.having(mode="infer", dtype="bfloat16")) != []


@pytest.mark.parametrize(
    ("seconds", "automatic", "forced"),
    [(None, 1, 100), (30e-6, 100, 100), (0.9e-3, 22, 22), (1.5e-3, 1, 13), (0.1, 1, 1)],
)
def test_only_a_step_near_the_cost_of_its_call_loops_by_itself(seconds, automatic, forced):
    costs = Costs(work=((Kind.MATMUL, round(768e12 * seconds), 0, 0),) if seconds else ())
    job = Job(FC, speeds=H200, steps_per_call=100)
    assert steps_per_call(replace(job, loop_only_if_short=True), costs, 250e-6) == automatic
    assert steps_per_call(job, costs, 250e-6) == forced


@pytest.mark.parametrize(("call_seconds", "is_looped"), [(1e-9, False), (1.0, True)])
def test_a_step_that_the_model_took_for_long_is_timed_again_in_a_loop(call_seconds, is_looped):
    # At these speeds the model expects a step of 6.6 s.
    speeds = Speeds(3e4, 1e9, call_seconds)
    job = Job(FC.having(mode="infer"), speeds=speeds, steps_per_call=4, loop_only_if_short=True)
    found, _ = measure(replace(job, sampling_seconds=0.01), Compiler(print), lambda _: None)
    assert found.step.call_seconds == call_seconds
    assert found.step.steps_per_call == (3 if is_looped else 1)


@pytest.mark.parametrize(
    ("seconds", "fields", "is_flagged"),
    [
        (400e-6, {"call_seconds": 250e-6}, True),
        (600e-6, {"call_seconds": 250e-6}, False),
        (20e-6, {"call_seconds": 250e-6, "steps_per_call": 100}, False),
        (2e-6, {"call_seconds": 250e-6, "steps_per_call": 100}, True),
    ],
)
def test_a_call_that_the_host_bounds_is_flagged(seconds, fields, is_flagged):
    table = paradnn.load(write_run("run", [record(FC, seconds, **fields)]))
    assert ("host_bound" in table["warnings"][0]) == is_flagged


def test_the_h200s_steps_of_250_microseconds_are_flagged():
    table = paradnn.load("h200-check")
    flagged = table["warnings"].str.contains("host_bound")
    assert list(flagged) == list(table["step_seconds"] < 400e-6)
    assert flagged.any()


def test_the_noise_variant_outlasts_its_call(fake):
    def nodes(**ceilings):
        found = Calibration(describe_worker(fake), fake.start(), CEILINGS.having(**ceilings))
        return noise_variant(found)["nodes"]

    assert nodes() == 256
    fake.device = Device(backend="gpu", kind="NVIDIA H200", count=1, capability=9.0)
    rates = dict.fromkeys(("float32", "bfloat16", "float16"), 768e12)
    overheads = {"empty_step_seconds": 58e-6, "array_seconds": 5.8e-6}
    # 6 * 4096 * (3 * 4096**2 + 1280 * 4096) FLOPs take 1.8 ms, and an eighth of that is too little.
    assert nodes(matmul_flops_per_second=rates, bytes_per_second=4.1e12, **overheads) == 4096


def test_a_run_of_the_first_timing_method_goes_on_as_a_new_platform(fake, capsys):
    shutil.copytree(Path(__file__).with_name("data") / "format-1/h200", "old")
    header = read_runs(["old"]).platforms[0].header
    fake.device, fake.software, fake.settings = header.device, header.software, header.settings
    for _ in range(2):
        paradnn.run("quick", out="old", sample=1, report=False)
    assert len(fake.jobs) == 1
    assert "timing method 1 against 3" in capsys.readouterr().err
    names = set(paradnn.load("old")["platform"])
    assert names == {"NVIDIA H200 SXM", "NVIDIA H200 SXM (timing method 3)"}
    paradnn.run("quick", out="new", sample=17, report=False)
    warnings = paradnn.compare("h200-check", "new").attrs["summary"]["warnings"]
    assert any("different methods (1 and 3)" in warning for warning in warnings)


@pytest.mark.parametrize("mode", ["train", "infer"])
def test_the_loop_adds_no_collective(mode):
    def collectives(steps):
        job = Job(FC.having(mode=mode, devices=4), steps_per_call=steps)
        text = compile_program(trace(job)).code.as_text()
        return sorted(re.findall(r" (all-\w+|collective-\w+)[\w-]*\(", text))

    assert collectives(5) == collectives(1)
    assert bool(collectives(1)) == (mode == "train")


@pytest.mark.slow
def test_a_call_is_measured_on_as_many_devices_as_will_be_called(fake):
    assert set(measure_ceilings(0.05, ["float32"], [2, 4]).shared_calls) == {2, 4}
    fake.device = fake.device.having(count=4)
    slow = CallCost(empty_step_seconds=1e-3, array_seconds=1e-4)
    fake.ceilings = CEILINGS.having(shared_calls={4: slow})
    grid = {"family": "fc", **FC.own_axes, "batch_size": 8, "devices": [1, "all"]}
    paradnn.run(grid, out="run", report=False)
    assert fake.device_counts == (4,)
    calls = {job.variant["devices"]: job.speeds.seconds_to_call(10) for job in fake.jobs}
    assert calls == pytest.approx({1: 1e-5, 4: 2e-3})


@pytest.mark.parametrize(
    ("backend", "count", "length", "method"),
    [("cpu", 1, 1024, 3), ("cpu", 1, 2048, 2), ("cpu", 4, 8, 2), ("gpu", 1, 8, 2)],
)
def test_only_runs_that_the_third_method_leaves_alone_count_as_its_own(
    backend, count, length, method
):
    device = Device(backend=backend, kind="chip", count=count)
    write_run("run", [record(LLM.having(length=length), 1.0)], device=device, timing_method=2)
    assert read_runs(["run"]).platforms[0].header.timing_method == method
