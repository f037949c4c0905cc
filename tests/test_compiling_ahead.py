"""What is compiled when, and that a short step is never timed beside the compiler."""

import threading
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import jax
import pytest
from helpers import variant

import paradnn
from paradnn.costs.seconds import Speeds
from paradnn.engine.step import compiler, compiling
from paradnn.protocol import Failure, Job
from paradnn.store.records import Cause

GRID = {"family": "fc", "layers": 2, "input_size": 8, "output_size": 8, "batch_size": 8}
SWEEP = GRID | {"nodes": list(range(8, 18))}
FAST, SLOW = Speeds(1e12, 1e12, 1e-5), Speeds(1e3, 1e3, 1e-5)


def run(**options):
    return paradnn.run(SWEEP, out="out", report=False, **options)


def tasks(fake):
    return "".join(task[0] for task in fake.log if task in ("CompileAhead", "Measure"))


def test_a_batch_is_compiled_on_every_core_and_then_timed(fake):
    run()
    assert tasks(fake) == "CMMMMMMCMMMM"


def test_overlap_asks_before_each_variant_and_is_part_of_the_platform(fake):
    assert len(run(overlap=True)) == 10
    assert tasks(fake) == "CM" * 10
    with pytest.raises(paradnn.InputError, match="overlap on against unset"):
        run()


def test_a_cpu_never_overlaps(fake, capsys):
    fake.device = fake.device.having(backend="cpu", capability=None)
    run(overlap=True)
    assert tasks(fake) == "CMMMMMMCMMMM"
    assert "--overlap is ignored on a CPU" in capsys.readouterr().err


def test_a_crash_beside_the_compiler_is_not_blamed_on_the_variant(fake):
    fake.outcome = lambda _: Failure(Cause.CRASH, "gone") if len(fake.jobs) == 3 else 0.01
    assert set(run(overlap=True)["status"]) == {"ok"}
    assert fake.jobs[2].variant == fake.jobs[3].variant


@pytest.mark.parametrize(
    ("speeds", "overlap", "waits"), [(SLOW, True, False), (FAST, True, True), (SLOW, False, True)]
)
def test_only_a_long_step_starts_while_others_compile(monkeypatch, speeds, overlap, waits):
    jobs = [Job(variant("fc", 1, nodes, 8, 8, 8), speeds=speeds) for nodes in (4, 8)]
    may_end, ended = threading.Event(), []

    def compile_program(traced):
        if ended:
            may_end.wait(0.2 if waits else 60)
        ended.append(traced)
        return traced

    monkeypatch.setattr(compiler, "compile_program", compile_program)
    ahead = compiler.Compiler(lambda _: None)
    ahead.compile_ahead(jobs, 1, overlap)
    assert len(ended) == (2 if waits else 1)
    may_end.set()
    assert [ahead.program(job) for job in jobs] == ended


def test_the_autotune_cache_lasts_a_round_outside_the_run(fake):
    run(sample=2, rounds=2, mirror="drive")
    first, same, second, _ = (Path(job.autotune_cache) for job in fake.jobs)
    assert first == same != second
    assert not first.is_relative_to(Path.cwd())
    paradnn.run(SWEEP, out="other", sample=1, report=False, autotune_cache=False)
    assert fake.jobs[-1].autotune_cache is None


def test_a_shortcut_that_the_compiler_rejects_costs_nothing():
    traced = compiling.trace(Job(variant("fc", 1, 4, 8, 8, 8)))
    program = compiling.compile_program(replace(traced, shortcuts={"xla_no_such_option": True}))
    assert isinstance(program.code, jax.stages.Compiled)


def test_only_a_gpu_whose_host_has_the_folder_uses_the_cache():
    def options(folder, platform):
        job = Job(variant("fc", 1, 4, 8, 8, 8), autotune_cache=folder)
        return list(compiling._shortcuts(job, SimpleNamespace(platform=platform)).values())

    assert options(str(Path.cwd()), "gpu") == [str(Path.cwd())]
    assert options(str(Path.cwd()), "tpu") == []
    assert options("missing", "gpu") == []


def test_a_cpu_compiles_with_less_effort_unless_told_otherwise(monkeypatch):
    job = Job(variant("fc", 1, 4, 8, 8, 8))
    monkeypatch.setenv("XLA_FLAGS", "")
    assert compiling.trace(job).shortcuts == {"xla_backend_optimization_level": 1}
    assert compiling.trace(replace(job, formulations=False)).shortcuts == {}

    monkeypatch.setenv("XLA_FLAGS", "--xla_backend_optimization_level=3")
    assert compiling.trace(job).shortcuts == {}
