"""Choosing candidates by timing them, on made-up clocks, and checking their results for real."""

import random
from dataclasses import replace
from types import SimpleNamespace

import pytest
from helpers import FC, cli, target_for, variant, write_sweep

import paradnn
from paradnn.costs.closed_forms import forward_pass
from paradnn.costs.totals import Costs
from paradnn.costs.tuning import CANDIDATES, ProbedKind, main_kind
from paradnn.engine import formulations
from paradnn.engine.compat import supported
from paradnn.engine.formulations.attention import attention
from paradnn.engine.formulations.rule import Formulation
from paradnn.engine.step.compiling import trace
from paradnn.engine.tuning import probes, trial
from paradnn.families.layers import Attention
from paradnn.protocol import Entrant, Failure, Job, StepInfo, TimeCandidates, Trial
from paradnn.runner.tuning import choose
from paradnn.spec.variant import Variant
from paradnn.store.records import Cause

CNN = dict(family="cnn", block="residual", blocks=1, filters=16, image_size=64, output_size=10)
CNN |= dict(batch_size=8, mode="infer")


def run(sweep, **options):
    return paradnn.run(sweep, **{"out": "out", "report": False} | options)


def raced(seconds, noise, seed):
    """A trial of candidates with these true times, on a machine that drifts and stutters."""
    draw, machine = random.Random(seed), SimpleNamespace(now=0.0, slowdown=1.0)

    def runner(step):
        def run(steps):
            machine.slowdown *= draw.lognormvariate(0, 0.02)
            machine.now += steps * step * machine.slowdown * draw.lognormvariate(0, noise)

        return run

    runs = {Entrant("float32", name): runner(step) for name, step in seconds.items()}
    return Trial(trial.take_turns(runs, lambda: machine.now), {})


@pytest.mark.parametrize(
    ("other", "least", "most"), [(1e-3, 0, 5), (0.98e-3, 0, 12), (0.6e-3, 98, 100), (9e-3, 0, 0)]
)
def test_a_candidate_wins_only_beyond_the_noise(other, least, most):
    seconds = {"xla": 1e-3, "onednn": other}
    trials = (raced(seconds, 0.1, seed) for seed in range(100))
    winners = [
        choose(each, ProbedKind.MATMUL, True, "float32", list(seconds)).winner for each in trials
    ]
    assert least <= winners.count("onednn") <= most


def test_a_hopeless_candidate_costs_three_rounds_even_if_it_is_the_default():
    found = raced({"xla": 0.03, "eigen-matmul": 0.01, "onednn": 0.008}, 0.01, 0)
    assert [len(times) for times in found.samples.values()] == [3, 10, 10]
    choice = choose(found, ProbedKind.MATMUL, True, "float32", CANDIDATES["cpu"][ProbedKind.MATMUL])
    assert choice.winner == "onednn"
    assert choice.speedups["onednn"] == pytest.approx(3.75, rel=0.1)


@pytest.fixture
def xeon(fake):
    """Its bfloat16 gains in convolutions only with oneDNN, and loses in small matmuls."""
    fake.device, fake.cpu_formats = fake.device.having(backend="cpu", kind="Xeon"), ["bfloat16"]
    rates = {"float32": 1e11, "bfloat16": 4e11, "float16": 1e11}
    fake.ceilings = fake.ceilings.having(matmul_flops_per_second=rates)
    fake.in_bfloat16 = {ProbedKind.MATMUL: 0.5, ProbedKind.SMALL_MATMUL: 1.3}

    def seconds(kind, dtype, candidate):
        if dtype == "float32":
            return 1.6 if candidate == "onednn" else 1.0
        if kind == ProbedKind.CONVOLUTION:
            return 0.5 if candidate == "onednn" else 1.4
        return fake.in_bfloat16.get(kind, 1.0)

    fake.trial = lambda task: Trial({e: [seconds(task.kind, *e)] * 10 for e in task.entrants}, {})
    return fake


def test_each_dtype_gets_its_own_winner(xeon):
    run(CNN | {"dtype": ["auto", "float32"]})
    winners = {job.variant["dtype"]: job.winners[ProbedKind.CONVOLUTION] for job in xeon.jobs}
    assert winners == {"bfloat16": "onednn", "float32": "eigen-convolution"}
    page = paradnn.report("out").read_text()
    assert "convolution, inference in bfloat16: onednn is 2.80× as fast as the default" in page


def test_the_cache_serves_other_runs_and_a_resumed_run_needs_no_cache(xeon, monkeypatch):
    sweep = CNN | {"batch_size": [8, 16]}
    run(sweep, sample=1)
    xeon.log.clear()
    run(sweep, out="other")
    monkeypatch.setenv("XDG_CACHE_HOME", "a-new-runtime")
    run(sweep)
    assert "TimeCandidates" not in xeon.log
    assert {job.winners[ProbedKind.CONVOLUTION] for job in xeon.jobs} == {"onednn"}


def test_another_software_stack_is_tuned_anew(xeon):
    run(CNN)
    xeon.software, xeon.log = {"jax": "2.0"}, []
    run(CNN, out="other")
    assert "TimeCandidates" in xeon.log


def test_auto_is_float32_unless_the_probes_gain(xeon):
    xeon.in_bfloat16[ProbedKind.MATMUL] = 1.5
    assert list(run(FC)["dtype"]) == ["float32"]
    assert not run(FC | {"dtype": "bfloat16"})["emulated"][0]


def test_the_output_names_the_families_for_which_auto_is_the_slower_precision(xeon):
    printed = cli("run", write_sweep("s.toml", FC, CNN), "--out", "out", "--no-report").stdout
    assert "Warning: slower_precision on 1 variant of fc. " in printed


def test_a_probe_that_ends_the_worker_leaves_the_default_and_is_not_cached(xeon):
    working = xeon.trial

    def crash(task):
        raise Failure(Cause.CRASH, "segmentation fault")

    xeon.trial = crash
    assert list(run(CNN | {"dtype": "bfloat16"})["status"]) == ["ok"]
    xeon.trial = working
    run(CNN | {"dtype": "bfloat16"}, out="other")
    assert [job.winners[ProbedKind.CONVOLUTION] for job in xeon.jobs] == [
        "eigen-convolution",
        "onednn",
    ]


def test_a_winner_that_fails_on_a_real_step_costs_no_variant(xeon):
    def outcome(of):
        if "onednn" in xeon.jobs[-1].without:
            return 0.01
        return Failure(
            Cause.CRASH, "illegal instruction", StepInfo(Costs(), formulations=("onednn",))
        )

    xeon.outcome = outcome
    assert list(run(CNN).loc[0, ["status", "warnings"]]) == ["ok", "kernel_failed"]


def test_a_gpus_attention_kernel_is_a_candidate_like_any_other(fake):
    def timed(task):
        kernel = 2.0 if task.kind == ProbedKind.SHORT_ATTENTION else 0.5
        return Trial({e: [1.0 if e.candidate == "xla" else kernel] * 10 for e in task.entrants}, {})

    fake.trial = timed
    run(FC)
    assert "TimeCandidates" not in fake.log
    run({"family": "transformer", **Variant.example("transformer").axes})
    target = target_for(SimpleNamespace(platform="gpu", compute_capability="9.0"))

    def chosen(length, winners):
        x = SimpleNamespace(shape=(1, length, 8, 64), ndim=4, dtype=SimpleNamespace(name="float16"))
        found = attention(
            Attention(True), "__call__", (x,) * 3, {}, target._replace(winners=winners)
        )
        return found and found.name

    assert [chosen(n, fake.jobs[-1].winners) for n in (512, 4096)] == [None, "cudnn-attention"]
    assert chosen(512, {}) == "cudnn-attention"


def test_a_kernel_that_its_probe_rejects_counts_as_failed(fake):
    def timed(task):
        wrong = {e: "its results are not finite" for e in task.entrants if e.candidate != "xla"}
        return Trial({e: [1.0] * 10 for e in task.entrants if e not in wrong}, wrong)

    fake.trial = timed
    table = run({"family": "transformer", **Variant.example("transformer").axes})
    assert "kernel_failed" in table["warnings"][0]
    assert (fake.jobs[0].without, set(fake.jobs[0].winners.values())) == ((), {"xla"})


LLM = "llm", 2, 1024, 8, 4, 128, 4096, 8192, 512, False, 1, 1


@pytest.mark.parametrize(
    ("of", "kind"),
    [
        (variant("fc", 4, 1024, 2000, 1000, 512), ProbedKind.MATMUL),
        (variant("fc", 4, 8192, 2000, 1000, 64), ProbedKind.THIN_MATMUL),
        (variant("rnn", "gru", 2, 64, 256, 32, 64), ProbedKind.SMALL_MATMUL),
        (variant("rnn", "lstm", 1, 900, 10, 128, 16), ProbedKind.THIN_MATMUL),
        (variant("cnn", "residual", 1, 16, 200, 500, 16), ProbedKind.CONVOLUTION),
        (variant(*LLM, 1, mode="decode"), ProbedKind.MATVEC),
        (variant(*LLM, 32, mode="decode"), ProbedKind.THIN_MATMUL),
        (variant(*LLM, 4), ProbedKind.MATMUL),
    ],
)
def test_a_steps_main_kind(of, kind):
    assert main_kind(forward_pass(of).operations) == kind


def test_a_step_is_compiled_with_the_winner_for_its_own_kind_alone():
    job = Job(variant("fc", 1, 8, 8, 8, 8, mode="infer"), winners={ProbedKind.MATMUL: "onednn"})
    assert trace(job).options == {}
    traced = trace(replace(job, winners={ProbedKind.SMALL_MATMUL: "onednn"}))
    # The oldest XLA lacks the option.
    assert traced.options == supported({"xla_cpu_experimental_onednn_custom_call": True})
    assert traced.info.formulations == (("onednn",) if traced.options else ())
    assert traced.info.tuned_for == ProbedKind.SMALL_MATMUL


@pytest.mark.parametrize(
    ("apply", "reason"),
    [
        (lambda x, kernel: x @ kernel, None),
        (lambda x, kernel: 1.1 * x @ kernel, "differ from plain float32's by 10%"),
        (lambda x, kernel: x @ kernel / 0, "not finite"),
        (lambda x, kernel: x @ kernel[1:], "it failed: "),
    ],
)
def test_a_candidate_with_other_results_is_rejected(apply, reason, monkeypatch):
    import jax

    tiny = probes.Probe(Variant.of("probe", sizes=(8, 8), batch_size=1), probes.Matmuls)
    monkeypatch.setitem(probes.PROBES, ProbedKind.MATVEC, tiny)
    rewrite = Formulation("split-matvec", jax.jit(apply))
    monkeypatch.setattr(formulations, "split_matvec", lambda *_: rewrite)
    plain, split, absent = (Entrant("float32", n) for n in ("xla", "split-matvec", "cudnn"))
    found = trial.time_candidates(TimeCandidates(ProbedKind.MATVEC, False, (plain, split, absent)))
    assert list(found.samples) == ([plain] if reason else [plain, split])
    assert [reason in why for why in found.rejected.values()] == ([True] if reason else [])


@pytest.mark.slow
@pytest.mark.parametrize("kind", ProbedKind)
@pytest.mark.parametrize("training", [False, True])
def test_every_probe_is_of_its_own_kind_and_runs(kind, training, monkeypatch):
    monkeypatch.setattr(trial, "ROUNDS", 1)
    probe = probes.PROBES[kind]
    if "attention" in kind:
        small = probe._replace(variant=probe.variant.having(batch_size=1, length=128))
        monkeypatch.setitem(probes.PROBES, kind, small)
    entrants = tuple(Entrant("float32", n) for n in CANDIDATES["cpu"].get(kind, ["xla"]))
    task = TimeCandidates(kind, training, entrants)
    assert "attention" in kind or trial._trace(task, entrants[0]).info.tuned_for == kind
    found = trial.time_candidates(task)
    assert found.samples
    assert found.rejected == {}


def test_the_bandwidth_ceiling_is_the_median_of_the_whole_run(xeon):
    later = iter([4e10, 9e10, 4.2e10])
    xeon.outcome, xeon.bandwidth = lambda _: 2.0, lambda: next(later)
    table = run(FC | {"nodes": [8, 16, 32]}, compile_jobs=1)
    assert set(table["ceiling_bytes_per_second"]) == set(table["peak_bytes_per_second"]) == {4.2e10}
